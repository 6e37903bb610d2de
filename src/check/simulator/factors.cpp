#include "check/simulator/factors.h"

#include <cmath>
#include <cstring>
#include <utility>

#include "ir/evaluate.h"
#include "ir/float_formats.h"

namespace despina::check::simulator {
namespace {

using ir::Microformat;
using ir::Scalar;

std::vector<float> all_values(Scalar scalar) {
  std::vector<float> values(size_t{1} << ir::bit_width(scalar));
  for (size_t bits = 0; bits < values.size(); ++bits) {
    values[bits] = scalar == Scalar::I8 ? static_cast<float>(static_cast<int8_t>(bits))
                                        : static_cast<float>(ir::float_value(bits, scalar));
  }
  return values;
}

const std::vector<float>& values_of(Scalar scalar) {
  static const std::map<Scalar, std::vector<float>> tables = [] {
    std::map<Scalar, std::vector<float>> all;
    for (const Scalar each : {Scalar::I8, Scalar::F8E4, Scalar::F8E5, Scalar::F16, Scalar::BF16}) {
      all[each] = all_values(each);
    }
    return all;
  }();
  return tables.at(scalar);
}

/// The numbers of all lines, with K as the slow index.
std::vector<float> decode(std::span<const Line> lines, Scalar scalar) {
  constexpr uint32_t kTf32Bits = 0xffffe000;
  const size_t bytes = ir::byte_width(scalar);
  const float* const table = scalar == Scalar::F32 ? nullptr : values_of(scalar).data();
  std::vector<float> numbers(kBytesOfK / bytes * lines.size());
  auto number = numbers.begin();
  for (size_t at = 0; at < kBytesOfK; at += bytes) {
    for (const Line& line : lines) {
      uint32_t bits = 0;
      for (size_t byte = 0; byte < bytes; ++byte) bits |= uint32_t{line[at + byte]} << (8 * byte);
      *number++ = table != nullptr ? table[bits] : std::bit_cast<float>(bits & kTf32Bits);
    }
  }
  return numbers;
}

double scale_value(uint32_t byte, Scalar scalar) {
  if (scalar == Scalar::F8E4) return ir::float_value(byte & 0x7f, scalar);
  return byte == 0xff ? NAN : std::ldexp(1.0, static_cast<int>(byte) - 127);
}

/// Likewise, with their scales applied.
std::vector<double> decode_scaled(const Factor& factor) {
  const bool holds_pairs = factor.format == Microformat::E2M1;
  const std::vector<float>& bytes =
      values_of(factor.format == Microformat::E5M2 ? Scalar::F8E5 : Scalar::F8E4);
  const size_t group = factor.scalar == Scalar::F8E4 ? 16 : 32;
  std::vector<double> numbers;
  for (size_t k = 0; k < (holds_pairs ? 2U : 1U) * kBytesOfK; ++k) {
    for (size_t i = 0; i < factor.lines.size(); ++i) {
      const uint32_t bits =
          holds_pairs ? factor.lines[i][k / 2] >> 4 * (k % 2) : factor.lines[i][k];
      const double number = holds_pairs ? ir::e2m1_value(bits) : bytes[bits];
      numbers.push_back(number *
                        scale_value(factor.scales[i] >> 8 * (k / group) & 0xff, factor.scalar));
    }
  }
  return numbers;
}

template <typename Number>
std::vector<Number> multiplied(const std::vector<Number>& a, const std::vector<Number>& b,
                               size_t rows, size_t columns) {
  std::vector<Number> sums(rows * columns);
  for (size_t k = 0; k < a.size() / rows; ++k) {
    for (size_t row = 0; row < rows; ++row) {
      const Number factor = a[k * rows + row];
      for (size_t n = 0; n < columns; ++n) sums[row * columns + n] += factor * b[k * columns + n];
    }
  }
  return sums;
}

/// A matrix descriptor. Shared memory holds blocks of 8 rows, each row of `row_bytes`.
class Descriptor {
 public:
  explicit Descriptor(uint64_t bits) {
    constexpr uint64_t kUnderstood = 0xc0003fff3fff3fff;
    constexpr std::array<uint32_t, 4> kRowBytes = {16, 128, 64, 32};
    if ((bits & ~kUnderstood) != 0) {
      throw KernelFault("bad matrix descriptor: it has a base offset, or reserved bits are set");
    }
    const auto field = [&](int shift) {
      return static_cast<uint32_t>(bits >> shift & 0x3fff) << 4;
    };
    start_ = field(0);
    leading_ = field(16);
    stride_ = field(32);
    row_bytes_ = kRowBytes[bits >> 62];
  }

