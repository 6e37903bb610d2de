#pragma once

#include "gpu/distribute/global_memory.h"
#include "gpu/distribute/value_table.h"

namespace despina::gpu {

/// As `copy_to_shared`, for a tile in a `wave_copy_layout`.
void copy_by_waves(ThreadBuilder& out, const ValueTable& values, const TileAccess& access,
                   const SharedTile& destination);

}  // namespace despina::gpu
