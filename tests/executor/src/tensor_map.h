#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "numbers.h"

namespace executor {

/// The 128 bytes of a tensor map. Hardware's own form is not published, so this is the executor's.
/// Its codes are those of `tensormap.replace`, and a map of zeros is one that it can fill in.
struct TensorMap {
  static constexpr size_t kMostAxes = 5;

  uint64_t base = 0;
  /// Programs set bits here that only hardware knows.
  uint64_t reserved = 0;
  /// Of the axes after the first.
  std::array<uint64_t, kMostAxes - 1> strides{};
  /// One less than each extent.
  std::array<uint32_t, kMostAxes> last{};
  std::array<uint32_t, kMostAxes> box{};
  std::array<uint32_t, kMostAxes> steps{};
  uint8_t last_axis = 0;
  uint8_t element_code = 0;
  uint8_t interleave = 0;
  uint8_t swizzle = 0;
  uint8_t atomicity = 0;
  uint8_t fills_with_nan = 0;
  uint16_t is_im2col = 0;
  /// Of im2col's bounding box, for the axes after the first.
  std::array<int16_t, kMostAxes - 2> lower{};
  std::array<int16_t, kMostAxes - 2> upper{};

  Type element() const;
  /// Throws Fault for one that hardware or the executor does not take.
  void check() const;
};

static_assert(sizeof(TensorMap) == 128);

/// At most 16 bytes of a copy.
struct Piece {
  uint64_t global;
  uint32_t shared;
  uint32_t bytes;
  /// How many of them, from the first, lie within the tensor.
  uint32_t inside;
};

/// Appends the pieces of one box. `shared` is where it starts, and is moved to its end.
void add_box(std::vector<Piece>& pieces, const TensorMap& map, std::span<const int32_t> corner,
             uint32_t& shared);

/// The same for the column of pixels that im2col loads.
void add_pixels(std::vector<Piece>& pieces, const TensorMap& map, std::span<const int32_t> corner,
                std::span<const int32_t> offsets, uint32_t shared);

/// Where a byte lies once rows of `width` bytes are swizzled in units of `unit` bytes.
constexpr uint32_t swizzled(uint32_t address, uint32_t width, uint32_t unit, uint32_t phase = 0) {
  return address ^ ((address >> 7) - phase) % (width / unit) * unit;
}

}  // namespace executor
