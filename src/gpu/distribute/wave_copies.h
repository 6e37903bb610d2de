#pragma once

#include "gpu/distribute/global_memory.h"
#include "gpu/distribute/value_table.h"

// A CopyAsync on AMD's GPUs. With `skips`, a vector that is masked off leaves its place as it was.

namespace despina::gpu {

/// Returns false, having written nothing, unless each wave's lanes fill consecutive bytes. They do
/// in a `wave_copy_layout`.
bool copy_by_waves(ThreadBuilder& out, const ValueTable& values, const TileAccess& access,
                   const SharedTile& tile, bool skips);

/// For any layout. The copy has ended by the time that it is waited for.
void copy_through_registers(ThreadBuilder& out, const TileAccess& access, const SharedTile& tile,
                            bool skips);

}  // namespace despina::gpu
