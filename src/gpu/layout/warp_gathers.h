#pragma once

#include "gpu/layouts.h"

namespace despina::gpu {

/// Where the flat bits of a Gather's result lie in its source. Those of the axis lie nowhere.
BitMap bits_in_source(ir::Type result, ir::Type source, int axis);

/// The source's register bits that a thread cannot know without its number or its indices.
/// `known` is the result's layout, through `bits_in_source`.
inline uint32_t unknown_registers(const Layout& source, const Layout& known, uint32_t axis_bits) {
  return source.registers & (axis_bits | known.selected_by());
}

/// Whether each warp holds all that it gathers, and shuffles cost less than shared memory would.
bool gathers_by_shuffles(const ir::Function& function, const ir::Op& gather);

}  // namespace despina::gpu
