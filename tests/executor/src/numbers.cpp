#include "numbers.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

namespace executor {
namespace {

using Specials = Format::Specials;

double power_of_two(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + kF64.bias()) << kF64.fraction_bits);
}

uint64_t largest_finite(Format format) {
  const uint64_t all = format.sign() - 1;
  if (format.specials == Specials::Ieee) return all - (uint64_t{1} << format.fraction_bits);
  return format.specials == Specials::OneNan ? all - 1 : all;
}

double number_in(Format format, uint64_t word) {
  const uint64_t magnitude = word & (format.sign() - 1);
  const uint64_t one = uint64_t{1} << format.fraction_bits;
  const auto exponent = static_cast<int>(magnitude >> format.fraction_bits);
  double value = 0;
  if (magnitude > largest_finite(format)) {
    value = format.specials == Specials::Ieee && magnitude % one == 0 ? INFINITY : NAN;
  } else if (format == kUe8m0) {
    return power_of_two(exponent - format.bias());
  } else {
    const auto digits = static_cast<int64_t>(magnitude % one + (exponent == 0 ? 0 : one));
    const int unit = std::max(exponent, 1) - format.bias() - format.fraction_bits;
    value = static_cast<double>(digits) * power_of_two(unit);
  }
  return (word & format.sign()) != 0 ? -value : value;
}

uint64_t encode(Format format, double value, Rounding rounding, bool saturates) {
  if (std::isnan(value)) return format.sign() - 1;
  const bool is_negative = std::signbit(value);
  const uint64_t sign = is_negative && format != kUe8m0 ? format.sign() : 0;
  const uint64_t largest = largest_finite(format);
  if (std::isinf(value)) return sign | (saturates ? largest : largest + 1);

  const int least = format == kUe8m0 ? -format.bias() : 1 - format.bias();
  const auto biased = static_cast<int>(field(std::bit_cast<uint64_t>(value), 52, 11));
  const int exponent = std::max(biased - kF64.bias(), least);
  const double digits =
      round_to_integer(std::ldexp(value, format.fraction_bits - exponent), rounding);
  // A carry out of the digits goes into the exponent.
  const int64_t sum = int64_t{exponent + format.bias() - 1} * (int64_t{1} << format.fraction_bits) +
                      static_cast<int64_t>(std::abs(digits));
  const auto magnitude = static_cast<uint64_t>(std::max<int64_t>(sum, 0));
  if (magnitude <= largest) return sign | magnitude;
  const Rounding inward = is_negative ? Rounding::Up : Rounding::Down;
  const bool stays_finite = saturates || rounding == Rounding::Zero || rounding == inward;
  return sign | (stays_finite ? largest : largest + 1);
}

}  // namespace

double Type::value_of(uint64_t word) const {
  if (is_signed()) return static_cast<double>(static_cast<int64_t>(extend(word)));
  if (!is_float()) return static_cast<double>(extend(word));
  if (format == kF32) return std::bit_cast<float>(static_cast<uint32_t>(word));
  if (format == kF64) return std::bit_cast<double>(word);
  return number_in(format, format == kTf32 ? word >> (bits - format.bits()) : word);
}

uint64_t Type::bits_of(double value, Rounding rounding, bool saturates) const {
  if (format == kF64) return std::bit_cast<uint64_t>(value);
  if (format == kF32 && rounding == Rounding::Nearest && !std::isnan(value)) {
    return std::bit_cast<uint32_t>(static_cast<float>(value));
  }
  const uint64_t word = encode(format, value, rounding, saturates);
  return format == kTf32 ? word << (bits - format.bits()) : word;
}

double Type::flushed(double value) const {
  return std::abs(value) < power_of_two(1 - format.bias()) ? std::copysign(0.0, value) : value;
}

std::optional<Type> type_named(std::string_view name) {
  using Kind = Type::Kind;
  if (name.size() > 2 && name.ends_with("x2")) {
    std::optional<Type> pair = type_named(name.substr(0, name.size() - 2));
    if (pair) pair->count = 2;
    return pair;
  }
  static constexpr std::pair<std::string_view, Type> kTypes[] = {
      {"pred", {Kind::Predicate, 1}},
      {"b8", {Kind::Bits, 8}},
      {"b16", {Kind::Bits, 16}},
      {"b32", {Kind::Bits, 32}},
      {"b64", {Kind::Bits, 64}},
      {"u4", {Kind::Unsigned, 4}},
      {"u8", {Kind::Unsigned, 8}},
      {"u16", {Kind::Unsigned, 16}},
      {"u32", {Kind::Unsigned, 32}},
      {"u64", {Kind::Unsigned, 64}},
      {"s4", {Kind::Signed, 4}},
      {"s8", {Kind::Signed, 8}},
      {"s16", {Kind::Signed, 16}},
      {"s32", {Kind::Signed, 32}},
      {"s64", {Kind::Signed, 64}},
      {"f64", {Kind::Float, 64, kF64}},
      {"f32", {Kind::Float, 32, kF32}},
      {"tf32", {Kind::Float, 32, kTf32}},
      {"f16", {Kind::Float, 16, kF16}},
      {"bf16", {Kind::Float, 16, kBf16}},
      {"e5m2", {Kind::Float, 8, kE5m2}},
      {"e4m3", {Kind::Float, 8, kE4m3}},
      {"ue4m3", {Kind::Float, 8, kE4m3}},
      {"ue8m0", {Kind::Float, 8, kUe8m0}},
      {"e3m2", {Kind::Float, 8, {3, 2, Specials::None}}},
      {"e2m3", {Kind::Float, 8, {2, 3, Specials::None}}},
      {"e2m1", {Kind::Float, 4, {2, 1, Specials::None}}},
  };
  for (const auto& [known, found] : kTypes) {
    if (known == name) return found;
  }
  return std::nullopt;
}

Type type(std::string_view name) {
  return type_named(name).value();
}

double round_to_integer(double value, Rounding rounding) {
  switch (rounding) {
    case Rounding::Nearest: return std::nearbyint(value);
    case Rounding::NearestAway: return std::round(value);
    case Rounding::Zero: return std::trunc(value);
    case Rounding::Down: return std::floor(value);
    default: return std::ceil(value);
  }
}

double sum_rounded_to_odd(double a, double b) {
  const double sum = a + b;
  if (!std::isfinite(sum)) return sum;
  const double part_of_b = sum - a;
  const double error = (a - (sum - part_of_b)) + (b - part_of_b);
  if (error == 0 || std::bit_cast<uint64_t>(sum) % 2 == 1) return sum;
  return std::nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

}  // namespace executor
