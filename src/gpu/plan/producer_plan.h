#pragma once

#include <map>
#include <optional>
#include <unordered_set>

#include "gpu/plan/model.h"
#include "gpu/plan/multiplier_plan.h"

// A producer warp does nothing but keep a pipe full by TMA. It follows the kernel's loops on its
// own, so the consumers never stop to compute an address, and the pipe does not drain between one
// loop and the next.

namespace despina::gpu {

/// All operations named here stand in the function's body, or in that of its tile loop.
struct ProducerPlan {
  /// A loop around the main loops, or null.
  const ir::Op* tile_loop = nullptr;
  /// The loops of products, which use the pipe one after another.
  std::vector<LoopPlan> main_loops;
  /// What the producer computes too, to know where its tiles are and when to end.
  std::unordered_set<const ir::Op*> computed;
  /// The tiles that are loaded after the main loops, such as a residual. Nothing runs meanwhile to
  /// hide the wait for them, so the producer brings them into L2.
  std::map<const ir::Op*, TmaTile> prefetched;
  /// The roles wait for each other before these, so that no read of the producer's comes sooner or
  /// later than the order of memory allows.
  std::unordered_set<const ir::Op*> meetings;
  int occupancy = 1;
  RegisterSplit registers;
  /// If a multiplier warp runs the main loop: its sums, and how many tiles' of them can wait.
  std::vector<Accumulation> sums;
  int sum_stages = 1;

  bool has_multiplier() const { return !sums.empty(); }
};

/// Nothing if a producer could not follow the kernel, or would take registers that it needs.
std::optional<ProducerPlan> plan_producers(const Survey& survey, const Strategy& strategy);

/// Where the two must meet, given the rest of the plan.
std::unordered_set<const ir::Op*> place_meetings(const Survey& survey, const ProducerPlan& plan);

}  // namespace despina::gpu
