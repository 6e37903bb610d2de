#pragma once

#include <optional>
#include <span>

#include "gpu/queries.h"
#include "target/tuning.h"

// Layouts for tiles that are indexed again and again, as in a triangular solve. Along an axis that
// lies in registers, an index needs no other thread.

namespace despina::gpu {

/// The flat bits of the one axis along which these Extracts work hard enough to decide their tile's
/// layout, or none.
uint32_t often_indexed_bits(const ir::Function& function, const Definitions& definitions,
                            std::span<const ir::Op* const> extractions, const Tuning& tuning);

/// Lanes take `indexed` bits only if there are too few others, and warps never do. Nothing if they
/// would have to. A thread holds up to `vector` neighbours along `axis`.
std::optional<Layout> indexed_layout(Block block, ir::Type tile, uint32_t indexed, int axis,
                                     int64_t vector, const Tuning& tuning);

}  // namespace despina::gpu
