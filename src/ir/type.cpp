#include "despina/ir/type.h"

#include <bit>

#include "despina/error.h"

namespace despina::ir {

namespace {

[[noreturn]] void refuse_as_too_large(Scalar scalar, std::span<const int64_t> shape) {
  std::string dims;
  bool is_rounded = false;
  for (const int64_t dim : shape) {
    dims += (dims.empty() ? "" : "x") + std::to_string(dim);
    is_rounded |= !std::has_single_bit(static_cast<uint64_t>(dim));
  }
  throw CompileError("a tile holds at most " + std::to_string(1 << Type::kMaxIndexBits) +
                     " elements, but " + std::string(name_of(scalar)) + "[" + dims + "] has more" +
                     (is_rounded ? " once each dimension is rounded up to a power of 2" : "") +
                     "; loop over smaller tiles");
}

}  // namespace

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
  static constexpr std::array<std::string_view, 14> names = {
      "i1",     "i8",      "i16", "i32",  "i64", "f8e4", "f8e5",
      "f8e4b8", "f8e5b16", "f16", "bf16", "f32", "f64",  "ptr"};
  return names[static_cast<size_t>(scalar)];
}

std::string_view name_of(Kind kind) {
  static constexpr std::array<std::string_view, 10> names = {
      "plain", "pending",   "shared", "view", "scratch",
      "tmem",  "mbarriers", "words",  "pipe", "cursor"};
  return names[static_cast<size_t>(kind)];
}

Type::Type(Scalar scalar, std::span<const int64_t> shape) : scalar_(scalar) {
  if (shape.size() > kMaxRank) {
    throw CompileError("a tile has at most " + std::to_string(kMaxRank) + " axes, not " +
                       std::to_string(shape.size()));
  }
  for (const int64_t dim : shape) {
    if (dim <= 0) {
      throw CompileError("every dimension of a tile must be positive, but one is " +
                         std::to_string(dim));
    }
    log2_dims_[rank_++] = static_cast<uint8_t>(std::bit_width(static_cast<uint64_t>(dim - 1)));
  }
  if (index_bits() > kMaxIndexBits) refuse_as_too_large(scalar, shape);
  for (int axis = 0; axis < rank_; ++axis) {
    const int64_t missing = (int64_t{1} << axis_bits(axis)) - shape[axis];
    shortfalls_ = shortfalls_ << axis_bits(axis) | static_cast<uint32_t>(missing);
  }
}

int64_t Type::shortfall(int axis) const {
  return (shortfalls_ & axis_mask(axis)) >> axis_shift(axis);
}

int64_t Type::stride(int axis) const {
  int64_t elements = 1;
  for (int inner = axis + 1; inner < rank_; ++inner) elements *= dim(inner);
  return elements;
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

Type Type::with_dim(int axis, int64_t dim) const {
  std::vector<int64_t> dims = shape();
  dims[axis] = dim;
  return {scalar_, dims};
}

Type Type::counted(Kind kind, int count) {
  if (count < 1 || count > kMaxCount) {
    throw CompileError("stages and mbarriers number from 1 to " + std::to_string(kMaxCount) +
                       ", not " + std::to_string(count));
  }
  Type type;
  type.kind_ = kind;
  type.count_ = static_cast<uint16_t>(count);
  return type;
}

Type Type::shared(int stages, int inner_axis, bool is_transposed) const {
  if (inner_axis < 0 || inner_axis >= rank_) throw CompileError("a buffer has no such axis");
  Type type = as(Kind::Shared);
  type.count_ = counted(Kind::Shared, stages).count_;
  type.inner_axis_ = static_cast<uint8_t>(inner_axis);
  type.is_transposed_ = is_transposed;
  return type;
}

Type Type::tmem(int stages, bool holds_scales) const {
  if (rank_ == 0 || rank_ > 2 || bit_width(scalar_) > (holds_scales ? 8 : 32)) {
    throw CompileError("tensor memory holds matrices of at most 32 bits, and scales of 8");
  }
  Type type = as(Kind::Tmem);
  type.count_ = counted(Kind::Tmem, stages).count_;
  type.holds_scales_ = holds_scales;
  return type;
}

Type Type::as(Kind kind) const {
  Type type(scalar_);
  type.rank_ = rank_;
  type.log2_dims_ = log2_dims_;
  type.shortfalls_ = shortfalls_;
  type.kind_ = kind;
  return type;
}

Type Type::with_layout(uint32_t layout) const {
  Type type = *this;
  type.layout_ = layout;
  return type;
}

std::string Type::text() const {
  std::string text(name_of(scalar_));
  for (int axis = 0; axis < rank_; ++axis) {
    text += axis == 0 ? '[' : 'x';
    text += std::to_string(dim(axis));
  }
  if (is_tile()) text += ']';
  if (layout_ != 0) text += " #" + std::to_string(layout_);
  if (kind_ == Kind::Plain) return text;
  if (kind_ == Kind::Shared) {
    text = std::to_string(count_) + " x " + text + " inner " + std::to_string(inner_axis_);
    if (is_transposed_) text += " transposed";
  }
  if (kind_ == Kind::Tmem) text = std::to_string(count_) + " x " + text;
  if (holds_scales_) text += " scales";
  if (kind_ >= Kind::Mbarriers) text = std::to_string(count_);
  return std::string(name_of(kind_)) + '<' + text + '>';
}

}  // namespace despina::ir
