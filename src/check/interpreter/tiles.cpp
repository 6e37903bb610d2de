#include "check/interpreter/tiles.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "despina/ir/builder.h"
#include "ir/evaluate.h"
#include "ir/float_formats.h"
#include "ir/vectorised.h"

namespace despina::check::interpreter {
namespace {

using ir::Scalar;

/// How many of the lowest bits step through the source as 1, 2, 4... times `unit`.
size_t run_bits(const std::vector<size_t>& strides, size_t unit) {
  size_t bits = 0;
  while (bits < strides.size() && strides[bits] == unit << bits) ++bits;
  return bits;
}

void copy_along(const Box& box, size_t axis, const uint64_t* from, uint64_t* to) {
  if (axis == box.shape.size()) {
    *to = *from;
    return;
  }
  const int64_t in = box.from.strides[axis];
  const int64_t out = box.to.strides[axis];
  if (axis + 1 == box.shape.size()) {
    for (int64_t i = 0; i < box.shape[axis]; ++i) to[i * out] = from[i * in];
    return;
  }
  for (int64_t i = 0; i < box.shape[axis]; ++i)
    copy_along(box, axis + 1, from + i * in, to + i * out);
}

struct DotShape {
  size_t m;
  size_t n;
  size_t k;
};

template <typename Number>
Number multiply_add(Number a, Number b, Number c) {
  if constexpr (std::is_integral_v<Number>) {
    return a * b + c;
  } else {
    return std::fma(a, b, c);
  }
}

template <typename Number>
void multiply(DotShape shape, const Number* a, const Number* b, Number* c) {
  for (size_t row = 0; row < shape.m; ++row) {
    Number* sums = c + row * shape.n;
    for (size_t k = 0; k < shape.k; ++k) {
      const Number factor = a[row * shape.k + k];
      const Number* line = b + k * shape.n;
      for (size_t j = 0; j < shape.n; ++j) sums[j] = multiply_add(factor, line[j], sums[j]);
    }
  }
}

/// The same for as many columns as fit in registers, which is where nearly all the time goes.
DESPINA_VECTORISED void multiply_singles(DotShape shape, const float* a, const float* b, float* c) {
  constexpr size_t kColumns = 64;
  if (shape.n % kColumns != 0) {
    multiply(shape, a, b, c);
    return;
  }
  for (size_t column = 0; column < shape.n; column += kColumns) {
    for (size_t row = 0; row < shape.m; ++row) {
      std::array<float, kColumns> sums;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      std::copy_n(c + row * shape.n + column, kColumns, sums.begin());
      for (size_t k = 0; k < shape.k; ++k) {
        const float factor = a[row * shape.k + k];
        const float* line = b + k * shape.n + column;
        for (size_t j = 0; j < kColumns; ++j) sums[j] = std::fma(factor, line[j], sums[j]);
      }
      std::ranges::copy(sums, c + row * shape.n + column);
    }
  }
}

DESPINA_VECTORISED void decode_singles(Scalar scalar, ConstElements bits, float* values) {
  switch (scalar) {
    case Scalar::F8E4: std::transform(bits.begin(), bits.end(), values, ir::decode_e4m3); break;
    case Scalar::F8E5: std::transform(bits.begin(), bits.end(), values, ir::decode_e5m2); break;
    case Scalar::F8E4B8: std::ranges::transform(bits, values, ir::decode_fnuz<3>); break;
    case Scalar::F8E5B16: std::ranges::transform(bits, values, ir::decode_fnuz<2>); break;
    case Scalar::F16: std::transform(bits.begin(), bits.end(), values, ir::Half::decode); break;
    case Scalar::BF16: std::transform(bits.begin(), bits.end(), values, ir::Brain::decode); break;
    default: std::transform(bits.begin(), bits.end(), values, ir::Single::decode); break;
  }
}

template <typename Number>
std::vector<Number> decoded(const Operand& operand) {
  const Scalar scalar = operand.type.scalar();
  std::vector<Number> numbers(operand.elements.size());
  if constexpr (std::is_same_v<Number, float>) {
    decode_singles(scalar, operand.elements, numbers.data());
  } else if constexpr (std::is_same_v<Number, double>) {
    std::ranges::transform(operand.elements, numbers.begin(),
                           [=](uint64_t bits) { return ir::float_value(bits, scalar); });
  } else {
    std::ranges::transform(operand.elements, numbers.begin(),
                           [=](uint64_t bits) { return ir::sign_extended(bits, scalar); });
  }
  return numbers;
}

template <typename Number, typename Multiply>
std::vector<Number> batched(const Operand& a, const Operand& b, const Operand& c, Multiply each) {
  const int rank = c.type.rank();
  const DotShape shape{static_cast<size_t>(c.type.dim(rank - 2)),
                       static_cast<size_t>(c.type.dim(rank - 1)),
                       static_cast<size_t>(a.type.dim(rank - 1))};
  const std::vector<Number> left = decoded<Number>(a);
  const std::vector<Number> right = decoded<Number>(b);
  std::vector<Number> sums = decoded<Number>(c);
  for (size_t batch = 0; batch < sums.size() / (shape.m * shape.n); ++batch) {
    each(shape, &left[batch * shape.m * shape.k], &right[batch * shape.k * shape.n],
         &sums[batch * shape.m * shape.n]);
  }
  return sums;
}

}  // namespace

DESPINA_VECTORISED void move(const Movement& movement, ConstElements source, Elements result) {
  const std::vector<size_t>& strides = movement.strides;
  const size_t unit = strides.empty() ? 0 : strides.front();
  const size_t inner_bits = run_bits(strides, unit);
  const size_t length = size_t{1} << inner_bits;
  const size_t runs = result.size() >> inner_bits;

  // Counting up sets one bit and clears all below it, which gives the step from run to run.
  std::array<size_t, ir::Type::kMaxIndexBits + 1> steps{};
  size_t below = 0;
  for (size_t bit = inner_bits; bit < strides.size(); ++bit) {
    steps[bit - inner_bits] = strides[bit] - below;
    below += strides[bit];
  }

  size_t from = movement.first;
  for (size_t run = 0; run < runs; ++run) {
    const uint64_t* in = source.data() + from;
    uint64_t* out = result.data() + run * length;
    if (unit == 0) {
      std::fill_n(out, length, *in);
    } else if (unit == 1) {
      std::copy_n(in, length, out);
    } else {
      for (size_t i = 0; i < length; ++i) out[i] = in[i * unit];
    }
    from += steps[std::countr_one(run)];
  }
}

Strided row_major(const ir::Type& type) {
  Strided places;
  for (int axis = 0; axis < type.rank(); ++axis) places.strides.push_back(type.stride(axis));
  return places;
}

void copy_box(const Box& box, ConstElements source, Elements result) {
  if (!box.keeps_rest) std::ranges::fill(result, 0);
  copy_along(box, 0, source.data() + box.from.first, result.data() + box.to.first);
}

void interleave(int bit, ConstElements low, ConstElements high, Elements result) {
  const size_t length = size_t{1} << bit;
  for (size_t index = 0; index < low.size(); ++index) {
    const size_t place = index + (index & ~(length - 1));
    result[place] = low[index];
    result[place + length] = high[index];
  }
}

void gather(const Operand& source, const Operand& indices, int axis, Elements result) {
  const auto inner = static_cast<size_t>(source.type.stride(axis));
  const auto length = static_cast<size_t>(source.type.dim(axis));
  const size_t slab = inner * static_cast<size_t>(indices.type.dim(axis));
  for (size_t element = 0; element < result.size(); ++element) {
    const size_t place = indices.elements[element] % length;
    result[element] = source.elements[(element / slab * length + place) * inner + element % inner];
  }
}

void extract(const Operand& source, int axis, uint64_t place, Elements result) {
  const auto inner = static_cast<size_t>(source.type.stride(axis));
  const auto length = static_cast<size_t>(source.type.dim(axis));
  place = std::min<uint64_t>(place, length - 1);
  for (size_t outer = 0; outer < result.size() / inner; ++outer)
    std::copy_n(&source.elements[(outer * length + place) * inner], inner, &result[outer * inner]);
}

void histogram(ConstElements values, ConstElements mask, Elements bins) {
  std::ranges::fill(bins, 0);
  for (size_t index = 0; index < values.size(); ++index) {
    if (mask[index] != 0 && values[index] < bins.size()) ++bins[values[index]];
  }
}

void dot(const Operand& a, const Operand& b, const Operand& c, Elements result) {
  const Scalar scalar = c.type.scalar();
  if (ir::is_integer(scalar)) {
    std::ranges::transform(batched<uint64_t>(a, b, c, multiply<uint64_t>), result.begin(),
                           [=](uint64_t sum) { return ir::truncated(sum, scalar); });
  } else if (scalar == Scalar::F64) {
    std::ranges::transform(batched<double>(a, b, c, multiply<double>), result.begin(),
                           [](double sum) { return ir::Double::encode(sum); });
  } else {
    std::ranges::transform(batched<float>(a, b, c, multiply_singles), result.begin(),
                           [](float sum) { return ir::Single::encode(sum); });
    if (scalar == Scalar::F32) return;
    ir::evaluate_each({ir::Opcode::FConvert, scalar, Scalar::F32}, result.data(), nullptr, nullptr,
                      result.data(), result.size());
  }
}

}  // namespace despina::check::interpreter
