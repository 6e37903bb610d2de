#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "despina/ir/type.h"

// What the interpreter does to whole tiles, which it holds as bit patterns in row-major order.

namespace despina::check::interpreter {

using Elements = std::span<uint64_t>;
using ConstElements = std::span<const uint64_t>;

/// Element `index` of a tile of which only the first period is stored.
inline uint64_t at(ConstElements elements, size_t index) {
  return elements[index & (elements.size() - 1)];
}

/// Element i of the result comes from `first` plus the strides of the bits that are set in i.
struct Movement {
  size_t first = 0;
  std::vector<size_t> strides;
};

void move(const Movement& movement, ConstElements source, Elements result);

/// Where the elements of a box lie in a buffer.
struct Strided {
  int64_t first = 0;
  std::vector<int64_t> strides;
};

/// The places of a whole tile's elements.
Strided row_major(const ir::Type& type);

/// Moves elements among tiles of any shape.
struct Box {
  std::vector<int64_t> shape;
  Strided from;
  Strided to;
  bool keeps_rest = false;  ///< Otherwise the rest of the result becomes zero.
};

void copy_box(const Box& box, ConstElements source, Elements result);

void interleave(int bit, ConstElements low, ConstElements high, Elements result);

struct Operand {
  ir::Type type;
  ConstElements elements;
};

/// An index outside the axis wraps around.
void gather(const Operand& source, const Operand& indices, int axis, Elements result);

/// A place past the end stands for the last.
void extract(const Operand& source, int axis, uint64_t place, Elements result);

void histogram(ConstElements values, ConstElements mask, Elements bins);

/// Sums along K in order, with one rounding for each product, in f32 unless c is f64.
void dot(const Operand& a, const Operand& b, const Operand& c, Elements result);

}  // namespace despina::check::interpreter
