#pragma once

#include "despina/ir/function.h"

namespace despina::cpu {

/// Kernels often add up a row in a loop over blocks, reduce the tile of sums afterwards, and are
/// then given a block as long as the row. This adds a path for exactly one round, on which the tile
/// of sums never reaches memory. Returns whether there was such a loop.
bool add_single_round_paths(ir::Function& function);

}  // namespace despina::cpu
