#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace executor {

/// A binary floating-point format.
struct Format {
  enum class Specials : uint8_t { Ieee, OneNan, None };

  int exponent_bits;
  int fraction_bits;
  Specials specials = Specials::Ieee;

  int bits() const { return 1 + exponent_bits + fraction_bits; }
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t sign() const { return uint64_t{1} << (bits() - 1); }
  friend bool operator==(const Format&, const Format&) = default;
};

constexpr Format kF64{11, 52};
constexpr Format kF32{8, 23};
constexpr Format kTf32{8, 10};
constexpr Format kF16{5, 10};
constexpr Format kBf16{8, 7};
constexpr Format kE5m2{5, 2};
constexpr Format kE4m3{4, 3, Format::Specials::OneNan};
/// A bare exponent. It has no sign, no zero and no subnormals.
constexpr Format kUe8m0{8, 0, Format::Specials::OneNan};

enum class Rounding : uint8_t { Nearest, NearestAway, Zero, Down, Up };

/// One of PTX's types. Such as `f16x2` have two elements, the first in the low bits.
struct Type {
  enum class Kind : uint8_t { Predicate, Bits, Unsigned, Signed, Float };

  Kind kind = Kind::Bits;
  int bits = 0;  ///< That one element takes up, with any padding.
  Format format = kF64;
  int count = 1;

  bool is_float() const { return kind == Kind::Float; }
  bool is_signed() const { return kind == Kind::Signed; }
  int bytes() const { return bits * count / 8; }

  /// The low bits, extended as the type's sign asks.
  uint64_t extend(uint64_t word) const {
    const int spare = 64 - bits;
    return is_signed() ? static_cast<int64_t>(word << spare) >> spare : word << spare >> spare;
  }

  /// Of the element in the low bits.
  double value_of(uint64_t word) const;
  /// Rounds to this float type. With `saturates`, what is too large becomes the largest number.
  uint64_t bits_of(double value, Rounding rounding = Rounding::Nearest,
                   bool saturates = false) const;
  /// Zero, of the same sign, if the number is subnormal in this type.
  double flushed(double value) const;
};

std::optional<Type> type_named(std::string_view name);
/// For a name that is known to be a type's.
Type type(std::string_view name);

double round_to_integer(double value, Rounding rounding);

/// Inexact sums get an odd last bit, so that rounding them to a narrower type rounds only once.
double sum_rounded_to_odd(double a, double b);

constexpr uint64_t low_bits(int count) {
  return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
}

constexpr uint32_t field(uint64_t word, int first, int count) {
  return static_cast<uint32_t>(word >> first & low_bits(count));
}

}  // namespace executor
