#pragma once

#include <vector>

#include "step.h"

// What the three generations of tensor cores share. They sum exactly here, and round once.

namespace executor {

/// An operand of a product. It has a line for each row of A or column of B, and K elements in each.
struct Matrix {
  Matrix(int lines, int depth) : lines(lines), depth(depth), values(size_t(lines) * depth) {}

  double& at(int line, int k) { return values[size_t(line) * depth + k]; }
  /// The sum of the products of two lines.
  double dot(int line, const Matrix& other, int other_line, double start) const;
  void scale(int line, int first, int count, double factor);
  void negate();

  int lines;
  int depth;
  std::vector<double> values;
};

/// Where a matrix lies in shared memory.
struct Descriptor {
  static Descriptor of_wgmma(uint64_t word);
  static Descriptor of_tcgen05(uint64_t word);

  /// The address of the `cell`th 16 bytes of a line whose K is contiguous.
  uint32_t along_k(uint32_t line, uint32_t cell) const;
  /// The address of the `cell`th 16 bytes across the lines, at one K.
  uint32_t across_lines(uint32_t cell, uint32_t k) const;

  uint32_t start;
  uint32_t leading;
  uint32_t stride;
  uint32_t phase;
  uint32_t width = kCellBytes;  ///< Of the swizzle.
  uint32_t unit = kCellBytes;
};

/// How elements lie in shared memory.
struct Packing {
  Type type;
  /// Sixteen elements of 4 or 6 bits are padded to 16 bytes, unless the 4-bit ones are dense.
  bool is_padded;
  bool is_transposed;
};

/// Reads the lines of the descriptor's matrix from `first` on.
Matrix read_matrix(Step& step, Block& block, const Descriptor& descriptor, const Packing& packing,
                   int first, int lines, int depth, const Access& access);

/// The element with that index, among those of `bits` bits each.
uint64_t element_at(const uint8_t* bytes, int bits, int index);

/// An element of 4 or 6 bits in a byte of its own, in a register or in tensor memory.
double value_in_container(const Type& type, uint64_t word);

uint64_t bits_of_sum(const Type& type, double sum, bool saturates);

/// Rows of A in the registers of a warp, as `mma` and `wgmma` take them.
Matrix read_fragment_of_a(Step& step, size_t operand, const Type& type, int bits, int rows,
                          int depth);

/// D = A B + C for sums in the registers of a warp. `initial` is empty for a C of zero.
void multiply_into_fragment(Step& step, const Matrix& a, const Matrix& b, const Type& result,
                            const Type& initial_type, std::span<const Operand> initial,
                            bool saturates);

}  // namespace executor
