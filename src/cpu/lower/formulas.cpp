#include "cpu/lower/formulas.h"

#include <limits>
#include <map>
#include <numbers>
#include <string_view>

#include "despina/ir/math.h"
#include "ir/evaluate.h"

namespace despina::cpu {
namespace {

using ir::Builder;
using ir::Opcode;
using ir::Predicate;
using ir::Scalar;
using ir::Value;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// A value that adds operations to its builder as it is computed with.
struct Real {
  Builder* builder;
  Value value;

  ir::Type type() const { return builder->type(value); }
  Real of(Value other) const { return {builder, other}; }
  Real like(double number) const {
    return of(builder->constant(type(), static_cast<int64_t>(float_bits(number, type().scalar()))));
  }
  Real word(int64_t bits) const { return of(builder->constant(type(), bits)); }
  Real apply(Opcode code) const { return of(builder->unary(code, value)); }
  Real apply(Opcode code, Real other) const {
    return of(builder->binary(code, value, other.value));
  }
  Real as(Opcode code, Scalar scalar) const {
    const ir::Attributes rounding(code == Opcode::FConvert ? 1 : 0, 0);
    return of(builder->make(code, type().with(scalar), {value}, rounding));
  }
  Real is(Predicate test, Real other) const {
    return of(builder->compare(test, value, other.value));
  }
  Real is(Predicate test, double number) const { return is(test, like(number)); }
  Real choose(Real if_true, Real if_false) const {
    return of(builder->select(value, if_true.value, if_false.value));
  }
  Real fma(Real factor, Real addend) const {
    return of(builder->make(Opcode::Fma, type(), {value, factor.value, addend.value}));
  }
  /// Lets a NaN through.
  Real clamped(double limit) const {
    return apply(Opcode::FMinNan, like(limit)).apply(Opcode::FMaxNan, like(-limit));
  }

