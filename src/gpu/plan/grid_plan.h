#pragma once

#include "analysis/memory_order.h"
#include "gpu/context.h"

// What is settled for the whole grid, whichever strategy is taken.

namespace despina::gpu {

/// Sets `Function::least_occupancy`. If programs may wait for each other, it is as many as a
/// multiprocessor holds with the user's warps and stages, and only operands in shared memory.
void reserve_occupancy(ir::Function& function, const Context& context);

/// Sets `Function::raster_width`, if the kernel gains from that and could not tell.
///
/// Hardware starts programs along axis 0 first. Where axes 0 and 1 pick the rows and columns of a
/// product, those that run together then read all of one operand, which L2 may not keep until the
/// next ones do. Rasterised in groups, they cover a compact patch.
void choose_raster(ir::Function& function, const Context& context);

/// Whether programs may wait for each other, or show where or in which order they ran.
bool minds_its_place(const ir::Function& function, const analysis::MemoryOrder& order);

}  // namespace despina::gpu
