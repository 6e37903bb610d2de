#pragma once

#include <array>
#include <span>

#include "despina/ir/function.h"

// What TMA does to 16 bytes, where its map says what the elements are.

namespace despina::check::simulator {

/// `inside` is the part that lies within the tensor.
std::array<uint8_t, 16> as_loaded(const ir::TensorMap& map, std::span<const uint8_t> inside);

/// Replaces the operands by what they make of the elements at `old`.
void reduce_into(std::array<uint8_t, 16>& operands, const ir::TensorMap& map, ir::AtomicKind kind,
                 const uint8_t* old);

}  // namespace despina::check::simulator
