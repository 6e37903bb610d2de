#pragma once

#include <optional>

#include "gpu/pipeline_plan.h"

// Fetchers are extra threads that do nothing but keep a ring of boxes full. They follow the
// kernel's loops on their own, so the other threads never stop to compute an address, and the ring
// does not drain between one loop and the next.

namespace despina::gpu {

/// How a multiprocessor's registers are shared out.
struct Crew {
  int fetching_threads = 0;
  /// If fetchers pass their registers on: each thread's at first, and the other threads' then.
  int registers = 0;
  int workers_registers = 0;
};

constexpr int kFetchersRegisters = 40;

/// Rounds never give their rings up. They leave room for two parts of a result of this size: one
/// that is being stored, and another or one that is changing its layout.
constexpr int kPartBytes = 16 << 10;

/// One of the loops of dots that use the ring, one after another.
struct Leg {
  std::vector<const ir::Op*> head;  ///< What fetchers compute since the last leg.
  const ir::Op* loop;
  PipelinePlan plan;
};

/// The tiles that a round loads after its dots, such as a residual. Nothing runs meanwhile to hide
/// the wait for them, so fetchers bring them into L2 once they are through with the legs.
struct Epilogue {
  std::vector<const ir::Op*> addressing;
  std::vector<std::pair<const ir::Op*, Box>> loads;
};

struct FetchPlan {
  /// A loop around the legs, or null. Each round usually makes and stores one tile of the result.
  const ir::Op* rounds = nullptr;
  std::vector<const ir::Op*> preamble;  ///< What fetchers compute before that loop.
  std::vector<Leg> legs;
  Epilogue epilogue;
  Crew crew;
};

/// Nothing if fetchers could not follow the kernel, would not pay, or would take needed registers.
std::optional<FetchPlan> plan_fetchers(const PipelineContext& context);

/// Whether one program keeps the tensor cores busy in this loop, given a deep ring: its one dot is
/// large, and the threads only start it.
bool fills_tensor_cores(const ir::Function& function, const ir::Op& loop, const PipelinePlan& plan);

/// In a kernel that has been given its fetchers: the loop of rounds, or null.
const ir::Op* rounds_of(const ir::Function& function);

/// The region's own loops that hold dots; none if a branch or a `while` does too.
std::vector<const ir::Op*> loops_of_dots(const ir::Region& region);

}  // namespace despina::gpu