  Real operator+(Real other) const { return apply(Opcode::FAdd, other); }
  Real operator-(Real other) const { return apply(Opcode::FSub, other); }
  Real operator*(Real other) const { return apply(Opcode::FMul, other); }
  Real operator/(Real other) const { return apply(Opcode::FDivExact, other); }
  Real operator&(Real other) const { return apply(Opcode::And, other); }
  Real operator|(Real other) const { return apply(Opcode::Or, other); }
};

/// 2^n for a whole n whose power is a normal number.
Real power_of_two(Real n) {
  const bool is_double = n.type().scalar() == Scalar::F64;
  const Real shifted = n + n.like(is_double ? 0x1.8p52 + 1023 : 0x1.8p23 + 127);
  const Real bits = shifted.as(Opcode::Bitcast, is_double ? Scalar::I64 : Scalar::I32);
  return bits.apply(Opcode::Shl, bits.word(is_double ? 52 : 23))
      .as(Opcode::Bitcast, n.type().scalar());
}

/// (e^x - 1) / x from the first terms of its series.
Real exponential_series(Real x, int terms) {
  double coefficient = 1;
  for (int n = 2; n <= terms; ++n) coefficient /= n;
  Real sum = x.like(coefficient);
  for (int n = terms; n > 1; --n) sum = sum.fma(x, x.like(coefficient *= n));
  return sum;
}

/// base^x, where log2(base) is given. Unlike the language's own exponentials, it keeps its accuracy
/// for large arguments and reaches the subnormal numbers.
Real exponential(Real x, double log2_of_base) {
  const double high = static_cast<float>(log2_of_base);
  x = x.clamped(160 / log2_of_base);
  // Half of the exponent goes into each factor, so that neither leaves the normal range.
  const Real half = (x * x.like(high / 2)).apply(Opcode::Floor);
  const Real rough = x.fma(x.like(high), half * x.like(-2));
  const Real rest = x.fma(x.like(log2_of_base - high), rough);
  const Real scale = power_of_two(half);
  return rest.apply(Opcode::Exp2) * scale * scale;
}

Real exp_minus_one(Real x) {
  const Real near_zero = x * exponential_series(x, 11);
  const Real far = exponential(x, std::numbers::log2e) - x.like(1);
  return x.apply(Opcode::FAbs).is(Predicate::Lt, 1).choose(near_zero, far);
}

Real log_one_plus(Real x) {
  const Real sum = x + x.like(1);
  const Real logarithm = x.of(ir::math::log(*x.builder, sum.value));
  const Real lost = x - (sum - x.like(1));
  const Real finite = logarithm.apply(Opcode::FAbs).is(Predicate::Lt, kInfinity);
  return sum.is(Predicate::Eq, 1).choose(x, finite.choose(logarithm + lost / sum, logarithm));
}

/// Of a double that holds a float's magnitude, to about 40 bits.
Real wide_log2(Real x) {
  const Real bits = x.as(Opcode::Bitcast, Scalar::I64);
  const Real root_of_half = x.like(1 / std::numbers::sqrt2).as(Opcode::Bitcast, Scalar::I64);
  const Real biased = bits.apply(Opcode::Sub, root_of_half).apply(Opcode::ShrU, bits.word(32));
  const Real high = biased.as(Opcode::Trunc, Scalar::I32);
  const Real exponent = high.apply(Opcode::ShrS, high.word(20)).as(Opcode::SToF, Scalar::F64);
  const Real mantissa = x * power_of_two(exponent.apply(Opcode::FNeg));

  // log(m) = 2 atanh((m - 1) / (m + 1))
  const Real ratio = (mantissa - x.like(1)) / (mantissa + x.like(1));
  const Real square = ratio * ratio;
  Real series = x.like(1.0 / 15);
  for (int odd = 13; odd > 0; odd -= 2) series = series.fma(square, x.like(1.0 / odd));
  const Real ordinary = (ratio * series).fma(x.like(2 * std::numbers::log2e), exponent);
  const Real unless_zero = x.is(Predicate::Lt, kInfinity).choose(ordinary, x);
  return x.is(Predicate::Eq, 0).choose(x.like(-kInfinity), unless_zero);
}

/// Computed in f64, so that a result that a float holds comes out exactly.
Real power(Real x, Real y) {
  const Real size = x.apply(Opcode::FAbs);
  const Real logarithm = wide_log2(size.as(Opcode::FConvert, Scalar::F64));
  const Real exponent = (logarithm * y.as(Opcode::FConvert, Scalar::F64)).clamped(200);
  const Real whole = exponent.apply(Opcode::Rint);
  const Real rest = (exponent - whole) * exponent.like(std::numbers::ln2);
  const Real wide = exponential_series(rest, 9).fma(rest, rest.like(1)) * power_of_two(whole);
  const Real is_one = y.is(Predicate::Eq, 0) | x.is(Predicate::Eq, 1) |
                      (size.is(Predicate::Eq, 1) & y.is(Predicate::Eq, y));
  const Real magnitude = is_one.choose(x.like(1), wide.as(Opcode::FConvert, Scalar::F32));

  const Real floor = y.apply(Opcode::Floor);
  const Real half = y * y.like(0.5);
  const Real is_odd =
      floor.is(Predicate::Eq, y) & half.apply(Opcode::Floor).is(Predicate::Ne, half);
  const Real bits = x.as(Opcode::Bitcast, Scalar::I32);
  const Real negates = is_odd & bits.is(Predicate::Lt, bits.word(0));
  const Real has_no_root =
      x.is(Predicate::Lt, 0) & x.is(Predicate::Gt, -kInfinity) & floor.is(Predicate::Ne, y);
  return has_no_root.choose(x.like(std::numeric_limits<double>::quiet_NaN()),
                            negates.choose(magnitude.apply(Opcode::FNeg), magnitude));
}

template <Value (*kFunction)(Builder&, Value)>
Real of_the_language(Real x) {
  return x.of(kFunction(*x.builder, x.value));
}

template <Predicate kTest>
Real against_infinity(Real x) {
  return x.apply(Opcode::FAbs).is(kTest, kInfinity);
}

Real is_nan(Real x) {
  return x.is(Predicate::Ne, x);
}

const std::map<std::string_view, Real (*)(Real)>& formulas() {
  static const std::map<std::string_view, Real (*)(Real)> table = {
      {"expf", [](Real x) { return exponential(x, std::numbers::log2e); }},
      {"exp2f", [](Real x) { return exponential(x, 1); }},
      {"expm1f", exp_minus_one},
      {"log1pf", log_one_plus},
      {"fast_expf", of_the_language<ir::math::exp>},
      {"logf", of_the_language<ir::math::log>},
      {"fast_logf", of_the_language<ir::math::log>},
      {"log2f", of_the_language<ir::math::log2>},
      {"fast_log2f", of_the_language<ir::math::log2>},
      {"sinf", of_the_language<ir::math::sin>},
      {"fast_sinf", of_the_language<ir::math::sin>},
      {"cosf", of_the_language<ir::math::cos>},
      {"fast_cosf", of_the_language<ir::math::cos>},
      {"tanhf", of_the_language<ir::math::tanh>},
      {"fast_tanhf", of_the_language<ir::math::tanh>},
      {"erff", of_the_language<ir::math::erf>},
      {"rsqrtf", of_the_language<ir::math::rsqrt>},
      {"rsqrt", of_the_language<ir::math::rsqrt>},
      {"isnanf", is_nan},
      {"isnand", is_nan},
      {"isinff", against_infinity<Predicate::Eq>},
      {"isinfd", against_infinity<Predicate::Eq>},
      {"finitef", against_infinity<Predicate::Lt>},
      {"isfinited", against_infinity<Predicate::Lt>},
  };
  return table;
}

const std::map<std::string_view, Opcode>& operations() {
  static const std::map<std::string_view, Opcode> table = {
      {"floorf", Opcode::Floor},       {"floor", Opcode::Floor},
      {"ceilf", Opcode::Ceil},         {"ceil", Opcode::Ceil},
      {"truncf", Opcode::FTrunc},      {"trunc", Opcode::FTrunc},
      {"rintf", Opcode::Rint},         {"rint", Opcode::Rint},
      {"nearbyintf", Opcode::Rint},    {"nearbyint", Opcode::Rint},
      {"sqrtf", Opcode::SqrtExact},    {"sqrt", Opcode::SqrtExact},
      {"fsqrt_rn", Opcode::SqrtExact}, {"dsqrt_rn", Opcode::SqrtExact},
      {"fdiv_rn", Opcode::FDivExact},  {"ddiv_rn", Opcode::FDivExact},
      {"fabsf", Opcode::FAbs},         {"fabs", Opcode::FAbs},
      {"fmaf", Opcode::Fma},           {"fma", Opcode::Fma},
      {"fast_fdividef", Opcode::FDiv},
  };
  return table;
}

}  // namespace

Value spell_out(Builder& builder, const ir::Op& call) {
  const ir::Type type = builder.type(call.result());
  if (const auto found = operations().find(call.text); found != operations().end()) {
    return builder.make(found->second, type, call.operands);
  }
  const Real x{&builder, call.operands[0]};
  if (call.text == "powf") return power(x, x.of(call.operands[1])).value;
  const auto found = formulas().find(call.text);
  if (found == formulas().end()) return {};
  const Real result = found->second(x);
  return (result.type() == type ? result : result.as(Opcode::ZExt, type.scalar())).value;
}

}  // namespace despina::cpu
