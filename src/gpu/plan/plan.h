#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpu/plan/producer_plan.h"

namespace despina::gpu {

/// All that `build_pipelines` is to do to one function, whose operations it names.
struct Plan {
  Strategy strategy;
  std::vector<LoopPlan> loops;  ///< Those that want a pipeline, and that no producer feeds.
  std::optional<ProducerPlan> producers;
};

/// Nothing if the kernel does not allow the strategy. A persistent one has its loop already.
std::optional<Plan> make_plan(const ir::Function& function, const Context& context,
                              const Strategy& strategy);

/// The plan in the user's words.
Remarks describe(const Plan& plan);

/// The same with the strategy, as comments of the IR.
std::string print(const ir::Function& function, const Plan& plan);

}  // namespace despina::gpu
