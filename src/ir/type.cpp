#include "despina/ir/type.h"

#include <bit>

#include "despina/error.h"

namespace despina::ir {

Scalar integer_of_width(int bits) {
  switch (bits) {
    case 1: return Scalar::I1;
    case 8: return Scalar::I8;
    case 16: return Scalar::I16;
    case 32: return Scalar::I32;
    case 64: return Scalar::I64;
    default: internal_error("no integer type has this width");
  }
}

std::string_view name_of(Scalar scalar) {
  static constexpr std::array<std::string_view, 12> names = {
      "i1", "i8", "i16", "i32", "i64", "f8e4", "f8e5", "f16", "bf16", "f32", "f64", "ptr"};
  return names[static_cast<size_t>(scalar)];
}

Type::Type(Scalar scalar, std::span<const int64_t> shape) : scalar_(scalar) {
  if (shape.size() > kMaxRank) {
    throw CompileError("a tile has at most " + std::to_string(kMaxRank) + " axes, not " +
                       std::to_string(shape.size()));
  }
  for (const int64_t dim : shape) {
    if (dim <= 0 || !std::has_single_bit(static_cast<uint64_t>(dim))) {
      throw CompileError("every dimension of a tile must be a power of 2, but one is " +
                         std::to_string(dim) + "; round it up and mask the excess");
    }
    log2_dims_[rank_++] = static_cast<uint8_t>(std::countr_zero(static_cast<uint64_t>(dim)));
  }
  if (index_bits() > kMaxIndexBits) {
    throw CompileError("a tile holds at most " + std::to_string(1 << kMaxIndexBits) +
                       " elements, but " + text() + " has more; loop over smaller tiles");
  }
}

std::vector<int64_t> Type::shape() const {
  std::vector<int64_t> dims(rank_);
  for (int axis = 0; axis < rank_; ++axis) dims[axis] = dim(axis);
  return dims;
}

int Type::axis_shift(int axis) const {
  int shift = 0;
  for (int inner = axis + 1; inner < rank_; ++inner) shift += axis_bits(inner);
  return shift;
}

Type Type::with(Scalar scalar) const {
  Type type = *this;
  type.scalar_ = scalar;
  return type;
}

Type Type::without_axis(int axis) const {
  std::vector<int64_t> dims = shape();
  dims.erase(dims.begin() + axis);
  return {scalar_, dims};
}

std::string Type::text() const {
  std::string text(name_of(scalar_));
  for (int axis = 0; axis < rank_; ++axis) {
    text += axis == 0 ? '[' : 'x';
    text += std::to_string(dim(axis));
  }
  return is_tile() ? text + ']' : text;
}

}  // namespace despina::ir
