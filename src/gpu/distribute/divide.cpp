#include "gpu/distribute/divide.h"

#include <bit>

namespace despina::gpu {

using namespace ir;

namespace {

using Wide = unsigned __int128;

constexpr analysis::Range kNarrowIndices{0, INT32_MAX};

class Divider {
 public:
  Divider(Folder& out, Opcode code)
      : out_(out),
        is_signed_(code == Opcode::DivS || code == Opcode::RemS),
        wants_remainder_(code == Opcode::RemS || code == Opcode::RemU) {}

  Value divide(Bounded x, Bounded d) {
    const Scalar scalar = out_.scalar(x.value);
    if (x.range.is_non_negative() && x.range.high < d.range.low) {
      return wants_remainder_ ? x.value : out_.constant(scalar, 0);
    }
    if (scalar == Scalar::I64 && x.range.lies_in(kNarrowIndices)) return in_32_bits(x, d);
    is_signed_ &= !x.range.is_non_negative() || !d.range.is_non_negative();
    if (!d.range.is_single() || d.range.low <= 1) {
      const bool is_steady =
          out_.invariant_depth({&d.value, 1}) < out_.invariant_depth({&x.value, 1});
      return is_steady && scalar == Scalar::I32 ? by_reciprocal(x, d)
                                                : by_hardware(x.value, d.value);
    }
    if (bit_width(scalar) >= 32) return by_constant(x, d.range.low);
    x.value = out_.cast(is_signed_ ? Opcode::SExt : Opcode::ZExt, x.value, Scalar::I32);
    if (!is_signed_) x.range = kNarrowIndices;
    return out_.resize(by_constant(x, d.range.low), scalar);
  }

 private:
  int width_of(Value value) const { return bit_width(out_.scalar(value)); }

  Value by_hardware(Value x, Value d) {
    if (wants_remainder_) return out_.binary(is_signed_ ? Opcode::RemS : Opcode::RemU, x, d);
    return out_.binary(is_signed_ ? Opcode::DivS : Opcode::DivU, x, d);
  }

  /// For a divisor that a loop does not change, whose reciprocal ptxas may find anew each time.
  /// This one is short by at most 1 in 2^32, so the quotient is short by at most 1.
  Value by_reciprocal(Bounded x, Bounded d) {
    const auto has_sign = [&](Bounded n) { return is_signed_ && !n.range.is_non_negative(); };
    const auto size_of = [&](Bounded n) {
      return has_sign(n) ? out_.make(Opcode::Abs, Scalar::I32, {n.value}) : n.value;
    };
    const Value dividend = size_of(x);
    const Value divisor = size_of(d);
    const Value reciprocal = out_.binary(Opcode::DivU, out_.i32(-1), divisor);
    const Value guess = out_.binary(Opcode::MulHiU, dividend, reciprocal);
    const Value rest = out_.binary(Opcode::Sub, dividend, out_.binary(Opcode::Mul, guess, divisor));
    const Value is_short = out_.compare(Predicate::GeU, rest, divisor);
    if (wants_remainder_) {
      const Value size = out_.select(is_short, out_.binary(Opcode::Sub, rest, divisor), rest);
      return has_sign(x) ? with_sign_of(x.value, size) : size;
    }
    const Value size = out_.select(is_short, out_.binary(Opcode::Add, guess, 1), guess);
    if (!has_sign(x) && !has_sign(d)) return size;
    return with_sign_of(out_.binary(Opcode::Xor, x.value, d.value), size);
  }

  /// All divisors beyond the dividend's range give one result, so the least may stand for them.
  Value in_32_bits(Bounded x, Bounded d) {
    const bool may_be_negative = is_signed_ && !d.range.is_non_negative();
    const Value size = may_be_negative ? out_.make(Opcode::Abs, Scalar::I64, {d.value}) : d.value;
    const bool fits = d.range.lies_in(kNarrowIndices);
    const Value limited = fits ? size : out_.binary(Opcode::MinU, size, kNarrowIndices.high + 1);
    is_signed_ = false;
    const Value narrow =
        divide({out_.resize(x.value, Scalar::I32), x.range},
               {out_.resize(limited, Scalar::I32), fits ? d.range : analysis::Range::of_bits(32)});
    const Value wide = out_.cast(Opcode::ZExt, narrow, Scalar::I64);
    return may_be_negative && !wants_remainder_ ? with_sign_of(d.value, wide) : wide;
  }

  Value sign_of(Value x) { return out_.binary(Opcode::ShrS, x, width_of(x) - 1); }

  Value with_sign_of(Value x, Value size) {
    return out_.binary(Opcode::Sub, out_.binary(Opcode::Xor, size, sign_of(x)), sign_of(x));
  }

  Value by_constant(Bounded x, int64_t d) {
    const bool is_power = std::has_single_bit(static_cast<uint64_t>(d));
    if (wants_remainder_ && is_power && !is_signed_)
      return out_.binary(Opcode::And, x.value, d - 1);
    const Value quotient = is_power ? by_shifting(x.value, d) : by_multiplying(x, d);
    if (!wants_remainder_) return quotient;
    return out_.binary(Opcode::Sub, x.value, out_.binary(Opcode::Mul, quotient, d));
  }

  Value by_shifting(Value x, int64_t d) {
    const int shift = std::countr_zero(static_cast<uint64_t>(d));
    if (!is_signed_) return out_.binary(Opcode::ShrU, x, shift);
    const Value toward_zero = out_.binary(Opcode::And, sign_of(x), d - 1);
    return out_.binary(Opcode::ShrS, out_.binary(Opcode::Add, x, toward_zero), shift);
  }

  /// Granlund and Montgomery: for x up to 2^n and d up to 2^l, x / d is x times 2^(n + l) / d,
  /// rounded up, over 2^(n + l). That factor has n + 1 bits.
  Value by_multiplying(Bounded x, int64_t d) {
    const int width = width_of(x.value);
    const auto l = static_cast<int>(std::bit_width(static_cast<uint64_t>(d)));
    const auto high_half = [&](Value value, int n) {
      const Wide factor = (Wide{1} << (n + l)) / static_cast<Wide>(d) + 1;
      return out_.binary(Opcode::MulHiU, value, static_cast<int64_t>(factor));
    };
    if (is_signed_ || x.range.is_non_negative()) {
      const Value size =
          is_signed_ ? out_.make(Opcode::Abs, out_.type(x.value), {x.value}) : x.value;
      const Value quotient = out_.binary(Opcode::ShrU, high_half(size, width - 1), l - 1);
      return is_signed_ ? with_sign_of(x.value, quotient) : quotient;
    }
    // The factor's top bit does not fit, so x is added for it, by halves lest the sum overflow.
    const Value part = high_half(x.value, width);
    const Value half_gap = out_.binary(Opcode::ShrU, out_.binary(Opcode::Sub, x.value, part), 1);
    return out_.binary(Opcode::ShrU, out_.binary(Opcode::Add, half_gap, part), l - 1);
  }

  Folder& out_;
  bool is_signed_;
  const bool wants_remainder_;
};

}  // namespace

bool is_division(Opcode code) {
  return code == Opcode::DivS || code == Opcode::DivU || code == Opcode::RemS ||
         code == Opcode::RemU;
}

Value divide(Folder& out, Opcode code, Bounded dividend, Bounded divisor) {
  return Divider(out, code).divide(dividend, divisor);
}

}  // namespace despina::gpu
