#pragma once

#include <span>

#include "despina/ir/function.h"

namespace despina::ir {

/// The parts of a WaveMma whose types are right.
struct WaveProduct {
  struct Factor {
    /// With a scale, I8 means pairs of e2m1.
    Scalar element;
    int bits;  ///< Of an element.
    std::span<const Value> words;
    Value scale;  ///< An e8m0 for 32 elements, or empty.
  };

  WaveProduct(const Function& function, const Op& op)
      : run(op.attribute<int>(2)), size(op.results.size() == 16 ? 32 : 16) {
    std::span<const Value> rest = op.operands;
    const bool has_scales = function.scalar(rest.back()) == Scalar::I8;
    const auto take = [&](size_t side) {
      const auto element = op.attribute<Scalar>(side);
      const int bits = factor_bits(element, has_scales);
      const auto words = rest.first(run * bits / 32);
      rest = rest.subspan(words.size());
      return Factor{element, bits, words, has_scales ? (op.operands.end() - 2)[side] : Value{}};
    };
    a = take(0);
    b = take(1);
    sums = rest.first(op.results.size());
  }

  static int factor_bits(Scalar element, bool has_scales) {
    return has_scales && element == Scalar::I8 ? 4 : bit_width(element);
  }

  int run;   ///< How many elements of each factor a lane holds.
  int size;  ///< Rows and columns.
  Factor a{};
  Factor b{};
  std::span<const Value> sums;
};

}  // namespace despina::ir
