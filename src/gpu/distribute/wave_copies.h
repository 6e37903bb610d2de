#pragma once

#include "gpu/distribute/global_memory.h"
#include "gpu/distribute/value_table.h"

namespace despina::gpu {

/// Starts a CopyAsync that has a `wave_copy_layout`.
void copy_by_waves(ThreadBuilder& out, ValueTable& values, const analysis::AccessAnalysis& facts,
                   const ir::Op& copy, const TileAccess& access);

}  // namespace despina::gpu
