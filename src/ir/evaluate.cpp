#include "ir/evaluate.h"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>
#include <cmath>

#include "despina/ir/builder.h"
#include "ir/float_formats.h"
#include "ir/library.h"
#include "ir/vectorised.h"

namespace despina::ir {
namespace {

using Bits = uint64_t;

/// The elements that one operation is applied to. The result may be one of the operands.
struct Lanes {
  const Bits* a;
  const Bits* b;
  const Bits* c;
  Bits* result;
  size_t count;

  /// Sets each result to `rule` of as many operands as it takes.
  template <typename Rule>
  bool map(Rule rule) const {
    const auto [first, second, third, out, n] = *this;
    for (size_t i = 0; i < n; ++i) {
      if constexpr (std::is_invocable_v<Rule, Bits>) {
        out[i] = rule(first[i]);
      } else if constexpr (std::is_invocable_v<Rule, Bits, Bits>) {
        out[i] = rule(first[i], second[i]);
      } else {
        out[i] = rule(first[i], second[i], third[i]);
      }
    }
    return true;
  }
};

/// How one integer type sits in 64 bits.
struct Width {
  explicit Width(Scalar scalar)
      : bits(bit_width(scalar)), mask(truncated(~Bits{0}, scalar)), sign(mask ^ (mask >> 1)) {}

  int64_t signed_value(Bits x) const { return static_cast<int64_t>((x ^ sign) - sign); }
  Bits wrap(int64_t value) const { return static_cast<Bits>(value) & mask; }

