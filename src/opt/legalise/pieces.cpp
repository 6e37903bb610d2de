#include "opt/legalise/pieces.h"

#include <utility>

namespace despina::opt::legalise {

using namespace ir;

Value Pieces::at(const Cell& cell) const {
  size_t number = 0;
  for (size_t axis = 0; axis < axes.size(); ++axis)
    number = number * axes[axis].size() + cell[axis];
  return values[number];
}

std::vector<Cell> cells_of(const Axes& axes) {
  std::vector<Cell> cells(1);
  for (const Partition& partition : axes) {
    std::vector<Cell> longer;
    for (const Cell& cell : cells) {
      for (size_t segment = 0; segment < partition.size(); ++segment)
        longer.emplace_back(cell).push_back(segment);
    }
    cells = std::move(longer);
  }
  return cells;
}

Type piece_type(const Axes& axes, const Cell& cell, Scalar scalar) {
  std::vector<int64_t> shape;
  shape.reserve(axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) shape.push_back(axes[axis][cell[axis]].size);
  return {scalar, shape};
}

bool is_padded(const Axes& axes, const Cell& cell) {
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (axes[axis][cell[axis]].is_padded()) return true;
  }
  return false;
}

Pieces make_pieces(Axes axes, const std::function<Value(const Cell&)>& make) {
  Values values;
  for (const Cell& cell : cells_of(axes)) values.push_back(make(cell));
  return {std::move(axes), std::move(values)};
}

Value reshaped(Folder& out, Value tile, const Type& like) {
  return out.make(Opcode::Reshape, like.with(out.scalar(tile)), {tile});
}

Value counting(Folder& out, int64_t start, int64_t count) {
  return out.make(Opcode::Iota, Type(Scalar::I32, {count}), {}, {static_cast<int32_t>(start)});
}

Value spread_along(Folder& out, Value vector, int axis, const Type& like) {
  const Type line(like.scalar(),
                  replacing(std::vector<int64_t>(like.rank(), 1), axis, like.dim(axis)));
  return out.broadcast(reshaped(out, vector, line), like);
}

Value spread_across(Folder& out, Value rest, int axis, const Type& like) {
  return out.broadcast(reshaped(out, rest, like.with_dim(axis, 1)), like);
}

Value is_before(Folder& out, int64_t count, int axis, const Type& like) {
  const Value places = counting(out, 0, like.dim(axis));
  return spread_along(out, out.compare(Predicate::Lt, places, count), axis, like);
}

Value is_used(Folder& out, const Axes& axes, const Cell& cell) {
  const Type type = piece_type(axes, cell, Scalar::I1);
  Value mask = out.constant(type, 1);
  for (int axis = 0; axis < type.rank(); ++axis) {
    const Segment& segment = axes[axis][cell[axis]];
    if (segment.is_padded())
      mask = out.binary(Opcode::And, mask, is_before(out, segment.used, axis, type));
  }
  return mask;
}

}  // namespace despina::opt::legalise
