#pragma once

#include <functional>
#include <vector>

#include "ir/folder.h"
#include "opt/legalise/partition.h"

namespace despina::opt::legalise {

using Axes = std::vector<Partition>;
/// Names a piece by the number of its segment along each axis.
using Cell = std::vector<size_t>;

/// A tile of any shape, as a grid of tiles whose dimensions are powers of two.
struct Pieces {
  Axes axes;
  ir::Values values;  ///< In the order of `cells_of`.

  ir::Value at(const Cell& cell) const;
};

/// In row-major order. A scalar has one.
std::vector<Cell> cells_of(const Axes& axes);

ir::Type piece_type(const Axes& axes, const Cell& cell, ir::Scalar scalar);

bool is_padded(const Axes& axes, const Cell& cell);

Pieces make_pieces(Axes axes, const std::function<ir::Value(const Cell&)>& make);

template <typename T>
std::vector<T> replacing(std::vector<T> list, int axis, T item) {
  list[axis] = std::move(item);
  return list;
}

template <typename T>
std::vector<T> inserting(std::vector<T> list, int axis, T item) {
  list.insert(list.begin() + axis, std::move(item));
  return list;
}

template <typename T>
std::vector<T> erasing(std::vector<T> list, int axis) {
  list.erase(list.begin() + axis);
  return list;
}

ir::Value reshaped(ir::Folder& out, ir::Value tile, const ir::Type& like);

/// `count` numbers of i32 from `start` up.
ir::Value counting(ir::Folder& out, int64_t start, int64_t count);

/// Lays a vector along one axis of a tile like this one.
ir::Value spread_along(ir::Folder& out, ir::Value vector, int axis, const ir::Type& like);

/// Repeats a tile that lacks one axis of `like` along it.
ir::Value spread_across(ir::Folder& out, ir::Value rest, int axis, const ir::Type& like);

/// True in the first `count` places along the axis.
ir::Value is_before(ir::Folder& out, int64_t count, int axis, const ir::Type& like);

/// True where the piece is no padding.
ir::Value is_used(ir::Folder& out, const Axes& axes, const Cell& cell);

}  // namespace despina::opt::legalise
