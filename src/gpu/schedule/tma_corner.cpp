#include <algorithm>

#include "gpu/plan/tma_tile.h"

namespace despina::gpu {

using namespace ir;

namespace {

class BoxPlacer {
 public:
  BoxPlacer(ir::Folder& out, const TmaTile& box, const std::function<Value(Value)>& renamed)
      : out_(out), box_(box), renamed_(renamed), is_open_(out.boolean(true)) {}

  PlacedBox place() {
    for (const Value gate : box_.gates) require(first_of(renamed_(gate)));
    const Value column = coordinate(box_.axes[0]);
    const Value row = coordinate(box_.axes[1]);

    // The engine adds back what the two coordinates stand for, modulo 2^64.
    Value row_stride = out_.constant(Scalar::I64, box_.row_stride);
    for (const Value factor : box_.row_factors) {
      row_stride = out_.binary(Opcode::Mul, row_stride, wide(renamed_(factor)));
    }
    Value address = out_.cast(Opcode::Bitcast, first_of(renamed_(box_.pointer)), Scalar::I64);
    const Value base = out_.function().body.arguments[out_.function().anchor];
    const Value across = out_.binary(Opcode::Mul, wide(column), box_.element_bytes);
    const Value down = out_.binary(Opcode::Mul, wide(row), row_stride);
    address = out_.binary(Opcode::Sub, address, out_.binary(Opcode::Add, down, base));
    address = out_.binary(Opcode::Sub, address, across);
    const auto part = [&](int shift) {
      return out_.resize(out_.binary(Opcode::ShrU, address, shift), Scalar::I32);
    };
    const Value fine = out_.binary(Opcode::And, part(TensorMap::kFineShift), kMostCoordinate);
    const Value coarse = part(TensorMap::kCoarseShift);
    return {map_number(out_.function(), box_),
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
    ensure(op != nullptr, "a box depends on a tile that is no formula");
    if (op->code == Opcode::Iota) return out_.i32(op->attribute(0));
    if (is_view(op->code)) return first_of(op->operands[0]);
    Values operands;
    for (const Value operand : op->operands) operands.push_back(first_of(operand));
    return out_.make(op->code, type.scalar(), std::move(operands), op->attributes);
  }

  Value coordinate(const TmaAxis& axis) {
    if (axis.has_true_extent) {
      const Limit& limit = axis.limits[0];
      require(out_.compare(Predicate::Gt, first_of(renamed_(limit.bound)), 0));
      const int64_t furthest = kMostCoordinate + 1 - axis.size;
      return out_.resize(clamp(first_of(renamed_(limit.index)), -furthest, furthest), Scalar::I32);
    }
    Value cut = out_.i32(0);
    for (const Limit& limit : axis.limits) {
      const Value end = out_.binary(Opcode::Add, wide(first_of(renamed_(limit.index))),
                                    axis.size - (limit.inclusive ? 1 : 0));
      const Value excess = out_.binary(Opcode::Sub, end, wide(first_of(renamed_(limit.bound))));
      const Value own = out_.resize(clamp(excess, 0, axis.size), Scalar::I32);
      cut = &limit == axis.limits.data() ? own : out_.binary(Opcode::MaxS, cut, own);
    }
    return cut;
  }

  ir::Folder& out_;
  const TmaTile& box_;
  const std::function<Value(Value)>& renamed_;
  Value is_open_;
};

}  // namespace

void add_anchor(Function& function) {
  function.anchor = static_cast<int>(function.parameters.size());
  function.add_parameter({.name = "maps.anchor", .divisibility = kVectorBytes}, Scalar::I64);
}

void remove_anchor(Function& function) {
  if (function.anchor < 0) return;
  function.parameters.erase(function.parameters.begin() + function.anchor);
  function.body.arguments.erase(function.body.arguments.begin() + function.anchor);
  function.anchor = -1;
}

int map_number(Function& function, const TmaTile& box) {
  std::vector<TensorMap>& maps = function.tensor_maps;
  const auto found = std::ranges::find(maps, box.map);
  const auto number = static_cast<int>(found - maps.begin());
  if (found == maps.end()) maps.push_back(box.map);
  return number;
}

PlacedBox place_box(ir::Folder& out, const TmaTile& box,
                    const std::function<Value(Value)>& renamed) {
  return BoxPlacer(out, box, renamed).place();
}

std::vector<BoxPiece> pieces_of(ir::Folder& out, const TmaTile& box, const PlacedBox& placed) {
  const int64_t columns = box.map.axes[0].box;
  const int64_t rows = box.map.axes[1].box;
  const Values& corner = placed.corner;
  std::vector<BoxPiece> pieces;
  for (int64_t column = 0; column < box.axes[0].size; column += columns) {
    for (int64_t row = 0; row < box.axes[1].size; row += rows) {
      pieces.push_back({std::ssize(pieces) * columns * rows * box.element_bytes,
                        {out.binary(Opcode::Add, corner[0], column),
                         out.binary(Opcode::Add, corner[1], row), corner[2], corner[3]}});
    }
  }
  return pieces;
}

}  // namespace despina::gpu
