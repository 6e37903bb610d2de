#pragma once

#include <span>

#include "gpu/layouts.h"
#include "target/tuning.h"

// Layouts for tiles that are indexed again and again, as in a triangular solve. Along an axis that
// lies in registers, an index needs no other thread.

namespace despina::gpu {

/// The flat bits of the one axis along which these Extracts work hard enough to decide their tile's
/// layout, or none.
uint32_t often_indexed_bits(const ir::Function& function,
                            std::span<const ir::Op* const> extractions, const Tuning& tuning);

/// Warps, and then lanes, take `indexed` bits only if there are no others. A thread holds up to
/// `vector` neighbours along `axis`.
Layout indexed_layout(Block block, ir::Type tile, uint32_t indexed, int axis, int64_t vector,
                      const Tuning& tuning);

}  // namespace despina::gpu
