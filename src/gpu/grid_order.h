#pragma once

#include <array>

#include "gpu/passes.h"
#include "opt/folder.h"

// Hardware starts programs along axis 0 first. Where axes 0 and 1 pick the rows and columns of a
// product, those that run together then read all of one operand, which L2 may not keep until the
// next ones do. In bands, they cover a compact patch.

namespace despina::gpu {

/// Whether programs may wait for each other, or show in which order they ran.
bool minds_its_schedule(const ir::Function& tiles);

/// Whether the kernel would gain from running in bands, and could not tell.
bool suits_bands(const ir::Function& tiles);

/// The ids along axes 0 and 1 of the program that comes `number`th in a plane of the grid.
std::array<ir::Value, 2> place_in_bands(opt::Folder& out, ir::Value number, ir::Value width,
                                        ir::Value height);

/// Makes each program take the place that its number has in bands.
void run_in_bands(ir::Function& threads);

}  // namespace despina::gpu
