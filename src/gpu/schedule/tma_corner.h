#pragma once

#include <functional>

#include "gpu/plan/tma_tile.h"
#include "ir/folder.h"

namespace despina::gpu {

constexpr int kTmaCoordinates = 4;

/// Where a TmaTile lies in its map.
struct TmaCorner {
  int map = 0;
  ir::Value is_open;  ///< All gates hold. If not, the coordinates lie outside the map.
  ir::Values coordinates;

  /// The operands of a TMA operation that start with these.
  ir::Values after(ir::Values first) const {
    first.insert(first.end(), coordinates.begin(), coordinates.end());
    return first;
  }
};

/// The number of the tile's map among the function's, to which it is added if need be.
int map_number(ir::Function& function, const TmaTile& tile);

/// Emits the scalar code that finds the corner. `renamed` gives the builder's value for the tile's.
TmaCorner find_corner(ir::Folder& out, const TmaTile& tile,
                      const std::function<ir::Value(ir::Value)>& renamed);

}  // namespace despina::gpu
