#pragma once

#include <vector>

#include "gpu/mma/mma.h"
#include "gpu/plan/loop_plan.h"

// If a main loop does nothing to tiles but sum their products by tcgen05, one warp, the multiplier,
// can run it. It hands the sums to the consumers, which are left with the epilogue.

namespace despina::gpu {

/// A value that a loop carries from zero, and that only these products touch.
struct Accumulation {
  size_t position;
  ProductPieces products;
};

/// None unless a multiplier could run the loop.
std::vector<Accumulation> accumulations_of(const Survey& survey, const LoopPlan& plan);

/// Two if there is room, so that one tile's epilogue runs beside the next tile's products.
int stages_of_sums(const ir::Function& function, std::span<const Accumulation> sums);

}  // namespace despina::gpu
