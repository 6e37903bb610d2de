#pragma once

#include <array>

#include "ir/folder.h"
#include "target/tuning.h"

namespace despina::gpu {

/// Takes a program's ids along axes 0 and 1 and the grid's sizes, and gives the ids of the place
/// that its number has in the grouped order. It uses up the function's `raster_width`.
std::array<ir::Value, 2> rasterised(ir::Folder& out, const Tuning& tuning,
                                    std::array<ir::Value, 2> ids, std::array<ir::Value, 2> sizes);

}  // namespace despina::gpu
