#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace despina::ir {

/// Integers carry no sign; operations do. Pointers carry no pointee; accesses do.
/// F8E4 is e4m3 with no infinity, F8E5 is e5m2. The two after them are AMD's "fnuz" forms.
enum class Scalar : uint8_t {
  I1,
  I8,
  I16,
  I32,
  I64,
  F8E4,
  F8E5,
  F8E4B8,
  F8E5B16,
  F16,
  BF16,
  F32,
  F64,
  Ptr
};

constexpr bool is_integer(Scalar scalar) {
  return scalar <= Scalar::I64;
}

constexpr bool is_float(Scalar scalar) {
  return scalar >= Scalar::F8E4 && scalar <= Scalar::F64;
}

/// Whether its bias is one more than usual, it has no infinity, and the bits of -0 are its NaN.
constexpr bool is_fnuz(Scalar scalar) {
  return scalar == Scalar::F8E4B8 || scalar == Scalar::F8E5B16;
}

constexpr int bit_width(Scalar scalar) {
  constexpr std::array<int, 14> widths = {1, 8, 16, 32, 64, 8, 8, 8, 8, 16, 16, 32, 64, 64};
  return widths[static_cast<size_t>(scalar)];
}

constexpr int byte_width(Scalar scalar) {
  return (bit_width(scalar) + 7) / 8;
}

/// The integer type of exactly `bits` bits.
Scalar integer_of_width(int bits);

std::string_view name_of(Scalar scalar);

/// What a value is. All but the first belong to Scheduled IR.
enum class Kind : uint8_t {
  Plain,      ///< `f32`, `f16[64x32]`: a scalar, or a tile in registers.
  Pending,    ///< `pending<f32[64x64]>`: sums that tensor cores may still be computing.
  Shared,     ///< `shared<3 x f16[64x32] inner 1>`: a buffer in shared memory, of so many stages.
  View,       ///< `view<f16[64x32]>`: the tile in one stage of a buffer.
  Scratch,    ///< `scratch<i32[256]>`: shared memory that one operation uses while it runs.
  Tmem,       ///< `tmem<2 x f32[128x64]>`: stages of tensor memory; see gpu/tensor_memory.h.
  Mbarriers,  ///< `mbarriers<6>`
  Words,      ///< `words<512>`: so many times 8 bytes of shared memory, for an author to arrange.
  Pipe,       ///< `pipe<3>`: buffers of so many stages that are filled and read in turn.
  Cursor,     ///< `cursor<3>`: a position in such a pipe: a stage, and a lap.
};

std::string_view name_of(Kind kind);

/// A scalar or a tile. Elements are numbered in row-major order, so where every dimension is a
/// power of two, each axis owns a range of the bits of an element's flat index. Only Tile IR has
/// other tiles, and only until `opt::legalise_tiles`.
class Type {
 public:
  static constexpr int kMaxRank = 22;
  static constexpr int kMaxIndexBits = 20;

  constexpr Type(Scalar scalar = Scalar::I32)  // NOLINT(google-explicit-constructor)
      : scalar_(scalar) {}

  /// Throws CompileError if a dimension is not positive or the tile is too large.
  Type(Scalar scalar, std::span<const int64_t> shape);
  Type(Scalar scalar, std::initializer_list<int64_t> shape)
      : Type(scalar, std::span(shape.begin(), shape.size())) {}

  static constexpr int kMaxCount = UINT16_MAX;
  /// Mbarriers, Words, a Pipe or a Cursor.
  static Type counted(Kind kind, int count);
  /// A buffer for tiles of this type, whose elements are contiguous along `inner_axis`.
  Type shared(int stages, int inner_axis, bool is_transposed = false) const;
  /// Tensor memory for matrices of this type, or for block scales.
  Type tmem(int stages, bool holds_scales = false) const;
  /// The same tile as Plain, Pending, a View or Scratch, with no layout.
  Type as(Kind kind) const;
  /// Layouts are numbered from 1 in their function; 0 is none.
  Type with_layout(uint32_t layout) const;

  Kind kind() const { return kind_; }
  uint32_t layout() const { return layout_; }
  /// Of stages or of mbarriers.
  int count() const { return count_; }
  int inner_axis() const { return inner_axis_; }
  /// Threads transpose the tile as they write it, so its buffer is swizzled twice.
  bool is_transposed() const { return is_transposed_; }
  bool holds_scales() const { return holds_scales_; }
  bool is_in_registers() const { return is_tile() && kind_ <= Kind::Pending; }

  Scalar scalar() const { return scalar_; }
  int rank() const { return rank_; }
  bool is_tile() const { return rank_ != 0; }
  /// Whether every dimension is one.
  bool is_power_of_two() const { return shortfalls_ == 0; }
  int64_t dim(int axis) const {
    const int64_t rounded = int64_t{1} << axis_bits(axis);
    return is_power_of_two() ? rounded : rounded - shortfall(axis);
  }
  int64_t size() const { return is_power_of_two() ? int64_t{1} << index_bits() : stride(-1); }
  /// What a step along `axis` adds to the flat index.
  int64_t stride(int axis) const;
  int64_t bytes() const { return size() * byte_width(scalar_); }
  std::vector<int64_t> shape() const;

  /// `axis` owns `axis_bits(axis)` bits of the flat index, from bit `axis_shift(axis)` up. These
  /// four take each dimension as rounded up to a power of two.
  int axis_bits(int axis) const { return log2_dims_[static_cast<size_t>(axis)]; }
  int axis_shift(int axis) const;
  uint32_t axis_mask(int axis) const { return ((1U << axis_bits(axis)) - 1) << axis_shift(axis); }
  int index_bits() const { return axis_shift(-1); }

  /// The same shape with other elements.
  Type with(Scalar scalar) const;
  Type without_axis(int axis) const;
  Type with_dim(int axis, int64_t dim) const;
  bool same_shape(const Type& other) const {
    return rank_ == other.rank_ && log2_dims_ == other.log2_dims_ &&
           shortfalls_ == other.shortfalls_;
  }

  /// Such as "f32", "f16[64x32]" or, with a layout, "f16[64x32] #2".
  std::string text() const;

  friend bool operator==(const Type&, const Type&) = default;

 private:
  int64_t shortfall(int axis) const;

  Scalar scalar_;
  uint8_t rank_ = 0;
  std::array<uint8_t, kMaxRank> log2_dims_{};
  Kind kind_ = Kind::Plain;
  uint8_t inner_axis_ : 6 = 0;
  bool holds_scales_ : 1 = false;
  bool is_transposed_ : 1 = false;
  uint16_t count_ = 0;
  uint32_t layout_ = 0;
  /// In the bits of each axis, how far its dimension is below a power of two.
  uint32_t shortfalls_ = 0;
};

}  // namespace despina::ir