  Bits bits;
  Bits mask;
  Bits sign;
};

// ---- Integers ----

Bits high_product(Bits a, Bits b, Width width) {
  __extension__ using Wide = unsigned __int128;
  return static_cast<Bits>(static_cast<Wide>(a) * b >> width.bits);
}

/// A divisor of -1 is set apart because the host traps when the quotient overflows.
Bits signed_quotient(Bits a, Bits b, Width width) {
  if (b == 0) return width.mask;
  if (b == width.mask) return (0 - a) & width.mask;
  return width.wrap(width.signed_value(a) / width.signed_value(b));
}

Bits signed_remainder(Bits a, Bits b, Width width) {
  if (b == 0) return a;
  if (b == width.mask) return 0;
  return width.wrap(width.signed_value(a) % width.signed_value(b));
}

DESPINA_VECTORISED bool apply_integer(const ScalarOp& op, const Lanes& lanes) {
  const Width w(op.result);
  const Width from(op.operand);
  const auto less = [=](Bits a, Bits b) { return w.signed_value(a) < w.signed_value(b); };
  const auto attribute = static_cast<Bits>(op.attribute);
  switch (op.code) {
    case Opcode::Constant: std::fill_n(lanes.result, lanes.count, attribute); return true;
    case Opcode::Add: return lanes.map([=](Bits a, Bits b) { return (a + b) & w.mask; });
    case Opcode::Sub: return lanes.map([=](Bits a, Bits b) { return (a - b) & w.mask; });
    case Opcode::Mul: return lanes.map([=](Bits a, Bits b) { return (a * b) & w.mask; });
    case Opcode::MulHiU: return lanes.map([=](Bits a, Bits b) { return high_product(a, b, w); });
    case Opcode::DivS: return lanes.map([=](Bits a, Bits b) { return signed_quotient(a, b, w); });
    case Opcode::RemS: return lanes.map([=](Bits a, Bits b) { return signed_remainder(a, b, w); });
    case Opcode::DivU: return lanes.map([=](Bits a, Bits b) { return b == 0 ? w.mask : a / b; });
    case Opcode::RemU: return lanes.map([](Bits a, Bits b) { return b == 0 ? a : a % b; });
    case Opcode::And: return lanes.map([](Bits a, Bits b) { return a & b; });
    case Opcode::Or: return lanes.map([](Bits a, Bits b) { return a | b; });
    case Opcode::Xor: return lanes.map([](Bits a, Bits b) { return a ^ b; });
    case Opcode::Shl:
      return lanes.map([=](Bits a, Bits b) { return b < w.bits ? (a << b) & w.mask : 0; });
    case Opcode::ShrU: return lanes.map([=](Bits a, Bits b) { return b < w.bits ? a >> b : 0; });
    case Opcode::ShrS:
      return lanes.map(
          [=](Bits a, Bits b) { return w.wrap(w.signed_value(a) >> std::min<Bits>(b, 63)); });
    case Opcode::MinS: return lanes.map([=](Bits a, Bits b) { return less(a, b) ? a : b; });
    case Opcode::MaxS: return lanes.map([=](Bits a, Bits b) { return less(a, b) ? b : a; });
    case Opcode::MinU: return lanes.map([](Bits a, Bits b) { return std::min(a, b); });
    case Opcode::MaxU: return lanes.map([](Bits a, Bits b) { return std::max(a, b); });
    case Opcode::Abs: return lanes.map([=](Bits a) { return less(a, 0) ? (0 - a) & w.mask : a; });
    case Opcode::FAbs: return lanes.map([=](Bits a) { return a & ~w.sign; });
    case Opcode::FNeg: return lanes.map([=](Bits a) { return a ^ w.sign; });
    case Opcode::Select: return lanes.map([](Bits a, Bits b, Bits c) { return a != 0 ? b : c; });
    case Opcode::SExt: return lanes.map([=](Bits a) { return w.wrap(from.signed_value(a)); });
    case Opcode::ZExt:
    case Opcode::Trunc:
    case Opcode::Bitcast: return lanes.map([=](Bits a) { return a & w.mask; });
    case Opcode::AddPtr:
      return lanes.map([=](Bits a, Bits b) { return a + from.signed_value(b) * attribute; });
    case Opcode::BufferPtr:
      return lanes.map([=](Bits a, Bits b) { return a + static_cast<uint32_t>(b * attribute); });
    case Opcode::InBuffer:
      return lanes.map([=](Bits a) {
        return static_cast<Bits>(static_cast<uint32_t>(a * attribute) <= kBufferBytes - attribute);
      });
    default: return false;
  }
}

/// `value` turns a bit pattern into something that the host's operators order rightly.
template <typename Decode>
bool compare(Predicate predicate, const Lanes& lanes, Decode value) {
  const Lanes swapped{lanes.b, lanes.a, nullptr, lanes.result, lanes.count};
  const auto less = [=](Bits a, Bits b) { return Bits{value(a) < value(b)}; };
  const auto at_most = [=](Bits a, Bits b) { return Bits{value(a) <= value(b)}; };
  switch (predicate) {
    case Predicate::Eq: return lanes.map([=](Bits a, Bits b) { return value(a) == value(b); });
    case Predicate::Ne: return lanes.map([=](Bits a, Bits b) { return value(a) != value(b); });
    case Predicate::Lt:
    case Predicate::LtU: return lanes.map(less);
    case Predicate::Le:
    case Predicate::LeU: return lanes.map(at_most);
    case Predicate::Gt:
    case Predicate::GtU: return swapped.map(less);
    case Predicate::Ge:
    case Predicate::GeU: return swapped.map(at_most);
  }
  return false;
}

DESPINA_VECTORISED bool compare_integers(const ScalarOp& op, const Lanes& lanes) {
  const auto predicate = static_cast<Predicate>(op.attribute);
  // Flipping the sign bit turns the signed order into the unsigned one.
  const Bits flip = predicate >= Predicate::LtU ? 0 : Width(op.operand).sign;
  return compare(predicate, lanes, [=](Bits x) { return x ^ flip; });
}

// ---- Floats ----

/// A float of fewer bits than a double. Those of 8 bits overflow to their largest number.
struct NarrowFormat {
  int exponent_bits;
  int fraction_bits;
  Bits largest;
  Bits overflow;
  int extra_bias = 0;
};

NarrowFormat narrow_format(Scalar scalar) {
  switch (scalar) {
    case Scalar::F8E4: return {4, 3, 0x7E, 0x7E};
    case Scalar::F8E5: return {5, 2, 0x7B, 0x7B};
    case Scalar::F8E4B8: return {4, 3, 0x7F, 0x7F, 1};
    case Scalar::F8E5B16: return {5, 2, 0x7F, 0x7F, 1};
    case Scalar::F16: return {5, 10, 0x7BFF, 0x7C00};
    case Scalar::BF16: return {8, 7, 0x7F7F, 0x7F80};
    default: return {8, 23, 0x7F7FFFFF, 0x7F800000};
  }
}

Bits narrow(double value, const NarrowFormat& format, Rounding rounding) {
  const int magnitude_bits = format.exponent_bits + format.fraction_bits;
  if (std::isnan(value)) return (Bits{1} << magnitude_bits) - 1;
  const Bits bits = Double::encode(value);
  const Bits sign = bits >> 63 << magnitude_bits;
  if (std::isinf(value)) return sign | format.overflow;

  const int lowest_exponent = 2 - (1 << (format.exponent_bits - 1)) - format.extra_bias;
  const int above_lowest = static_cast<int>(bits >> 52 & 0x7FF) - 1023 - lowest_exponent;
  const int dropped = 52 - format.fraction_bits + std::max(-above_lowest, 0);
  if (dropped > 54) return sign;

  Bits significand = (bits & ((Bits{1} << 52) - 1)) | Bits{1} << 52;
  const bool nearest = rounding == Rounding::NearestEven;
  if (nearest) significand += (Bits{1} << (dropped - 1)) - 1 + (significand >> dropped & 1);
  // The leading one, and any carry out of the fraction, count towards the exponent.
  const auto exponent = static_cast<Bits>(std::max(above_lowest, 0));
  const Bits magnitude = (exponent << format.fraction_bits) + (significand >> dropped);
  if (magnitude <= format.largest) return sign | magnitude;
  return sign | (nearest ? format.overflow : format.largest);
}

/// The sum, with its last bit set if it is inexact: rounding that again is as good as rounding
/// once.
double sum_rounded_to_odd(double a, double b) {
  const double sum = a + b;
  const double b_part = sum - a;
  const double error = (a - (sum - b_part)) + (b - b_part);
  if (!std::isfinite(sum) || error == 0 || (Double::encode(sum) & 1) != 0) return sum;
  return std::nextafter(sum, error > 0 ? HUGE_VAL : -HUGE_VAL);
}

Bits narrow_fma(Bits a, Bits b, Bits c, Scalar scalar) {
  const double product = float_value(a, scalar) * float_value(b, scalar);
  return float_bits(sum_rounded_to_odd(product, float_value(c, scalar)), scalar);
}

/// Of two zeros, the negative one is the smaller.
template <typename Format, bool kSmaller, bool kKeepNan>
Bits extremum(Bits a, Bits b) {
  const auto x = Format::decode(a);
  const auto y = Format::decode(b);
  if (std::isnan(x)) return kKeepNan ? a : b;
  if (std::isnan(y)) return kKeepNan ? b : a;
  if (x == y) return kSmaller ? a | b : a & b;
  return (x < y) == kSmaller ? a : b;
}

/// The 16-bit types compute in f32, which is wide enough that rounding twice does no harm.
template <typename Format>
bool apply_float(const ScalarOp& op, const Lanes& lanes) {
  using Host = typename Format::Host;
  const auto in = [](Bits bits) { return Format::decode(bits); };
  const auto out = [](Host value) { return Format::encode(value); };
  switch (op.code) {
    case Opcode::FAdd: return lanes.map([=](Bits a, Bits b) { return out(in(a) + in(b)); });
    case Opcode::FSub: return lanes.map([=](Bits a, Bits b) { return out(in(a)-in(b)); });
    case Opcode::FMul: return lanes.map([=](Bits a, Bits b) { return out(in(a)*in(b)); });
    case Opcode::FMin: return lanes.map(extremum<Format, true, false>);
    case Opcode::FMax: return lanes.map(extremum<Format, false, false>);
    case Opcode::FMinNan: return lanes.map(extremum<Format, true, true>);
    case Opcode::FMaxNan: return lanes.map(extremum<Format, false, true>);
    case Opcode::FCmp: return compare(static_cast<Predicate>(op.attribute), lanes, in);
    default: return false;
  }
}

/// An f32 as the instructions that have no subnormals see it.
Bits flushed(Bits single) {
  constexpr Bits kExponent = 0x7F800000;
  constexpr Bits kSign = 0x80000000;
  return (single & kExponent) == 0 ? single & kSign : single;
}

template <typename Format>
bool apply_wide_float(const ScalarOp& op, const Lanes& lanes) {
  using Host = typename Format::Host;
  const auto in = [](Bits bits) { return Format::decode(bits); };
  const auto out = [](Host value) { return Format::encode(value); };
  switch (op.code) {
    case Opcode::Fma:
      return lanes.map([=](Bits a, Bits b, Bits c) { return out(std::fma(in(a), in(b), in(c))); });
    case Opcode::FDiv:
    case Opcode::FDivExact: return lanes.map([=](Bits a, Bits b) { return out(in(a) / in(b)); });
    case Opcode::Sqrt:
    case Opcode::SqrtExact: return lanes.map([=](Bits a) { return out(std::sqrt(in(a))); });
    case Opcode::Floor: return lanes.map([=](Bits a) { return out(std::floor(in(a))); });
    case Opcode::Ceil: return lanes.map([=](Bits a) { return out(std::ceil(in(a))); });
    case Opcode::FTrunc: return lanes.map([=](Bits a) { return out(std::trunc(in(a))); });
    case Opcode::Rint: return lanes.map([=](Bits a) { return out(std::nearbyint(in(a))); });
    default: return apply_float<Format>(op, lanes);
  }
}

DESPINA_VECTORISED bool apply_single(const ScalarOp& op, const Lanes& lanes) {
  const auto in = [](Bits bits) { return Single::decode(flushed(bits)); };
  const auto out = [](float value) { return flushed(Single::encode(value)); };
  switch (op.code) {
    case Opcode::Sqrt: return lanes.map([=](Bits a) { return out(std::sqrt(in(a))); });
    case Opcode::Rsqrt:
      return lanes.map([=](Bits a) { return out(static_cast<float>(1 / std::sqrt(1.0 * in(a)))); });
    case Opcode::Reciprocal: return lanes.map([=](Bits a) { return out(1 / in(a)); });
    case Opcode::Exp2: return lanes.map([=](Bits a) { return out(std::exp2(in(a))); });
    case Opcode::Exp2Gradual:
      return lanes.map([=](Bits a) { return Single::encode(std::exp2(in(a))); });
    default: return apply_wide_float<Single>(op, lanes);
  }
}

bool apply_any_float(const ScalarOp& op, const Lanes& lanes) {
  const Scalar scalar = op.operand;
  if (scalar == Scalar::F32) return apply_single(op, lanes);
  if (scalar == Scalar::F64) return apply_wide_float<Double>(op, lanes);
  if (op.code == Opcode::Fma) {
    return lanes.map([=](Bits a, Bits b, Bits c) { return narrow_fma(a, b, c, scalar); });
  }
  if (scalar == Scalar::F16) return apply_float<Half>(op, lanes);
  return scalar == Scalar::BF16 && apply_float<Brain>(op, lanes);
}

// ---- Conversions ----

/// The conversions that most kernels spend time in. Returns false for the rest.
DESPINA_VECTORISED bool convert_with_single(Scalar from, Scalar to, const Lanes& lanes) {
  if (to == Scalar::F32 && from == Scalar::F16) {
    return lanes.map([](Bits a) { return Single::encode(Half::decode(a)); });
  }
  if (to == Scalar::F32 && from == Scalar::BF16) return lanes.map([](Bits a) { return a << 16; });
  if (from == Scalar::F32 && to == Scalar::F16) {
    return lanes.map([](Bits a) { return Half::encode(Single::decode(a)); });
  }
  if (from == Scalar::F32 && to == Scalar::BF16) {
    return lanes.map([](Bits a) { return Brain::encode(Single::decode(a)); });
  }
  return false;
}

bool convert_floats(const ScalarOp& op, const Lanes& lanes) {
  const auto rounding = static_cast<Rounding>(op.attribute);
  if (rounding == Rounding::NearestEven && convert_with_single(op.operand, op.result, lanes)) {
    return true;
  }
  return lanes.map(
      [=](Bits a) { return float_bits(float_value(a, op.operand), op.result, rounding); });
}

Bits saturated_signed(double value, int width) {
  const Bits lowest = Bits{1} << (width - 1);
  const auto limit = static_cast<double>(lowest);
  if (std::isnan(value)) return 0;
  if (value >= limit) return lowest - 1;
  return static_cast<Bits>(static_cast<int64_t>(std::max(value, -limit)));
}

Bits saturated_unsigned(double value, int width) {
  if (!(value > 0)) return 0;
  const double limit = 2 * static_cast<double>(Bits{1} << (width - 1));
  return value >= limit ? ~Bits{0} : static_cast<Bits>(value);
}

bool convert_to_integers(const ScalarOp& op, const Lanes& lanes) {
  const int width = std::max(bit_width(op.result), 16);
  const auto saturated = op.code == Opcode::FToS ? saturated_signed : saturated_unsigned;
  return lanes.map(
      [=](Bits a) { return truncated(saturated(float_value(a, op.operand), width), op.result); });
}

Bits integer_to_float(Bits magnitude, bool negative, Scalar to) {
  // What a double has no room for becomes a sticky bit, so that only the last rounding counts.
  if (to != Scalar::F64 && magnitude >> 53 != 0 && (magnitude & 0x7FF) != 0) {
    magnitude = (magnitude & ~Bits{0x7FF}) | 0x800;
  }
  const auto value = static_cast<double>(magnitude);
  return float_bits(negative ? -value : value, to);
}

bool convert_from_integers(const ScalarOp& op, const Lanes& lanes) {
  const Width from(op.operand);
  const Bits sign = op.code == Opcode::SToF ? from.sign : 0;
  return lanes.map([=](Bits a) {
    const bool negative = (a & sign) != 0;
    return integer_to_float(negative ? (0 - a) & from.mask : a, negative, op.result);
  });
}

bool apply(const ScalarOp& op, const Lanes& lanes) {
  switch (op.code) {
    case Opcode::Cmp: return compare_integers(op, lanes);
    case Opcode::FConvert: return convert_floats(op, lanes);
    case Opcode::FToS:
    case Opcode::FToU: return convert_to_integers(op, lanes);
    case Opcode::SToF:
    case Opcode::UToF: return convert_from_integers(op, lanes);
    default: return apply_integer(op, lanes) || apply_any_float(op, lanes);
  }
}

Opcode opcode_of(AtomicKind kind) {
  constexpr std::array codes = {Opcode::Add,  Opcode::FAdd, Opcode::And,  Opcode::Or,  Opcode::Xor,
                                Opcode::MinS, Opcode::MinU, Opcode::MaxS, Opcode::MaxU};
  return codes.at(static_cast<size_t>(kind));
}

}  // namespace

ScalarOp scalar_op(const Function& function, const Op& op) {
  const Scalar result = function.scalar(op.result());
  const size_t typed_by = op.code == Opcode::AddPtr ? 1 : 0;
  const Scalar operand = op.operands.empty() ? result : function.scalar(op.operands[typed_by]);
  return {op.code, result, operand, op.attributes.empty() ? 0 : op.attributes.front()};
}

uint64_t evaluate(const ScalarOp& op, uint64_t a, uint64_t b, uint64_t c) {
  uint64_t result = 0;
  evaluate_each(op, &a, &b, &c, &result, 1);
  return result;
}

void evaluate_each(const ScalarOp& op, const uint64_t* a, const uint64_t* b, const uint64_t* c,
                   uint64_t* result, size_t count) {
  if (apply(op, {a, b, c, result, count})) return;
  internal_error(std::string(info(op.code).mnemonic) + " has no meaning on elements of type " +
                 std::string(name_of(op.operand)));
}

void evaluate_each(const Function& function, const Op& op,
                   std::span<const uint64_t* const> operands, uint64_t* result, size_t count) {
  if (op.code != Opcode::LibCall) {
    const auto operand = [&](size_t at) { return at < operands.size() ? operands[at] : nullptr; };
    evaluate_each(scalar_op(function, op), operand(0), operand(1), operand(2), result, count);
    return;
  }
  const LibraryCall call(function, op);
  std::array<uint64_t, LibraryCall::kMaxOperands> arguments{};
  for (size_t element = 0; element < count; ++element) {
    for (size_t at = 0; at < op.operands.size(); ++at) arguments[at] = operands[at][element];
    result[element] = call(arguments.data());
  }
}

uint64_t evaluate_atomic(AtomicKind kind, Scalar scalar, uint64_t old, uint64_t operand) {
  if (kind == AtomicKind::Exchange || kind == AtomicKind::Store) return operand;
  const ScalarOp op{opcode_of(kind), scalar, scalar};
  if (kind != AtomicKind::FAdd || scalar != Scalar::F32) return evaluate(op, old, operand);
  // NVIDIA's adder in global memory has no subnormals of this one type.
  return flushed(evaluate(op, flushed(old), flushed(operand)));
}

double float_value(uint64_t bits, Scalar scalar) {
  switch (scalar) {
    case Scalar::F8E4: return decode_e4m3(bits);
    case Scalar::F8E5: return decode_e5m2(bits);
    case Scalar::F8E4B8: return decode_fnuz<3>(bits);
    case Scalar::F8E5B16: return decode_fnuz<2>(bits);
    case Scalar::F16: return Half::decode(bits);
    case Scalar::BF16: return Brain::decode(bits);
    case Scalar::F32: return Single::decode(bits);
    default: return Double::decode(bits);
  }
}

uint64_t float_bits(double value, Scalar scalar, Rounding rounding) {
  if (scalar == Scalar::F64) return Double::encode(value);
  if (scalar == Scalar::F32 && rounding == Rounding::NearestEven) {
    return Single::encode(static_cast<float>(value));
  }
  const Bits bits = narrow(value, narrow_format(scalar), rounding);
  if (!is_fnuz(scalar)) return bits;
  constexpr Bits kSignAlone = 0x80;
  if (!std::isfinite(value)) return kSignAlone;
  return bits == kSignAlone ? 0 : bits;
}

uint64_t clock_now() {
  // Two readings always differ, since a loop in which nothing changes is taken to be stuck.
  thread_local uint64_t last = 0;
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  last = std::max<uint64_t>(last + 1, now.count());
  return last;
}

}  // namespace despina::ir
