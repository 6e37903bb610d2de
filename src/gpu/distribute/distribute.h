#pragma once

#include "gpu/finalise/finalise.h"
#include "gpu/passes.h"

namespace despina::gpu {

/// Thread IR that still lacks offsets for its buffers, and barriers.
struct Distributed {
  ir::Function threads;
  std::vector<GlobalFootprint> footprints;
};

/// Gives each thread its share of every operation. The staged buffers keep their numbers.
Distributed distribute(const ir::Function& tiles, const Staging& staging, const Target& target,
                       Block block, Remarks* remarks);

}  // namespace despina::gpu
