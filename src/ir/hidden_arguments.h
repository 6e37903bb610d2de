#pragma once

#include <span>
#include <vector>

#include "despina/ir/tensor_map.h"
#include "despina/ir/type.h"
#include "despina/launch.h"

// What a launch passes to a GPU's kernel beside the user's arguments. Each function here throws
// NeedsPlainKernel for a launch that the kernel cannot take.

namespace despina::ir {

/// Makes the launch that of a function whose programs are split.
void double_grid(HostLaunch& launch);

/// Appends the anchor unless that is zero, and makes the launch that of a persistent function on at
/// most `resident` programs unless that is. The new arguments live in `words`.
void add_hidden_arguments(HostLaunch& launch, uint64_t anchor, int resident,
                          std::vector<uint64_t>& words);

/// Makes the grid count blocks, of which each program has so many. Throws std::invalid_argument if
/// no GPU has such a grid.
void count_blocks(HostLaunch& launch, int blocks);

/// For arguments of these types, hidden ones included.
TensorMap::Geometry geometry_of(const TensorMap& map, std::span<const Scalar> types,
                                std::span<const uint64_t> arguments);

}  // namespace despina::ir
