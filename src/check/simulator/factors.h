#pragma once

#include "check/simulator/program.h"

// What all of NVIDIA's tensor cores share: their operands, in shared memory and as numbers.

namespace despina::check::simulator {

constexpr int kBytesOfK = 32;

/// The bytes along K of one row of A, or of one column of B.
using Line = std::array<uint8_t, kBytesOfK>;

struct Factor {
  std::span<const Line> lines;
  ir::Scalar scalar;  ///< With a format, that of the scales.
  ir::Microformat format = ir::Microformat::None;
  std::vector<uint32_t> scales{};  ///< For each line, its scales from the lowest byte up.

  bool holds_integers() const {
    return scalar == ir::Scalar::I8 && format == ir::Microformat::None;
  }
};

/// The sums, a row for each line of `a`. Those of 32 products of bytes are exact.
std::vector<float> products_of(const Factor& a, const Factor& b);

uint8_t e2m1_as_e4m3(uint32_t bits);

/// What is read of a line. Nibbles are e2m1 in the first half of each 16 bytes, and become e4m3.
enum class Extent : uint8_t { Whole, FirstHalf, Nibbles };

/// Reads `lines` through a matrix descriptor of wgmma's, from line `first` on. `across_bytes` is
/// zero if K is contiguous, and else the size of an element.
void fetch(SharedMemory& shared, uint64_t descriptor, const Access& access, uint32_t across_bytes,
           uint32_t first, std::span<Line> lines, Extent extent = Extent::Whole);

}  // namespace despina::check::simulator
