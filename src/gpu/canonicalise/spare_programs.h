#pragma once

#include <vector>

#include "gpu/queries.h"

// A tiled product divides by its number of tiles, or by the height of a group of them:
// `min(cdiv(M, BLOCK) - first, GROUP)`. The one is negative only if a size is, and the other only
// in a spare program, whose rows all lie past M. In neither case is anything stored.

namespace despina::gpu {

/// Whether the mask is false everywhere if the scalar `divisor` is negative.
bool is_off_if_negative(const ir::Function& function, const Definitions& definitions,
                        const analysis::AccessAnalysis& facts, ir::Value mask, ir::Value divisor);

/// Whether the value is at least zero unless one of some scalar divisors, which it lists, is not.
bool is_non_negative_if(const ir::Function& function, const Definitions& definitions,
                        const analysis::AccessAnalysis& facts, ir::Value value,
                        ir::Values& divisors);

}  // namespace despina::gpu
