#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "gpu/passes.h"
#include "ir/folder.h"

// Tiles of pointers that the copy engine can fetch or store whole.
//
// A box is a tile whose rows are contiguous and evenly spaced, under a mask that only cuts off its
// edges. Its TensorMap knows no shape: two extra axes span the whole address space, so the kernel
// passes the box's address as coordinates. Only the distance between rows, and sometimes a bound,
// must follow from the arguments. The map starts at the function's anchor, because the engine
// touches its base for a box that lies wholly outside the extents, and an argument may be null.

namespace despina::gpu {

constexpr int64_t kMostCoordinate = INT32_MAX;

/// Along one axis, only elements with `index < bound` (or `<=`) are accessed. Both are tiles.
struct Limit {
  ir::Value index;
  ir::Value bound;
  bool inclusive = false;
};

struct TmaAxis {
  int64_t size = 1;
  std::vector<Limit> limits;
  /// The map's extent is the one limit's bound, and the coordinate its index, which is thus also
  /// cut off below zero. Otherwise the extent is `size`, and the coordinate is pushed towards it.
  bool has_true_extent = false;
};

struct TmaTile {
  ir::Value pointer;
  int element_bytes = 1;
  std::array<TmaAxis, 2> axes;  ///< Columns, then rows.
  int64_t row_stride = 0;       ///< In bytes, times all of `row_factors`.
  ir::Values row_factors;
  ir::Values gates;  ///< Masks that let no element be accessed if their first is false.
  ir::TensorMap map;
};

struct TmaSearch {
  std::optional<TmaTile> box;
  std::string_view refusal;  ///< Why there is none, for the user.
};

/// A function needs its anchor before any box is looked for, and can do without if it uses none.
void add_anchor(ir::Function& function);
void remove_anchor(ir::Function& function);

TmaSearch find_tma_tile(const ir::Function& function, const std::vector<const ir::Op*>& definitions,
                        const analysis::AccessAnalysis& facts, const ir::Op& access);

constexpr int kTmaCoordinates = 4;

struct PlacedBox {
  int map;
  ir::Value is_open;  ///< All gates hold. If not, the coordinates lie outside the map.
  ir::Values corner;
};

/// The number of the box's map among the function's, to which it is added if need be.
int map_number(ir::Function& function, const TmaTile& box);

/// Emits the scalar code that finds the box. `renamed` gives the builder's value for the box's.
PlacedBox place_box(ir::Folder& out, const TmaTile& box,
                    const std::function<ir::Value(ir::Value)>& renamed);

/// One instruction's share of a box.
struct BoxPiece {
  int64_t offset;  ///< In the tile's `swizzled_layout`.
  ir::Values coordinates;
};

std::vector<BoxPiece> pieces_of(ir::Folder& out, const TmaTile& box, const PlacedBox& placed);

}  // namespace despina::gpu
