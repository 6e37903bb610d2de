#pragma once

#include "check/simulator/program.h"

// Maps that a kernel describes, and the pixels of im2col.

namespace despina::check::simulator {

using Coordinates = std::array<int64_t, ir::TensorMap::kMaxRank>;

void describe_map(Program& program, Warp& warp, const ir::Op& op, int lane);

/// What the launch or the warp has made of a map. That of an empty tensor is not valid.
const ir::TensorMap::Geometry& geometry_for(const Program& program, const Warp& warp, size_t map);

/// Where each pixel of a TensorLoad lies, along all axes but the first.
std::vector<Coordinates> im2col_pixels(const ir::TensorMap& map,
                                       const ir::TensorMap::Geometry& geometry, const Warp& warp,
                                       const ir::Op& load, int lane);

}  // namespace despina::check::simulator
