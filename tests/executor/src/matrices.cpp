#include "matrices.h"

#include <algorithm>
#include <cstring>

#include "tensor_map.h"

namespace executor {
namespace {

Descriptor common_fields(uint64_t word) {
  return {.start = field(word, 0, 14) << 4,
          .leading = field(word, 16, 14) << 4,
          .stride = field(word, 32, 14) << 4,
          .phase = field(word, 49, 3)};
}

}  // namespace

double Matrix::dot(int line, const Matrix& other, int other_line, double start) const {
  const double* const a = &values[size_t(line) * depth];
  const double* const b = &other.values[size_t(other_line) * depth];
  // Four sums, for speed. Negative zero is the one that changes nothing.
  std::array<double, 4> sums = {start, -0.0, -0.0, -0.0};
  for (int k = 0; k < depth; k += 4) {
    for (int i = 0; i < 4; ++i) sums[i] += a[k + i] * b[k + i];
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

void Matrix::scale(int line, int first, int count, double factor) {
  for (int k = first; k < first + count; ++k) at(line, k) *= factor;
}

void Matrix::negate() {
  for (double& value : values) value = -value;
}

Descriptor Descriptor::of_wgmma(uint64_t word) {
  Descriptor made = common_fields(word);
  made.width = std::array{16, 128, 64, 32}[field(word, 62, 2)];
  return made;
}

Descriptor Descriptor::of_tcgen05(uint64_t word) {
  Descriptor made = common_fields(word);
  const uint32_t mode = field(word, 61, 3);
  made.width = std::array{16, 128, 128, 0, 64, 0, 32, 0}[mode];
  if (mode == 1) made.unit = 32;
  if (made.width == 0 || field(word, 46, 3) != 1 || field(word, 52, 9) != 0) {
    fail("bad matrix descriptor: its swizzle or its fixed bits");
  }
  return made;
}

uint32_t Descriptor::along_k(uint32_t line, uint32_t cell) const {
  const uint32_t within = cell * (width == kCellBytes ? leading : kCellBytes);
  return swizzled(start + line / 8 * stride + line % 8 * width + within, width, unit, phase);
}

uint32_t Descriptor::across_lines(uint32_t cell, uint32_t k) const {
  if (width == kCellBytes) return start + cell * stride + k % 8 * width + k / 8 * leading;
  const uint32_t cells = width / kCellBytes;
  const uint32_t period = 128 / unit;
  const uint32_t across = cell % cells * kCellBytes + cell / cells * leading;
  return swizzled(start + across + k % period * width + k / period * stride, width, unit, phase);
}

uint64_t element_at(const uint8_t* bytes, int bits, int index) {
  const int first = index * bits;
  uint64_t word = 0;
  for (int byte = (first + bits - 1) / 8; byte >= first / 8; --byte) word = word << 8 | bytes[byte];
  return word >> first % 8 & low_bits(bits);
}

Matrix read_matrix(Step& step, Block& block, const Descriptor& descriptor, const Packing& packing,
                   int first, int lines, int depth, const Access& access) {
  const Type& type = packing.type;
  const int bits = packing.is_padded ? type.format.bits() : type.bits;
  const int in_cell = packing.is_padded ? 16 : 128 / bits;
  const bool across = packing.is_transposed;
  if (across && lines % in_cell != 0) fail("bad matrix descriptor: ", lines, " transposed lines");
  Matrix matrix(lines, depth);
  for (int line = 0; line < lines; line += across ? in_cell : 1) {
    for (int k = 0; k < depth; k += across ? 1 : in_cell) {
      const uint32_t address = across ? descriptor.across_lines((first + line) / in_cell, k)
                                      : descriptor.along_k(first + line, k / in_cell);
      const uint8_t* const bytes = step.touch({&block, address}, in_cell * bits / 8, access);
      for (int i = 0; i < in_cell; ++i) {
        matrix.at(across ? line + i : line, across ? k : k + i) =
            type.value_of(element_at(bytes, bits, i));
      }
    }
  }
  return matrix;
}

double value_in_container(const Type& type, uint64_t word) {
  // Four bits lie in the middle of their byte, and six at its low end.
  return type.value_of(type.bits == 4 ? word >> 2 : word);
}

uint64_t bits_of_sum(const Type& type, double sum, bool saturates) {
  if (type.is_float()) return type.bits_of(sum);
  const auto whole = static_cast<int64_t>(sum);
  return static_cast<uint32_t>(saturates ? std::clamp<int64_t>(whole, INT32_MIN, INT32_MAX)
                                         : whole);
}

Matrix read_fragment_of_a(Step& step, size_t operand, const Type& type, int bits, int rows,
                          int depth) {
  const int in_register = std::max(32 / bits, 1);
  const int halves = rows / 8;
  Matrix matrix(rows, depth);
  int index = 0;
  for (const Operand& each : step.elements(operand, rows * depth / kLanes / in_register)) {
    const Lanes& words = step.in(each);
    for (int lane = 0; lane < kLanes; ++lane) {
      const int row = lane / 4 + index % halves * 8;
      const int k = (index / halves * 4 + lane % 4) * in_register;
      for (int i = 0; i < in_register; ++i) {
        const uint64_t word = words[lane] >> i * bits;
        matrix.at(row, k + i) =
            bits == type.bits ? type.value_of(word) : value_in_container(type, word);
      }
    }
    ++index;
  }
  return matrix;
}

void multiply_into_fragment(Step& step, const Matrix& a, const Matrix& b, const Type& result,
                            const Type& initial_type, std::span<const Operand> initial,
                            bool saturates) {
  const int count = a.lines * b.lines / kLanes;
  const int halves = a.lines / 8;
  const int given_in_register = initial_type.bits == 16 ? 2 : 1;
  const int in_register = result.bits == 16 ? 2 : 1;
  if (!initial.empty() && std::ssize(initial) * given_in_register != count)
    fail("C has the wrong length");
  std::vector<Lanes> sums(count / in_register);
  for (int index = 0; index < count; ++index) {
    const Lanes* const given =
        initial.empty() ? nullptr : &step.in(initial[index / given_in_register]);
    for (int lane = 0; lane < kLanes; ++lane) {
      const int row = lane / 4 + index / 2 % halves * 8;
      const int column = index / 2 / halves * 8 + lane % 4 * 2 + index % 2;
      const double start =
          given == nullptr
              ? 0
              : initial_type.value_of((*given)[lane] >> index % given_in_register * 16);
      const uint64_t word = bits_of_sum(result, a.dot(row, b, column, start), saturates);
      sums[index / in_register][lane] |= word << index % in_register * 16;
    }
  }
  const std::span<const Operand> targets = step.elements(0, sums.size());
  for (size_t i = 0; i < sums.size(); ++i) step.out(targets[i]) = sums[i];
}

}  // namespace executor
