#include "gpu/schedule/tma_corner.h"

#include <algorithm>

namespace despina::gpu {

using namespace ir;

namespace {

class CornerFinder {
 public:
  CornerFinder(Folder& out, const TmaTile& tile, const std::function<Value(Value)>& renamed)
      : out_(out), tile_(tile), renamed_(renamed), is_open_(out.boolean(true)) {}

  TmaCorner find() {
    for (const Value gate : tile_.gates) require(first_of(renamed_(gate)));
    const Value column = coordinate(tile_.axes[0]);
    const Value row = coordinate(tile_.axes[1]);

    // TMA adds back what the two coordinates stand for, modulo 2^64.
    Value row_stride = out_.constant(Scalar::I64, tile_.row_stride);
    for (const Value factor : tile_.row_factors) {
      row_stride = out_.binary(Opcode::Mul, row_stride, wide(renamed_(factor)));
    }
    Value address = out_.cast(Opcode::Bitcast, first_of(renamed_(tile_.pointer)), Scalar::I64);
    const Value base = out_.function().body.arguments[out_.function().anchor];
    const Value across = out_.binary(Opcode::Mul, wide(column), tile_.element_bytes);
    const Value down = out_.binary(Opcode::Mul, wide(row), row_stride);
    address = out_.binary(Opcode::Sub, address, out_.binary(Opcode::Add, down, base));
    address = out_.binary(Opcode::Sub, address, across);
    const auto part = [&](int shift) {
      return out_.resize(out_.binary(Opcode::ShrU, address, shift), Scalar::I32);
    };
    const Value fine = out_.binary(Opcode::And, part(TensorMap::kFineShift), kMostCoordinate);
    const Value coarse = part(TensorMap::kCoarseShift);
    return {map_number(out_.function(), tile_),
            is_open_,
            {column, row, fine, out_.select(is_open_, coarse, out_.i32(-1))}};
  }

 private:
  void require(Value condition) { is_open_ = out_.binary(Opcode::And, is_open_, condition); }

  Value wide(Value value) { return out_.resize(value, Scalar::I64); }

  Value clamp(Value value, int64_t lowest, int64_t highest) {
    return out_.binary(Opcode::MinS, out_.binary(Opcode::MaxS, value, lowest), highest);
  }

  /// The scalar that is the tile's first element.
  Value first_of(Value tile) {
    const Type type = out_.type(tile);
    if (!type.is_tile()) return tile;
    if (type.size() == 1) return out_.make(Opcode::Reshape, type.scalar(), {tile});
    const Op* op = out_.definition(tile);
    ensure(op != nullptr, "a corner depends on a value that is no formula");
    if (op->code == Opcode::Iota) return out_.i32(op->attribute(0));
    if (is_view(op->code)) return first_of(op->operands[0]);
    Values operands;
    for (const Value operand : op->operands) operands.push_back(first_of(operand));
    return out_.make(op->code, type.scalar(), std::move(operands), op->attributes);
  }

  Value coordinate(const TmaAxis& axis) {
    if (axis.has_true_extent) {
      const analysis::Bound& bound = axis.bounds[0];
      require(out_.compare(Predicate::Gt, first_of(renamed_(bound.limit)), 0));
      const int64_t furthest = kMostCoordinate + 1 - axis.size;
      return out_.resize(clamp(first_of(renamed_(bound.index)), -furthest, furthest), Scalar::I32);
    }
    Value cut = out_.i32(0);
    for (const analysis::Bound& bound : axis.bounds) {
      const Value end = out_.binary(Opcode::Add, wide(first_of(renamed_(bound.index))),
                                    axis.size - (bound.is_inclusive ? 1 : 0));
      const Value excess = out_.binary(Opcode::Sub, end, wide(first_of(renamed_(bound.limit))));
      const Value own = out_.resize(clamp(excess, 0, axis.size), Scalar::I32);
      cut = &bound == axis.bounds.data() ? own : out_.binary(Opcode::MaxS, cut, own);
    }
    return cut;
  }

  Folder& out_;
  const TmaTile& tile_;
  const std::function<Value(Value)>& renamed_;
  Value is_open_;
};

}  // namespace

int map_number(Function& function, const TmaTile& tile) {
  std::vector<TensorMap>& maps = function.tensor_maps;
  const auto found = std::ranges::find(maps, tile.map);
  const auto number = static_cast<int>(found - maps.begin());
  if (found == maps.end()) maps.push_back(tile.map);
  return number;
}

TmaCorner find_corner(Folder& out, const TmaTile& tile,
                      const std::function<Value(Value)>& renamed) {
  return CornerFinder(out, tile, renamed).find();
}

}  // namespace despina::gpu
