// Arithmetic on floats. What hardware approximates is computed exactly, and a product is never
// fused with a sum unless the text says so.

#include <algorithm>
#include <cfenv>
#include <cmath>

#include "comparison.h"

namespace executor {
namespace {

/// How the operands and the result are treated.
struct Mode {
  explicit Mode(Mnemonic& mnemonic)
      : rounding(mnemonic.take_rounding().value_or(Rounding::Nearest)),
        flushes(mnemonic.take("ftz")),
        saturates(mnemonic.take("sat")),
        rectifies(mnemonic.take("relu")),
        type(mnemonic.take_type()) {}

  double read(uint64_t word) const {
    const double value = type.value_of(word);
    return flushes ? type.flushed(value) : value;
  }

  uint64_t write(double value) const {
    if (saturates) value = value > 0 ? std::min(value, 1.0) : 0;
    if (rectifies && value <= 0) value = 0;
    const uint64_t word = type.bits_of(value, rounding);
    return flushes ? type.bits_of(read(word)) : word;
  }

  double sum(double a, double b) const {
    if (type.format == kF64) return a + b;
    const double result = sum_rounded_to_odd(a, b);
    return result == 0 && rounding == Rounding::Down ? -(-a - b) : result;
  }

  Rounding rounding;
  bool flushes;
  bool saturates;
  bool rectifies;
  Type type;
};

using Formula = double (*)(const Mode&, double, double, double);

/// The host does the rounding of an f64. The call through a pointer keeps it between the changes.
double with_host_rounding(const Mode& mode, Formula formula, double a, double b, double c) {
  const int direction = mode.rounding == Rounding::Zero   ? FE_TOWARDZERO
                        : mode.rounding == Rounding::Down ? FE_DOWNWARD
                                                          : FE_UPWARD;
  const volatile Formula opaque = formula;
  std::fesetround(direction);
  const double result = opaque(mode, a, b, c);
  std::fesetround(FE_TONEAREST);
  return result;
}

Behaviour by_formula(Mnemonic& mnemonic, size_t count, Formula formula) {
  const Mode mode(mnemonic);
  const bool host_rounds = mode.type.format == kF64 && mode.rounding != Rounding::Nearest;
  return lanewise(count, [=](Sources x) {
    uint64_t result = 0;
    for (int shift = 0; shift < mode.type.count * mode.type.bits; shift += mode.type.bits) {
      const double a = mode.read(x.a >> shift);
      const double b = count > 1 ? mode.read(x.b >> shift) : 0;
      const double c = count > 2 ? mode.read(x.c >> shift) : 0;
      const double value =
          host_rounds ? with_host_rounding(mode, formula, a, b, c) : formula(mode, a, b, c);
      result |= mode.write(value) << shift;
    }
    return result;
  });
}

/// `min` or `max`, of two operands or three.
Behaviour extremum(Mnemonic& mnemonic) {
  const bool is_max = mnemonic.name() == "max";
  const bool keeps_nan = mnemonic.take("NaN");
  const bool joins_signs = mnemonic.take("xorsign");
  const bool is_of_magnitudes = mnemonic.take("abs");
  const Mode mode(mnemonic);
  const auto choose = [=](double a, double b) {
    const bool signs_differ = std::signbit(a) != std::signbit(b);
    if (is_of_magnitudes) a = std::abs(a);
    if (is_of_magnitudes) b = std::abs(b);
    const bool is_less = a < b || (a == b && std::signbit(a));
    double chosen = is_less == is_max ? b : a;
    if (std::isnan(a) || std::isnan(b)) chosen = keeps_nan ? NAN : std::isnan(a) ? b : a;
    return joins_signs && signs_differ ? -chosen : chosen;
  };
  const auto of = [=](size_t count) {
    return lanewise(count, [=](Sources x) {
      uint64_t result = 0;
      for (int shift = 0; shift < mode.type.count * mode.type.bits; shift += mode.type.bits) {
        double value = choose(mode.read(x.a >> shift), mode.read(x.b >> shift));
        if (count == 3) value = choose(value, mode.read(x.c >> shift));
        result |= mode.write(value) << shift;
      }
      return result;
    });
  };
  return {[two = of(2), three = of(3)](Step& step) {
    (step.operands.size() == 4 ? three : two).run(step);
  }};
}

Behaviour classification(Mnemonic& mnemonic) {
  const std::string_view test =
      mnemonic.take_any({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Type type = mnemonic.take_type();
  return lanewise(1, [=](Sources x) {
    const double value = type.value_of(x.a);
    const bool is_subnormal = std::isfinite(value) && type.flushed(value) != value;
    if (test == "finite") return std::isfinite(value);
    if (test == "infinite") return std::isinf(value);
    if (test == "normal") return std::isfinite(value) && !is_subnormal;
    return test == "subnormal" ? is_subnormal : std::isnan(value) == (test == "notanumber");
  });
}

struct Operation {
  std::string_view name;
  size_t count;
  Formula formula;
};

double fused(const Mode& mode, double a, double b, double c) {
  // A product of narrower numbers is exact.
  return mode.type.format == kF64 ? std::fma(a, b, c) : mode.sum(a * b, c);
}

template <double (*kFunction)(double)>
double unary(const Mode& /*mode*/, double a, double /*b*/, double /*c*/) {
  return kFunction(a);
}

constexpr Operation kOperations[] = {
    {"add", 2, [](const Mode& mode, double a, double b, double) { return mode.sum(a, b); }},
    {"sub", 2, [](const Mode& mode, double a, double b, double) { return mode.sum(a, -b); }},
    {"mul", 2, [](const Mode&, double a, double b, double) { return a * b; }},
    {"div", 2, [](const Mode&, double a, double b, double) { return a / b; }},
    {"neg", 1, [](const Mode&, double a, double, double) { return -a; }},
    {"rcp", 1, [](const Mode&, double a, double, double) { return 1 / a; }},
    {"rsqrt", 1, [](const Mode&, double a, double, double) { return 1 / std::sqrt(a); }},
    {"fma", 3, fused},
    {"mad", 3, fused},
    {"abs", 1, unary<::fabs>},
    {"sqrt", 1, unary<::sqrt>},
    {"ex2", 1, unary<::exp2>},
    {"lg2", 1, unary<::log2>},
    {"sin", 1, unary<::sin>},
    {"cos", 1, unary<::cos>},
    {"tanh", 1, unary<::tanh>},
};

}  // namespace

Decoded decode_float(Mnemonic& mnemonic) {
  if (!mnemonic.is_on_floats()) return std::nullopt;
  const std::string_view name = mnemonic.name();
  if (name == "min" || name == "max") return extremum(mnemonic);
  if (name == "testp") return classification(mnemonic);
  if (name == "copysign") {
    const uint64_t sign = mnemonic.take_type().format.sign();
    return lanewise(2, [=](Sources x) { return (x.a & sign) | (x.b & ~sign); });
  }
  if (name == "setp" || name == "set") {
    const bool flushes = mnemonic.take("ftz");
    return comparison(mnemonic, [=](const Type& type, uint64_t a, uint64_t b) {
      const double left = type.value_of(a);
      const double right = type.value_of(b);
      return flushes ? type.flushed(left) <=> type.flushed(right) : left <=> right;
    });
  }
  const auto* const found = std::ranges::find(kOperations, name, &Operation::name);
  if (found == std::end(kOperations)) mnemonic.refuse();
  mnemonic.take_any({"approx", "full"});
  return by_formula(mnemonic, found->count, found->formula);
}

}  // namespace executor
