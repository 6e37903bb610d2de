#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace despina::ir {

/// A number that follows from a launch's arguments, in wrapping i64 arithmetic.
class LaunchValue {
 public:
  enum class Kind : uint8_t { Constant, Parameter, Add, Sub, Mul, Min, Max };

  /// In postfix order. A parameter's `value` is its index.
  struct Step {
    Kind kind = Kind::Constant;
    int64_t value = 0;

    friend bool operator==(const Step&, const Step&) = default;
  };

  static constexpr size_t kMaxSteps = 64;

  LaunchValue(int64_t constant = 0)  // NOLINT(google-explicit-constructor)
      : steps_{{Kind::Constant, constant}} {}
  /// Throws CompileError unless the steps leave one number and are at most kMaxSteps.
  explicit LaunchValue(std::vector<Step> steps);

  static LaunchValue parameter(size_t index);
  static LaunchValue combine(Kind kind, const LaunchValue& a, const LaunchValue& b);

  const std::vector<Step>& steps() const { return steps_; }

  /// The arguments are sign-extended.
  int64_t evaluate(std::span<const int64_t> arguments) const;

  friend bool operator==(const LaunchValue&, const LaunchValue&) = default;

 private:
  std::vector<Step> steps_;
};

/// A strided view of global memory, from which hardware copies whole boxes.
struct TensorMap {
  static constexpr size_t kMaxRank = 5;
  /// PaddedFp4's extents, coordinates and boxes on the first axis are multiples of this.
  static constexpr int kPaddedRow = 128;
  /// The strides of the axes of `span_address_space` are two to the power of these.
  static constexpr int kFineShift = 4;
  static constexpr int kCoarseShift = 35;

  /// What the elements are, for a map that reduces, pads with NaN or rounds what it loads.
  /// PaddedFp4 is for loads. Its elements have half a byte in global memory, and each 16 of them
  /// fill the first half of 16 bytes in shared memory.
  enum class Format : uint8_t { Bits, Signed, Float, Bfloat, Tf32, PaddedFp4 };

  struct Axis {
    LaunchValue extent;
    LaunchValue stride;  ///< In bytes. The first axis is contiguous, and its stride is not read.
    int box = 1;         ///< At most 256; on the first axis, a whole number of 16 bytes.
    /// For im2col: the step from pixel to pixel, and how far past the first and the last index the
    /// first and the last pixel lie.
    int step = 1;
    int lower = 0;
    int upper = 0;

    friend bool operator==(const Axis&, const Axis&) = default;
  };

  /// What the expressions come to in one launch.
  struct Geometry {
    uint64_t base = 0;
    std::array<uint64_t, kMaxRank> extents{};
    std::array<uint64_t, kMaxRank> strides{};
    /// Whether hardware takes it: the base and the strides are multiples of 16, strides are below
    /// 2^40 and extents from 1 to 2^32.
    bool is_valid = false;

    friend bool operator==(const Geometry&, const Geometry&) = default;
  };

  int element_bytes = 1;
  /// 0, or the bytes in a row of the box: 32, 64 or 128. In shared memory the box is dense, first
  /// axis fastest, and then as many bits of each address from bit 7 up as that spans flip those
  /// from bit 4 up.
  int swizzle_bytes = 0;
  LaunchValue base;
  std::vector<Axis> axes;
  Format format = Format::Bits;
  bool pads_with_nan = false;
  /// The first axis has channels, and the last images. A box is as many pixels as the second axis's
  /// `box`, up to 1024, in the order in which they follow each other through all the other axes.
  bool is_im2col = false;
  /// The launch neither evaluates nor passes it: a thread that copies runs TensorDescribe first.
  bool is_described = false;
  /// Of a described map, a bit for each field that may change within a program: the base, then the
  /// extents, then the strides after the first.
  uint16_t varying = 0;

  /// How many offsets a load takes before its coordinates.
  size_t offset_count() const { return is_im2col ? axes.size() - 2 : 0; }

  /// Adds two axes, whose coordinates move a box to any multiple of 16 bytes, modulo 2^64.
  void span_address_space();

  int box_bytes() const;
  /// What a load that fills so much of shared memory brings to its mbarrier.
  int64_t bytes_brought(int64_t filled) const {
    return format == Format::PaddedFp4 ? filled / 2 : filled;
  }
  /// Of the base and the strides.
  int alignment() const { return format == Format::PaddedFp4 ? 32 : 16; }
  /// Whether hardware has such boxes, whatever the launch.
  bool is_well_formed() const;
  Geometry evaluate(std::span<const int64_t> arguments) const;

  friend bool operator==(const TensorMap&, const TensorMap&) = default;
};

}  // namespace despina::ir
