#pragma once

#include <optional>
#include <vector>

#include "analysis/address_form.h"
#include "gpu/queries.h"

// Tiles of pointers that TMA can fetch or store whole.
//
// Such a tile has rows that are contiguous and evenly spaced, under a mask that only cuts off its
// edges. Its TensorMap knows no shape: two extra axes span the whole address space, so the kernel
// passes the tile's address as coordinates. Only the distance between rows, and sometimes a bound,
// must follow from the arguments. The map starts at the function's anchor, because TMA touches its
// base for a tile that lies wholly outside the extents, and an argument may be null.

namespace despina::gpu {

constexpr int64_t kMostCoordinate = INT32_MAX;

struct TmaAxis {
  int64_t size = 1;
  std::vector<analysis::Bound> bounds;  ///< Only elements within all of these are accessed.
  /// The map's extent is the one bound's limit, and the coordinate its index, which is thus also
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
  std::optional<TmaTile> tile;
  std::string_view refusal;  ///< Why there is none, for the user.
};

TmaSearch find_tma_tile(const ir::Function& function, const Definitions& definitions,
                        const analysis::AccessAnalysis& facts, const ir::Op& access);

}  // namespace despina::gpu
