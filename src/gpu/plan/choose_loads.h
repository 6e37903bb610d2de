#pragma once

#include "gpu/plan/loop_plan.h"

namespace despina::gpu {

/// Whether the loop runs to its end without waiting for others, and holds no loop with a pipe.
bool can_be_pipelined(const Survey& survey, const ir::Op& loop);

/// Fills in the plan's loads, each with its way of copying, and their addressing.
void choose_loads(const Survey& survey, LoopPlan& plan);

/// False if the target copies by whole waves, and the tile is too small or too narrow for that.
bool suits_copies(const Survey& survey, const ir::Op& load, const AccessShape& shape);

}  // namespace despina::gpu
