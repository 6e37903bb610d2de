#pragma once

#include "gpu/canonicalise/partition.h"
#include "target/tuning.h"

namespace despina::gpu {

/// The ways in which two programs can share the work of one in Tile IR, with the same bits and each
/// loading less. The one that loads least is first.
std::vector<Partition> halvings_of(const ir::Function& function, const Tuning& tuning);

}  // namespace despina::gpu
