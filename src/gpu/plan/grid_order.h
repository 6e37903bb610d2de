#pragma once

#include <array>

#include "gpu/passes.h"
#include "ir/folder.h"

// Hardware starts programs along axis 0 first. Where axes 0 and 1 pick the rows and columns of a
// product, those that run together then read all of one operand, which L2 may not keep until the
// next ones do. In bands, they cover a compact patch.

namespace despina::gpu {

/// Whether programs may wait for each other, or show where or in which order they ran.
bool minds_its_place(const ir::Function& tiles);

/// From how many programs along axis 0 the kernel gains from bands. Nothing if it never does, or
/// could tell.
std::optional<int> width_for_bands(const ir::Function& tiles);

/// Takes a program's ids along axes 0 and 1 and the grid's sizes, and gives the ids of the place
/// that its number has in bands.
std::array<ir::Value, 2> place_in_bands(ir::Folder& out, std::array<ir::Value, 2> ids,
                                        std::array<ir::Value, 2> sizes, int least_width);

/// Makes each program take that place.
void run_in_bands(ir::Function& threads, int least_width);

}  // namespace despina::gpu
