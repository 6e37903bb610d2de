#include "emit/portable/soft_floats.h"

#include <bit>
#include <cmath>

#include "ir/evaluate.h"

namespace despina::emit {
namespace {

using ir::Folder;
using ir::Opcode;
using ir::Predicate;
using ir::Scalar;
using ir::Value;

constexpr int64_t kFnuzNan = 0x80;

struct Format {
  int bits;
  int mantissa_bits;
  bool is_fnuz = false;

  int bias() const { return (1 << (bits - mantissa_bits - 2)) - (is_fnuz ? 0 : 1); }
  /// All but the sign. It is a NaN in every format that has a -0.
  int64_t size_mask() const { return static_cast<int64_t>(~uint64_t{0} >> (65 - bits)); }
  int64_t infinity() const { return size_mask() >> mantissa_bits << mantissa_bits; }
};

Format format_of(Scalar scalar) {
  switch (scalar) {
    case Scalar::F8E4: return {8, 3};
    case Scalar::F8E5: return {8, 2};
    case Scalar::F8E4B8: return {8, 3, true};
    case Scalar::F8E5B16: return {8, 2, true};
    case Scalar::F16: return {16, 10};
    case Scalar::BF16: return {16, 7};
    case Scalar::F32: return {32, 23};
    default: return {64, 52};
  }
}

int64_t largest_finite(Scalar scalar) {
  const Format format = format_of(scalar);
  if (format.is_fnuz) return format.size_mask();
  return (scalar == Scalar::F8E4 ? format.size_mask() : format.infinity()) - 1;
}

Value bits_of(Folder& out, Value value) {
  return out.cast(Opcode::Bitcast, value, ir::integer_of_width(ir::bit_width(out.scalar(value))));
}

Value f32(Folder& out, float number) {
  return out.constant(Scalar::F32, std::bit_cast<uint32_t>(number));
}

Value compare_floats(Folder& out, Predicate predicate, Value a, float b) {
  return out.make(Opcode::FCmp, Scalar::I1, {a, f32(out, b)}, {ir::attribute(predicate)});
}

Value is_nan(Folder& out, Value x) {
  return out.make(Opcode::FCmp, Scalar::I1, {x, x}, {ir::attribute(Predicate::Ne)});
}

Value shifted_to_nearest_even(Folder& out, Value bits, Value shift) {
  const Value one = out.constant(out.type(bits), 1);
  const Value half = out.binary(Opcode::Shl, one, out.binary(Opcode::Sub, shift, one));
  const Value is_odd = out.binary(Opcode::And, out.binary(Opcode::ShrU, bits, shift), one);
  const Value bias = out.binary(Opcode::Add, out.binary(Opcode::Sub, half, one), is_odd);
  return out.binary(Opcode::ShrU, out.binary(Opcode::Add, bits, bias), shift);
}

/// The bits of a float without its sign in another format, as if that had no largest exponent.
Value rebased(Folder& out, Value size, Format from, Format to, ir::Rounding rounding) {
  const ir::Type word = out.type(size);
  Value shift = out.constant(word, from.mantissa_bits - to.mantissa_bits);
  if (from.bias() != to.bias()) {
    // Below the least normal number, each binade keeps one bit fewer.
    const Value least_normal = out.constant(word, from.bias() - to.bias() + 1);
    const Value stored = out.binary(Opcode::ShrU, size, from.mantissa_bits);
    const Value exponent =
        out.binary(Opcode::MinU, out.binary(Opcode::MaxU, stored, 1), least_normal);
    const Value excess = out.binary(Opcode::Sub, exponent, 1);
    size = out.binary(Opcode::Sub, size, out.binary(Opcode::Shl, excess, from.mantissa_bits));
    shift = out.binary(Opcode::Add, shift, out.binary(Opcode::Sub, least_normal, exponent));
    shift = out.binary(Opcode::MinU, shift, from.bits - 1);
  }
  if (rounding == ir::Rounding::TowardZero) return out.binary(Opcode::ShrU, size, shift);
  return shifted_to_nearest_even(out, size, shift);
}

/// With equal exponents, the carry of the rounding reaches infinity by itself.
Value nearest_bf16(Folder& out, Value wide) {
  const Value number = shifted_to_nearest_even(out, bits_of(out, wide), out.i32(16));
  const Value any =
      out.select(is_nan(out, wide), out.i32(format_of(Scalar::BF16).size_mask()), number);
  return out.cast(Opcode::Bitcast, out.resize(any, Scalar::I16), Scalar::BF16);
}

/// Gives `number`, which is the size of `wide` in a fnuz format, its sign.
Value signed_fnuz(Folder& out, Value wide, Value number, Scalar to) {
  const Format source = format_of(out.scalar(wide));
  const Value bits = bits_of(out, wide);
  const Value size = out.resize(number, Scalar::I8);
  const Value at_bottom = out.resize(out.binary(Opcode::ShrU, bits, source.bits - 8), Scalar::I8);
  const Value with_sign =
      out.binary(Opcode::Or, size, out.binary(Opcode::And, at_bottom, kFnuzNan));
  const Value finite = out.select(out.compare(Predicate::Eq, size, 0), size, with_sign);
  const Value is_finite = out.compare(
      Predicate::Lt, out.binary(Opcode::And, bits, source.size_mask()), source.infinity());
  return out.cast(Opcode::Bitcast,
                  out.select(is_finite, finite, out.constant(Scalar::I8, kFnuzNan)), to);
}

/// Adding a power of two whose last place is the result's has the hardware round, and leaves the
/// number of such places in the sum's low bits.
Value nearest_byte(Folder& out, Value wide, Scalar to) {
  const Format source = format_of(Scalar::F32);
  const Format target = format_of(to);
  const int dropped = source.mantissa_bits - target.mantissa_bits;
  const int64_t least_normal = int64_t{source.bias() - target.bias() + 1} << source.mantissa_bits;
  const Value largest = f32(out, static_cast<float>(ir::float_value(largest_finite(to), to)));
  const Value size = out.binary(Opcode::FMin, out.make(Opcode::FAbs, Scalar::F32, {wide}), largest);
  const Value binade = out.binary(
      Opcode::MaxU, out.binary(Opcode::And, bits_of(out, size), source.infinity()), least_normal);
  const Value large = out.binary(Opcode::Add, binade, int64_t{dropped} << source.mantissa_bits);
  const Value sum = out.binary(Opcode::FAdd, size, out.cast(Opcode::Bitcast, large, Scalar::F32));
  const Value earlier_places =
      out.binary(Opcode::ShrU, out.binary(Opcode::Sub, binade, least_normal), dropped);
  const Value number = out.binary(Opcode::Add, bits_of(out, sum), earlier_places);
  if (target.is_fnuz) return signed_fnuz(out, wide, number, to);

  const Value any = out.select(is_nan(out, wide), out.i32(target.size_mask()), number);
  const Value at_bottom = out.binary(Opcode::ShrU, bits_of(out, wide), source.bits - target.bits);
  const Value sign = out.binary(Opcode::And, at_bottom, ~target.size_mask());
  return out.cast(Opcode::Bitcast, out.resize(out.binary(Opcode::Or, any, sign), Scalar::I8), to);
}

}  // namespace

Value widened_to_f16(Folder& out, const ir::Values& narrow) {
  const bool is_pair = narrow.size() == 2;
  const Scalar word = is_pair ? Scalar::I32 : Scalar::I16;
  const auto each = [&](int64_t bits) { return out.constant(word, bits * 0x10001); };
  ir::Values bytes;
  for (const Value value : narrow) {
    bytes.insert(bytes.end(), {out.constant(Scalar::I8, 0), bits_of(out, value)});
  }
  const Value at_top = out.make(Opcode::Pack, word, bytes);
  const auto as_result = [&](Value bits) {
    return is_pair ? bits : out.cast(Opcode::Bitcast, bits, Scalar::F16);
  };
  if (out.scalar(narrow[0]) == Scalar::F8E5) return as_result(at_top);

  // One bit further down, the fields read as the number over 256, subnormal or not. Only a NaN's
  // carry into the exponent's top bit when they are counted up.
  const Value fields = out.binary(Opcode::And, out.binary(Opcode::ShrU, at_top, 1), each(0x3F80));
  const Value top =
      out.binary(Opcode::And, out.binary(Opcode::Add, fields, each(0x80)), each(0x4000));
  const Value sign = out.binary(Opcode::And, at_top, each(0x8000));
  const Value scaled = out.binary(Opcode::Or, out.binary(Opcode::Or, fields, top), sign);
  const Value times_256 = as_result(each(0x5C00));
  if (!is_pair) return out.binary(Opcode::FMul, as_result(scaled), times_256);
  return out.make(Opcode::OnPairs, word, {scaled, times_256},
                  {ir::attribute(ir::PairKind::Mul), ir::attribute(Scalar::F16)});
}

Value widened(Folder& out, Value narrow) {
  const Scalar scalar = out.scalar(narrow);
  const Format from = format_of(scalar);
  const Format to = format_of(Scalar::F32);
  const Value bits = out.cast(Opcode::ZExt, bits_of(out, narrow), Scalar::I32);
  const Value at_top = out.binary(Opcode::Shl, bits, to.bits - from.bits);
  if (scalar == Scalar::BF16) return out.cast(Opcode::Bitcast, at_top, Scalar::F32);

  const Value size = out.binary(Opcode::And, bits, from.size_mask());
  const Value fields = out.binary(Opcode::Shl, size, to.mantissa_bits - from.mantissa_bits);
  const Value normal =
      out.binary(Opcode::Add, fields, (to.bias() - from.bias()) << to.mantissa_bits);
  const Value last_place = f32(out, std::ldexp(1.0F, 1 - from.bias() - from.mantissa_bits));
  const Value subnormal =
      out.binary(Opcode::FMul, out.cast(Opcode::SToF, size, Scalar::F32), last_place);
  const Value is_subnormal = out.compare(Predicate::Lt, size, 1 << from.mantissa_bits);
  const Value finite = out.select(is_subnormal, bits_of(out, subnormal), normal);
  const Value any =
      from.is_fnuz
          ? out.select(out.compare(Predicate::Eq, bits, kFnuzNan), out.i32(to.size_mask()), finite)
          : out.select(out.compare(Predicate::Gt, size, largest_finite(scalar)),
                       out.binary(Opcode::Or, fields, to.infinity()), finite);
  const Value sign = out.binary(Opcode::And, at_top, ~to.size_mask());
  return out.cast(Opcode::Bitcast, out.binary(Opcode::Or, any, sign), Scalar::F32);
}

Value narrowed(Folder& out, Value wide, Scalar to, ir::Rounding rounding) {
  if (out.scalar(wide) == Scalar::F32 && rounding == ir::Rounding::NearestEven) {
    if (to == Scalar::BF16) return nearest_bf16(out, wide);
    if (ir::bit_width(to) == 8) return nearest_byte(out, wide, to);
  }
  const Format source = format_of(out.scalar(wide));
  const Format target = format_of(to);
  const Value bits = bits_of(out, wide);
  const ir::Type word = out.type(bits);
  const Value size = out.binary(Opcode::And, bits, source.size_mask());

  Value limit = out.constant(word, largest_finite(to));
  if (target.bits > 8) {
    const Value overflows = rounding == ir::Rounding::NearestEven
                                ? out.boolean(true)
                                : out.compare(Predicate::Eq, size, source.infinity());
    limit = out.select(overflows, out.constant(word, target.infinity()), limit);
  }
  const Value number =
      out.binary(Opcode::MinU, rebased(out, size, source, target, rounding), limit);
  if (target.is_fnuz) return signed_fnuz(out, wide, number, to);
  const Value any = out.select(out.compare(Predicate::Gt, size, source.infinity()),
                               out.constant(word, target.size_mask()), number);
  const Value at_bottom = out.binary(Opcode::ShrU, bits, source.bits - target.bits);
  const Value sign = out.binary(Opcode::And, at_bottom, ~target.size_mask());
  const Value result =
      out.resize(out.binary(Opcode::Or, any, sign), ir::integer_of_width(target.bits));
  return out.cast(Opcode::Bitcast, result, to);
}

Value f32_from_integer(Folder& out, Opcode code, Value integer, Scalar to) {
  // An integer too long for f32 would be rounded twice, and bf16 reaches such numbers. Its low bits
  // are first merged into one, which leaves from 12 to 24 that count.
  constexpr int kStep = 12;
  const int bits = to == Scalar::BF16 ? ir::bit_width(out.scalar(integer)) : 0;
  const Value size = out.make(Opcode::FAbs, Scalar::F32, {out.cast(code, integer, Scalar::F32)});
  for (int dropped = kStep; dropped + kStep < bits; dropped += kStep) {
    const int64_t low = (int64_t{1} << dropped) - 1;
    const Value carry = out.binary(Opcode::Add, out.binary(Opcode::And, integer, low), low);
    const Value merged = out.binary(Opcode::And, out.binary(Opcode::Or, integer, carry), ~low);
    const Value is_long =
        compare_floats(out, Predicate::Ge, size, std::ldexp(1.0F, dropped + kStep));
    integer = out.select(is_long, merged, integer);
  }
  return out.cast(code, integer, Scalar::F32);
}

Value fma_rounded_to_odd(Folder& out, Value a, Value b, Value c) {
  const auto minus = [&](Value x, Value y) { return out.binary(Opcode::FSub, x, y); };
  // The product is exact, and Knuth's two-sum finds what the sum lost.
  const Value product = out.binary(Opcode::FMul, a, b);
  const Value sum = out.make(Opcode::Fma, Scalar::F32, {a, b, c});
  const Value of_c = minus(sum, product);
  const Value lost = out.binary(Opcode::FAdd, minus(product, minus(sum, of_c)), minus(c, of_c));

  const Value bits = bits_of(out, sum);
  const Value was_rounded_out =
      out.binary(Opcode::ShrU, out.binary(Opcode::Xor, bits, bits_of(out, lost)), 31);
  const Value odd = out.binary(Opcode::Or, out.binary(Opcode::Sub, bits, was_rounded_out), 1);
  const Value is_inexact =
      compare_floats(out, Predicate::Gt, out.make(Opcode::FAbs, Scalar::F32, {lost}), 0);
  return out.select(is_inexact, out.cast(Opcode::Bitcast, odd, Scalar::F32), sum);
}

}  // namespace despina::emit
