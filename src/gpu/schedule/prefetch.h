#pragma once

#include "gpu/plan/loop_plan.h"

namespace despina::gpu {

/// Makes the loops carry their next tiles in registers. Each is asked for as soon as the one before
/// it has been taken, or has gone to shared memory, and arrives while the iteration works.
void prefetch_into_registers(ir::Function& function, std::span<const LoopPlan> plans);

}  // namespace despina::gpu
