#pragma once

#include <map>
#include <optional>
#include <unordered_set>

#include "gpu/plan/loop_plan.h"

// Fetchers are extra threads that do nothing but keep a ring of boxes full. They follow the
// kernel's loops on their own, so the other threads never stop to compute an address, and the ring
// does not drain between one loop and the next.

namespace despina::gpu {

/// How a multiprocessor's registers are shared out.
struct RegisterSplit {
  int producer_threads = 0;
  /// If fetchers pass their registers on: each thread's at first, and the other threads' then.
  int registers = 0;
  int workers_registers = 0;
};

constexpr int kFetchersRegisters = 40;

/// Rounds never give their rings up. They leave room for two parts of a result of this size: one
/// that is being stored, and another or one that is changing its layout.
constexpr int kPartBytes = 16 << 10;

/// One of the loops of dots that use the ring, one after another.
struct MainLoop {
  const ir::Op* loop;
  LoopPlan plan;
};

/// All operations named here stand in the function's body, or in that of its rounds.
struct ProducerPlan {
  /// A loop around the main_loops, or null. Each round usually makes and stores one tile of the
  /// result.
  const ir::Op* rounds = nullptr;
  std::vector<MainLoop> main_loops;
  /// What fetchers compute too, to know where their boxes are and when to end.
  std::unordered_set<const ir::Op*> computed;
  /// The tiles that a round loads after its dots, such as a residual. Nothing runs meanwhile to
  /// hide the wait for them, so fetchers bring them into L2 once they are through with the
  /// main_loops.
  std::map<const ir::Op*, TmaTile> prefetched;
  /// Fetchers and the other threads wait for each other before these, so that no read of a fetcher
  /// comes sooner or later than the order of memory allows.
  std::unordered_set<const ir::Op*> meetings;
  RegisterSplit crew;
};

/// Nothing if fetchers could not follow the kernel, would not pay, or would take needed registers.
std::optional<ProducerPlan> plan_producers(const PipelineContext& context);

/// Where the two must meet, given the rest of the plan.
std::unordered_set<const ir::Op*> place_meetings(const PipelineContext& context,
                                                 const ProducerPlan& plan);

/// Whether one program keeps the tensor cores busy in this loop, given a deep ring: its one dot is
/// large, and the threads only start it.
bool fills_tensor_cores(const ir::Function& function, const ir::Op& loop, const LoopPlan& plan);

/// In a kernel that has been given its fetchers: the loop of rounds, or null.
const ir::Op* rounds_of(const ir::Function& function);

}  // namespace despina::gpu
