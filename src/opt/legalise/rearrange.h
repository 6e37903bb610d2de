#pragma once

#include <span>

#include "opt/legalise/pieces.h"

// Moving elements from piece to piece. Each takes the cheapest way that there is: to compute a
// formula afresh, which keeps what is known of addresses; to split and broadcast, which a GPU does
// by renaming registers where the layout allows; or to gather.

namespace despina::opt::legalise {

/// Evenly spaced places along an axis of a tile.
struct Excerpt {
  Pieces tile;
  int64_t start = 0;
  int64_t step = 1;
  int64_t count = 1;
};

/// The excerpts one after the other, cut along that axis as `partition` says.
Pieces concatenate(ir::Folder& out, std::span<const Excerpt> excerpts, int axis,
                   const Partition& partition);

/// The same elements in row-major order.
Pieces reshape(ir::Folder& out, const Pieces& tile, const Axes& axes);

/// As Extract, for a place that exists.
Pieces extract(ir::Folder& out, const Pieces& tile, int axis, ir::Value place);

/// As Gather, for indices that exist.
Pieces gather(ir::Folder& out, const Pieces& source, const Pieces& indices, int axis);

}  // namespace despina::opt::legalise
