#include "cpu/lower/floats.h"

#include <algorithm>
#include <cmath>

namespace despina::cpu {

using ir::Rounding;
using ir::Scalar;

/// A float with fewer exponent bits than f32.
struct Conversions::Format {
  int exponent_bits;
  int fraction_bits;
  int64_t largest;   ///< The bits of the largest finite number.
  int64_t overflow;  ///< What anything larger rounds to.
  bool is_fnuz = false;

  int magnitude_bits() const { return exponent_bits + fraction_bits; }
  int bias() const { return (1 << (exponent_bits - 1)) - (is_fnuz ? 0 : 1); }
  int spare_bits() const { return 23 - fraction_bits; }
  /// Added to the shifted bits of a normal number, it gives those of the f32.
  int64_t rebias() const { return int64_t{127 - bias()} << 23; }
  double smallest() const { return std::ldexp(1, 1 - bias() - fraction_bits); }

  static Format of(Scalar scalar) {
    if (scalar == Scalar::F8E4) return {4, 3, 0x7e, 0x7e};
    if (scalar == Scalar::F8E5) return {5, 2, 0x7b, 0x7b};
    if (scalar == Scalar::F8E4B8) return {4, 3, 0x7f, 0x7f, true};
    if (scalar == Scalar::F8E5B16) return {5, 2, 0x7f, 0x7f, true};
    return {5, 10, 0x7bff, 0x7c00};
  }
};

namespace {

constexpr int64_t kInfinityBits = 0x7f800000;
constexpr int64_t kMagnitudeBits = 0x7fffffff;
constexpr int64_t kFnuzNan = 0x80;

}  // namespace

Kind kind_of(Scalar scalar) {
  if (scalar == Scalar::F32) return Kind::F32;
  return scalar == Scalar::F64 ? Kind::F64 : integer_kind(bit_width(scalar));
}

Operand Conversions::decode(const Operand& value, const Format& format) {
  const Operand bits = w_.cast("zext", value, Kind::I32);
  const Operand size = w_.binary("and", bits, (1 << format.magnitude_bits()) - 1);
  const Operand shifted = w_.binary("shl", size, format.spare_bits());
  const Operand steps = w_.cast("sitofp", size, Kind::F32);
  const Operand subnormal = w_.binary("fmul", steps, Writer::real(Kind::F32, format.smallest()));

  Operand result = w_.binary("add", shifted, format.rebias());
  result = w_.select(w_.compare("icmp slt", size, 1 << format.fraction_bits),
                     w_.bitcast(subnormal, Kind::I32), result);
  if (format.is_fnuz) {
    result = w_.select(w_.compare("icmp eq", bits, kFnuzNan), word(kMagnitudeBits), result);
  } else {
    result = w_.select(w_.compare("icmp sgt", size, format.largest),
                       w_.binary("or", shifted, kInfinityBits), result);
  }
  const Operand sign = w_.binary("shl", w_.binary("lshr", bits, format.magnitude_bits()), 31);
  return w_.bitcast(w_.binary("or", result, sign), Kind::F32);
}

Operand Conversions::encode(const Operand& single, const Format& format, Rounding rounding) {
  const bool nearest = rounding == Rounding::NearestEven;
  const Operand bits = w_.bitcast(single, Kind::I32);
  const Operand size = w_.binary("and", bits, kMagnitudeBits);
  const Operand real_size = w_.bitcast(size, Kind::F32);

  Operand normal = w_.binary("sub", size, format.rebias());
  Operand subnormal;
  if (nearest) {
    const Operand odd = w_.binary("and", w_.binary("lshr", size, format.spare_bits()), 1);
    normal = w_.binary("add", w_.binary("add", normal, (1 << (format.spare_bits() - 1)) - 1), odd);
    // The sum's last place is the smallest subnormal, so the addition does the rounding.
    const Operand shifter = Writer::real(Kind::F32, format.smallest() * 0x1p23);
    const Operand sum = w_.binary("fadd", real_size, shifter);
    subnormal = w_.binary("sub", w_.bitcast(sum, Kind::I32), w_.bitcast(shifter, Kind::I32));
  } else {
    const Operand scale = Writer::real(Kind::F32, 1 / format.smallest());
    subnormal = w_.cast("fptosi", w_.binary("fmul", real_size, scale), Kind::I32);
  }
  normal = w_.binary("lshr", normal, format.spare_bits());
  normal = w_.intrinsic("smin", {normal, word(nearest ? format.overflow : format.largest)});

  const Operand tiny = w_.compare("icmp slt", size, format.rebias() + (1 << 23));
  Operand result = w_.select(tiny, subnormal, normal);
  if (!nearest) {
    result = w_.select(w_.compare("icmp eq", size, kInfinityBits), word(format.overflow), result);
  }
  const Operand sign = w_.binary("shl", w_.binary("lshr", bits, 31), format.magnitude_bits());
  const Operand number = w_.binary("or", result, sign);
  if (format.is_fnuz) {
    result = w_.select(w_.compare("icmp eq", result, 0), word(0), number);
    result = w_.select(w_.compare("icmp sge", size, kInfinityBits), word(kFnuzNan), result);
  } else {
    result = w_.select(w_.compare("icmp sgt", size, kInfinityBits),
                       word((1 << format.magnitude_bits()) - 1), number);
  }
  return w_.cast("trunc", result, integer_kind(format.magnitude_bits() + 1));
}

Operand Conversions::encode_bf16(const Operand& single, Rounding rounding) {
  Operand bits = w_.bitcast(single, Kind::I32);
  if (rounding == Rounding::NearestEven) {
    const Operand odd = w_.binary("and", w_.binary("lshr", bits, 16), 1);
    bits = w_.binary("add", w_.binary("add", bits, 0x7fff), odd);
  }
  const Operand is_nan = w_.compare("fcmp uno", single, single);
  return w_.cast("trunc", w_.select(is_nan, word(0x7fff), w_.binary("lshr", bits, 16)), Kind::I16);
}

/// With the last bit set where it is inexact, rounding the result again is as rounding once.
Operand Conversions::single_toward_zero(const Operand& value, bool mark_inexact) {
  const Operand nearest = w_.cast("fptrunc", value, Kind::F32);
  const Operand back = w_.cast("fpext", nearest, Kind::F64);
  const Operand grew =
      w_.compare("fcmp ogt", w_.intrinsic("fabs", {back}), w_.intrinsic("fabs", {value}));
  Operand bits = w_.binary("add", w_.bitcast(nearest, Kind::I32), w_.cast("sext", grew, Kind::I32));
  if (mark_inexact) {
    bits = w_.binary("or", bits, w_.cast("zext", w_.compare("fcmp one", back, value), Kind::I32));
  }
  return w_.bitcast(bits, Kind::F32);
}

Operand Conversions::widen(const Operand& value, Scalar from) {
  if (from == Scalar::F32 || from == Scalar::F64) return value;
  if (from == Scalar::BF16) {
    return w_.bitcast(w_.binary("shl", w_.cast("zext", value, Kind::I32), 16), Kind::F32);
  }
  if (from == Scalar::F8E5) {
    return widen(w_.binary("shl", w_.cast("zext", value, Kind::I16), 8), Scalar::F16);
  }
  if (from == Scalar::F16 && target_.converts_f16) {
    return w_.cast("fpext", w_.bitcast(value, Kind::Half), Kind::F32);
  }
  return decode(value, Format::of(from));
}

Operand Conversions::narrow(const Operand& value, Scalar to, Rounding rounding) {
  const bool nearest = rounding == Rounding::NearestEven;
  if (to == Scalar::F64) return w_.cast("fpext", value, Kind::F64);
  if (value.kind == Kind::F64) {
    if (to == Scalar::F32 && nearest) return w_.cast("fptrunc", value, Kind::F32);
    return narrow(single_toward_zero(value, nearest), to, rounding);
  }
  if (to == Scalar::F32) return value;
  if (to == Scalar::BF16) return encode_bf16(value, rounding);
  if (to == Scalar::F16 && nearest && target_.converts_f16) {
    return w_.bitcast(w_.cast("fptrunc", value, Kind::Half), Kind::I16);
  }
  return encode(value, Format::of(to), rounding);
}

Operand Conversions::to_integer(const Operand& value, Scalar from, Scalar to, bool is_signed) {
  const Operand x = widen(value, from);
  const int width = std::max(bit_width(to), 16);
  const int value_bits = is_signed ? width - 1 : width;
  const Kind kind = integer_kind(std::max(width, 32));
  const double limit = std::ldexp(1, value_bits);
  const auto largest = static_cast<int64_t>(~uint64_t{0} >> (64 - value_bits));

  // A select hides the poison that LLVM makes of a value out of range.
  Operand result = w_.cast(is_signed || width == 16 ? "fptosi" : "fptoui", x, kind);
  result = w_.select(w_.compare("fcmp oge", x, Writer::real(x.kind, limit)),
                     Writer::integer(kind, largest), result);
  if (is_signed) {
    result = w_.select(w_.compare("fcmp olt", x, Writer::real(x.kind, -limit)),
                       Writer::integer(kind, ~largest), result);
  }
  const Operand to_zero =
      is_signed ? w_.compare("fcmp uno", x, x) : w_.compare("fcmp ule", x, Writer::real(x.kind, 0));
  return w_.cast("trunc", w_.select(to_zero, Writer::integer(kind, 0), result), kind_of(to));
}

Operand Conversions::from_integer(const Operand& value, Scalar to, bool is_signed) {
  const char* convert = is_signed ? "sitofp" : "uitofp";
  if (bits_in(value.kind) < 32) {
    const Operand extended = w_.cast(is_signed ? "sext" : "zext", value, Kind::I32);
    return narrow(w_.cast("sitofp", extended, Kind::F32), to);
  }
  // For NEON, LLVM up to 19 takes a vector of i64 to f32 by way of f64, rounding twice.
  const bool direct = to == Scalar::F32 && (value.kind == Kind::I32 || target_.is_x86());
  if (direct || to == Scalar::F64) return w_.cast(convert, value, kind_of(to));
  Operand exact = value;
  if (value.kind == Kind::I64) {
    // Bits that a double has no room for become one sticky bit, so that it is rounded once.
    constexpr int64_t kLow = 0x7ff;
    const Operand sticky = w_.binary("add", w_.binary("and", value, kLow), kLow);
    const Operand coarse = w_.binary("and", w_.binary("or", value, sticky), ~kLow);
    const Operand centred = w_.binary("add", value, is_signed ? int64_t{1} << 52 : 0);
    exact = w_.select(w_.compare("icmp ult", centred, int64_t{1} << 53), value, coarse);
  }
  return narrow(w_.cast(convert, exact, Kind::F64), to);
}

}  // namespace despina::cpu
