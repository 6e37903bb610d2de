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

void interleave(int bit, ConstElements low, ConstElements high, Elements result);

struct Operand {
  ir::Type type;
  ConstElements elements;
};

/// An index outside the axis wraps around.
void gather(const Operand& source, const Operand& indices, int axis, Elements result);

void histogram(ConstElements values, ConstElements mask, Elements bins);

/// Sums along K in order, with one rounding for each product, in f32 unless c is f64.
void dot(const Operand& a, const Operand& b, const Operand& c, Elements result);

}  // namespace despina::check::interpreter