  /// With K contiguous: one of the two halves of a line.
  uint32_t along_k(uint32_t line, uint32_t half) const {
    const uint32_t to_half = row_bytes_ == SharedMemory::kChunk ? leading_ : SharedMemory::kChunk;
    return swizzled(start_ + line / 8 * stride_ + line % 8 * row_bytes_ + half * to_half,
                    row_bytes_);
  }

  /// With M or N contiguous: element `k` of the lines from so many bytes on.
  uint32_t across_k(uint32_t byte, uint32_t k) const {
    const bool is_plain = row_bytes_ == SharedMemory::kChunk;
    const uint32_t block = byte / row_bytes_ * (is_plain ? stride_ : leading_) +
                           k / 8 * (is_plain ? leading_ : stride_);
    return swizzled(start_ + block + k % 8 * row_bytes_ + byte % row_bytes_, row_bytes_);
  }

 private:
  uint32_t start_;
  uint32_t leading_;
  uint32_t stride_;
  uint32_t row_bytes_;
};

}  // namespace

std::vector<float> products_of(const Factor& a, const Factor& b) {
  const size_t rows = a.lines.size();
  if (a.format == Microformat::None) {
    return multiplied(decode(a.lines, a.scalar), decode(b.lines, b.scalar), rows, b.lines.size());
  }
  const std::vector<double> sums =
      multiplied(decode_scaled(a), decode_scaled(b), rows, b.lines.size());
  return {sums.begin(), sums.end()};
}

uint8_t e2m1_as_e4m3(uint32_t bits) {
  constexpr std::array<uint8_t, 8> kMagnitudes = {0x00, 0x30, 0x38, 0x3c, 0x40, 0x44, 0x48, 0x4c};
  return kMagnitudes.at(bits & 7) | (bits & 8) << 4;
}

void fetch(SharedMemory& shared, uint64_t descriptor, const Access& access, uint32_t across_bytes,
           uint32_t first, std::span<Line> lines, Extent extent) {
  const Descriptor matrix(descriptor);
  std::array<uint8_t, SharedMemory::kChunk> widened{};
  const auto read = [&](uint32_t address) {
    if (extent != Extent::Nibbles) return shared.read_chunk_async(address, access);
    const uint8_t* pairs = shared.read_chunk_async(address, access, SharedMemory::kChunk / 2);
    for (size_t i = 0; i < widened.size(); ++i)
      widened[i] = e2m1_as_e4m3(pairs[i / 2] >> i % 2 * 4);
    return std::as_const(widened).data();
  };
  if (across_bytes == 0) {
    for (uint32_t line = 0; line < lines.size(); ++line) {
      for (size_t half = 0; half < (extent == Extent::FirstHalf ? 1 : 2); ++half) {
        const uint8_t* bytes = read(matrix.along_k(first + line, half));
        std::memcpy(&lines[line][half * SharedMemory::kChunk], bytes, SharedMemory::kChunk);
      }
    }
    return;
  }
  const uint32_t in_chunk = SharedMemory::kChunk / across_bytes;
  for (uint32_t line = 0; line < lines.size(); line += in_chunk) {
    for (size_t k = 0; k < kBytesOfK / across_bytes; ++k) {
      const uint8_t* bytes = read(matrix.across_k((first + line) * across_bytes, k));
      for (size_t i = 0; i < in_chunk; ++i) {
        std::memcpy(&lines[line + i][k * across_bytes], bytes + i * across_bytes, across_bytes);
      }
    }
  }
}

}  // namespace despina::check::simulator
