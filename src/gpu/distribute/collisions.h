#pragma once

#include "gpu/distribute/global_memory.h"

namespace despina::gpu {

/// Memory takes additions to one address in turn. So for an Atomic whose result is unused and whose
/// addresses may repeat, lanes that name the same one first add their values up, and all but one
/// are masked off. It changes nothing where that cannot pay.
void merge_collisions(ThreadBuilder& out, TileAccess& access, ir::Values& values);

}  // namespace despina::gpu
