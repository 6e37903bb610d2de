#include "gpu/schedule/tma_corner.h"

#include <algorithm>
#include <cstdlib>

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
    add_pointer(first_of(renamed_(tile_.pointer)));
    terms_.push_back(
        out_.binary(Opcode::Mul, out_.function().body.arguments[out_.function().anchor], -1));
    add_product(column, tile_.axes[0], -tile_.element_bytes, {});
    add_product(row, tile_.axes[1], -tile_.row_stride, tile_.row_factors);
    const Value address = sum_of_terms();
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

  void add_pointer(Value pointer) {
    while (const Op* step = out_.match(pointer, Opcode::AddPtr)) {
      terms_.push_back(out_.binary(Opcode::Mul, wide(step->operands[1]), step->attribute(0)));
      pointer = step->operands[0];
    }
    terms_.push_back(out_.cast(Opcode::Bitcast, pointer, Scalar::I64));
  }

  /// A cut is small, so scaled it still has 32 bits, and one widening multiplication does the rest.
  void add_product(Value coordinate, const TmaAxis& axis, int64_t scale, const Values& factors) {
    const bool stays_narrow = !axis.has_true_extent && std::abs(scale) <= INT32_MAX / axis.size;
    const Value scaled =
        out_.binary(Opcode::Mul, stays_narrow ? coordinate : wide(coordinate), scale);
    Value factor = out_.constant(Scalar::I64, 1);
    for (const Value each : factors)
      factor = out_.binary(Opcode::Mul, wide(renamed_(each)), factor);
    terms_.push_back(out_.binary(Opcode::Mul, wide(scaled), factor));
  }

  /// Those that a loop does not change come first, so that their sum stays outside it.
  Value sum_of_terms() {
    std::ranges::stable_sort(terms_, {}, [&](Value term) {
      return out_.invariant_depth({&term, 1});
    });
    Value sum = out_.constant(Scalar::I64, 0);
    for (const Value term : terms_) sum = out_.binary(Opcode::Add, sum, term);
    return sum;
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
      const Value own = cut_by(bound, axis.size);
      cut = &bound == axis.bounds.data() ? own : out_.binary(Opcode::MaxS, cut, own);
    }
    return cut;
  }

  /// How many elements at the end of the axis lie beyond the bound.
  Value cut_by(const analysis::Bound& bound, int64_t size) {
    const Value index = first_of(renamed_(bound.index));
    const Value limit = first_of(renamed_(bound.limit));
    if (out_.scalar(index) == Scalar::I32 && !bound.is_inclusive) {
      // Read as unsigned, the room is exact wherever there is any.
      const Value room = out_.binary(Opcode::Sub, limit, index);
      const Value has_room = out_.compare(Predicate::Gt, limit, index);
      const Value is_whole = out_.compare(Predicate::GeU, room, size);
      const Value lacking = out_.binary(Opcode::Sub, out_.i32(size), room);
      const Value some = out_.select(is_whole, out_.i32(0), lacking);
      return out_.select(has_room, some, out_.i32(size));
    }
    const Value end = out_.binary(Opcode::Add, wide(index), size - (bound.is_inclusive ? 1 : 0));
    return out_.resize(clamp(out_.binary(Opcode::Sub, end, wide(limit)), 0, size), Scalar::I32);
  }

  Folder& out_;
  const TmaTile& tile_;
  const std::function<Value(Value)>& renamed_;
  Value is_open_;
  Values terms_;  ///< Of the address.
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
