// Conversions between types, and packing.

#include "emit/ptx/kernel.h"

namespace despina::emit::nvptx {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Rounding;
using ir::Scalar;

bool is_fp8(Scalar scalar) {
  return scalar == Scalar::F8E4 || scalar == Scalar::F8E5;
}

bool converts_fp8(Kernel& kernel) {
  return kernel.dialect.try_use(kFp8Conversions) || kernel.dialect.try_use(kAdaFp8Conversions);
}

std::string_view name_of(Rounding rounding) {
  return rounding == Rounding::NearestEven ? "rn" : "rz";
}

/// The type of an integer as `cvt` reads it, which may be part of a register.
std::string_view source_type(Scalar scalar, bool is_signed) {
  if (scalar == Scalar::I8) return is_signed ? "s8" : "u8";
  return is_signed ? signed_type(scalar) : unsigned_type(scalar);
}

// ---- Floats ----

// Hardware can widen the e4m3 in either half of a register. But when ptxas finds late that the
// register is constant, as after a load that is always masked off, it puts garbage in place of the
// high half. So the operand is always the result of arithmetic, or a whole 16-bit load.

Operand fp8_as_f16(Kernel& kernel, Operand operand, Scalar scalar) {
  if (scalar == Scalar::F8E5) return kernel.compute(Width::B16, "shl.b16", operand, 8);
  if (converts_fp8(kernel)) {
    const Operand byte = kernel.compute(Width::B16, "and.b16", operand, 0xff);
    const Operand pair = kernel.compute(Width::B32, "cvt.rn.f16x2.e4m3x2", byte);
    return kernel.compute(Width::B16, "cvt.u16.u32", pair);
  }
  // The same fields as an f16 make a number 256 times too small, subnormals included.
  constexpr int kF16Of256 = 0x5c00;
  const Operand size = kernel.compute(Width::B16, "and.b16", operand, 0x7f);
  const Operand fields = kernel.compute(Width::B16, "shl.b16", size, 7);
  const Operand high = kernel.compute(Width::B16, "shl.b16", operand, 8);
  const Operand sign = kernel.compute(Width::B16, "and.b16", high, 0x8000);
  const Operand small = kernel.compute(Width::B16, "or.b16", fields, sign);
  const Operand scale = kernel.compute(Width::B16, "mov.b16", kF16Of256);
  const Operand number = kernel.compute(Width::B16, "mul.rn.f16", small, scale);
  const Operand is_nan = kernel.compute(Width::Predicate, "setp.eq.b16", size, 0x7f);
  return kernel.compute(Width::B16, "selp.b16", 0x7fff, number, is_nan);
}

/// Adding a power of two whose last place is the fp8's last place makes the adder do the rounding.
Operand fp8_by_arithmetic(Kernel& kernel, Operand x, Scalar to, Rounding rounding) {
  const bool is_e4 = to == Scalar::F8E4;
  const int dropped_bits = is_e4 ? 20 : 21;
  const int least_normal = (127 - (is_e4 ? 6 : 14)) << 23;
  const Operand largest{Operand::Kind::Float, Width::B32, is_e4 ? 0x43e00000 : 0x47600000};
  const std::string_view add = rounding == Rounding::NearestEven ? "add.rn.f32" : "add.rz.f32";
  const auto word = [&](std::string_view mnemonic, const auto&... operands) {
    return kernel.compute(Width::B32, mnemonic, operands...);
  };

  const Operand size = word("min.f32", word("abs.f32", x), largest);
  const Operand binade = word("max.u32", word("and.b32", size, 0x7f800000), least_normal);
  const Operand shifter = word("add.s32", binade, dropped_bits << 23);
  const Operand places = word("sub.s32", word(add, size, shifter), shifter);
  const Operand exponent = word("shr.u32", word("sub.s32", binade, least_normal), dropped_bits);
  const Operand sign = word("and.b32", word("shr.u32", x, 24), 0x80);
  const Operand number = word("or.b32", word("add.s32", exponent, places), sign);
  const Operand is_nan = kernel.compute(Width::Predicate, "setp.nan.f32", x, x);
  return kernel.compute(Width::B16, "cvt.u16.u32", word("selp.b32", 0x7f, number, is_nan));
}

/// Rounds to the odd one of the two nearest f32, so that a second rounding to a narrower type
/// gives what one rounding would have.
Operand f32_rounded_to_odd(Kernel& kernel, Operand operand, std::string_view type) {
  const Operand below = kernel.registers.fresh(Width::B32);
  const Operand above = kernel.registers.fresh(Width::B32);
  kernel.line("cvt.rm.f32.# #,#", type, below, operand);
  kernel.line("cvt.rp.f32.# #,#", type, above, operand);
  const Operand last_bit = kernel.compute(Width::B32, "and.b32", below, 1);
  const Operand is_odd = kernel.compute(Width::Predicate, "setp.ne.b32", last_bit, 0);
  return kernel.compute(Width::B32, "selp.b32", below, above, is_odd);
}

void write_from_f32(Kernel& kernel, Operand result, Operand x, Scalar to, Rounding rounding) {
  if (to == Scalar::F32) return kernel.move(result, x);
  if (to == Scalar::F64) return kernel.line("cvt.f64.f32 #,#", result, x);
  if (!is_fp8(to)) return write_narrowing(kernel, result, x, to, rounding);
  if (rounding == Rounding::NearestEven && converts_fp8(kernel)) {
    return kernel.line("cvt.rn.satfinite.#x2.f32 #,#,#", float_type(to), result, x, x);
  }
  kernel.move(result, fp8_by_arithmetic(kernel, x, to, rounding));
}

void write_float_conversion(Kernel& kernel, const Op& op) {
  const Scalar from = kernel.scalar(op.operands[0]);
  const Scalar to = kernel.scalar(op.result());
  const auto rounding = op.attribute<Rounding>(0);
  const Operand x = kernel.in_register(op.operands[0]);
  const Operand result = kernel.out(op);
  if (from == to) return kernel.move(result, x);
  if (is_fp8(from) && to == Scalar::F16) return kernel.move(result, fp8_as_f16(kernel, x, from));
  if (from == Scalar::F16 && to == Scalar::F32) return kernel.line("cvt.f32.f16 #,#", result, x);
  if (from == Scalar::BF16 && to == Scalar::F32) return kernel.line("mov.b32 #,{0,#}", result, x);
  if (from != Scalar::F64) {
    return write_from_f32(kernel, result, as_f32(kernel, x, from), to, rounding);
  }
  if (to == Scalar::F32 || to == Scalar::F16) {
    return kernel.line("cvt.#.#.f64 #,#", name_of(rounding), float_type(to), result, x);
  }
  const Operand narrow = rounding == Rounding::NearestEven
                             ? f32_rounded_to_odd(kernel, x, "f64")
                             : kernel.compute(Width::B32, "cvt.rz.f32.f64", x);
  write_from_f32(kernel, result, narrow, to, rounding);
}

void write_to_integer(Kernel& kernel, const Op& op) {
  Scalar from = kernel.scalar(op.operands[0]);
  const Scalar to = kernel.scalar(op.result());
  Operand x = kernel.in_register(op.operands[0]);
  if (from == Scalar::BF16) {
    x = as_f32(kernel, x, from);
    from = Scalar::F32;
  }
  const std::string_view type = op.code == Opcode::FToS ? signed_type(to) : unsigned_type(to);
  const Operand result = kernel.out(op);
  // With 64 bits on either side, hardware turns a NaN into the top bit.
  const bool nan_gives_zero = from != Scalar::F64 && to != Scalar::I64;
  const Operand number = nan_gives_zero ? result : kernel.registers.fresh(result.width);
  kernel.line("cvt.rzi.#.# #,#", type, float_type(from), number, x);
  if (nan_gives_zero) return;
  const Operand is_nan = kernel.registers.fresh(Width::Predicate);
  kernel.line("setp.nan.# #,#,#", float_type(from), is_nan, x, x);
  kernel.line("selp.# #,0,#,#", type, result, number, is_nan);
}

void write_from_integer(Kernel& kernel, const Op& op) {
  const Scalar from = kernel.scalar(op.operands[0]);
  const Scalar to = kernel.scalar(op.result());
  const std::string_view type = source_type(from, op.code == Opcode::SToF);
  const Operand x = kernel.in_register(op.operands[0]);
  const bool fits_f32 = ir::bit_width(from) <= 16;
  if (to != Scalar::BF16 || (!fits_f32 && kernel.dialect.try_use(kBf16Instructions))) {
    return kernel.line("cvt.rn.#.# #,#", float_type(to), type, kernel.out(op), x);
  }
  Operand wide;
  if (fits_f32) {
    wide = kernel.registers.fresh(Width::B32);
    kernel.line("cvt.rn.f32.# #,#", type, wide, x);
  } else {
    wide = f32_rounded_to_odd(kernel, x, type);
  }
  write_narrowing(kernel, kernel.out(op), wide, to, Rounding::NearestEven);
}

// ---- Integers ----

void write_extension(Kernel& kernel, const Op& op) {
  const bool is_signed = op.code == Opcode::SExt;
  const Scalar from = kernel.scalar(op.operands[0]);
  const Scalar to = kernel.scalar(op.result());
  const Operand x = kernel.in_register(op.operands[0]);
  const std::string_view type = is_signed ? signed_type(to) : unsigned_type(to);
  if (from == Scalar::I1) {
    return kernel.line("selp.# #,#,0,#", type, kernel.out(op), is_signed ? -1 : 1, x);
  }
  kernel.line("cvt.#.# #,#", type, source_type(from, is_signed), kernel.out(op), x);
}

void write_truncation(Kernel& kernel, const Op& op) {
  const Scalar from = kernel.scalar(op.operands[0]);
  const Scalar to = kernel.scalar(op.result());
  const Operand x = kernel.in_register(op.operands[0]);
  if (to != Scalar::I1) {
    return kernel.line("cvt.#.# #,#", unsigned_type(to), unsigned_type(from), kernel.out(op), x);
  }
  const Operand last_bit = kernel.registers.fresh(x.width);
  kernel.line("and.# #,#,1", name_of(x.width), last_bit, x);
  kernel.line("setp.ne.# #,#,0", name_of(x.width), kernel.out(op), last_bit);
}

// ---- Packing ----

/// A 32-bit register whose low half holds the two bytes.
Operand byte_pair(Kernel& kernel, Operand low, Operand high) {
  const Operand first = kernel.compute(Width::B32, "cvt.u32.u16", kernel.in_register(low));
  const Operand second = kernel.compute(Width::B32, "cvt.u32.u16", kernel.in_register(high));
  return kernel.compute(Width::B32, "prmt.b32", first, second, 0x3340);
}

void write_pack(Kernel& kernel, const Op& op) {
  Operands parts = kernel.in(op.operands);
  const Operand result = kernel.out(op);
  if (ir::bit_width(kernel.scalar(op.operands[0])) > 8) {
    for (Operand& part : parts) part = kernel.in_register(part);
    return kernel.line("mov.# #,#", name_of(result.width), result, parts);
  }
  const Operand low = byte_pair(kernel, parts[0], parts[1]);
  if (parts.size() == 2) return kernel.line("cvt.u16.u32 #,#", result, low);
  const Operand high = byte_pair(kernel, parts[2], parts[3]);
  kernel.line("prmt.b32 #,#,#,0x5410", result, low, high);
}

/// An i32 is taken apart into i16 on the way to WidenPair, which must not see a high half.
bool unpacks_by_shifting(const Kernel& kernel, const Op& unpack) {
  return unpack.results.size() == 2 && kernel.scalar(unpack.result()) == Scalar::I16;
}

bool may_be_high_half(const Kernel& kernel, ir::Value value) {
  if (const Op* unpack = kernel.match(value, Opcode::Unpack))
    return !unpacks_by_shifting(kernel, *unpack);
  const Op* load = kernel.match(value, Opcode::LoadGlobal);
  if (load == nullptr) load = kernel.match(value, Opcode::LoadShared);
  return load == nullptr || load->results.size() > 1;
}

void write_unpack(Kernel& kernel, const Op& op) {
  const Operand whole = kernel.in_register(op.operands[0]);
  const Operands parts = kernel.outs(op);
  const int bits = ir::bit_width(kernel.scalar(op.result()));
  if (bits > 8 && !unpacks_by_shifting(kernel, op)) {
    return kernel.line("mov.# #,#", name_of(whole.width), parts, whole);
  }
  if (whole.width == Width::B16) {
    kernel.move(parts[0], whole);
    return kernel.line("shr.u16 #,#,8", parts[1], whole);
  }
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!kernel.is_used(op.results[i])) continue;
    const Operand shifted = i == 0 ? whole : kernel.compute(Width::B32, "shr.u32", whole, bits * i);
    kernel.line("cvt.u16.u32 #,#", parts[i], shifted);
  }
}

void write_convert_pair(Kernel& kernel, const Op& op) {
  const auto to = op.attribute<Scalar>(0);
  const Operand low = kernel.in_register(op.operands[0]);
  const Operand high = kernel.in_register(op.operands[1]);
  if (!is_fp8(to) && !kernel.dialect.try_use(kAmpereFloats)) {
    const Operands halves = {kernel.registers.fresh(Width::B16),
                             kernel.registers.fresh(Width::B16)};
    write_narrowing(kernel, halves[0], low, to, Rounding::NearestEven);
    write_narrowing(kernel, halves[1], high, to, Rounding::NearestEven);
    return kernel.line("mov.b32 #,#", kernel.out(op), halves);
  }
  if (!is_fp8(to) || converts_fp8(kernel)) {
    return kernel.line("cvt.rn#.#x2.f32 #,#,#", is_fp8(to) ? ".satfinite" : "", float_type(to),
                       kernel.out(op), high, low);
  }
  const Operand first = fp8_by_arithmetic(kernel, low, to, Rounding::NearestEven);
  const Operand second = fp8_by_arithmetic(kernel, high, to, Rounding::NearestEven);
  kernel.line("mad.lo.u16 #,#,256,#", kernel.out(op), second, first);
}

void write_widen_to_bf16(Kernel& kernel, const Op& op) {
  kernel.dialect.use(kWideningToBf16);
  const auto format = op.attribute<ir::Microformat>(0);
  Operand word = kernel.in_register(op.operands[0]);
  if (format == ir::Microformat::E2M1) {
    return kernel.body.add("{.reg .b8 b<4>;mov.b32 {b0,b1,b2,b3},#;cvt.rn.bf16x2.e2m1x2 #,b#;}\n",
                           word, kernel.out(op), op.attribute(1));
  }
  if (op.attribute(1) != 0) word = kernel.compute(Width::B32, "shr.u32", word, 16);
  const Operand pair = kernel.compute(Width::B16, "cvt.u16.u32", word);
  kernel.line("cvt.rn.bf16x2.#x2 #,#", format == ir::Microformat::E4M3 ? "e4m3" : "e5m2",
              kernel.out(op), pair);
}

void write_widen_pair(Kernel& kernel, const Op& op) {
  const auto from = op.attribute<Scalar>(0);
  const Operand pair = kernel.in_register(op.operands[0]);
  if (from == Scalar::F8E5) {
    const Operand word = kernel.compute(Width::B32, "cvt.u32.u16", pair);
    return kernel.line("prmt.b32 #,#,0,0x1404", kernel.out(op), word);
  }
  if (converts_fp8(kernel)) {
    const bool needs_copy = may_be_high_half(kernel, op.operands[0]);
    const Operand own = needs_copy ? kernel.compute(Width::B16, "and.b16", pair, 0xffff) : pair;
    return kernel.line("cvt.rn.f16x2.e4m3x2 #,#", kernel.out(op), own);
  }
  const Operand low = fp8_as_f16(kernel, pair, from);
  const Operand high = fp8_as_f16(kernel, kernel.compute(Width::B16, "shr.u16", pair, 8), from);
  kernel.line("mov.b32 #,{#,#}", kernel.out(op), low, high);
}

}  // namespace

Operand as_f32(Kernel& kernel, Operand operand, Scalar scalar) {
  if (scalar == Scalar::F32) return operand;
  if (is_fp8(scalar)) return as_f32(kernel, fp8_as_f16(kernel, operand, scalar), Scalar::F16);
  if (scalar == Scalar::F16) return kernel.compute(Width::B32, "cvt.f32.f16", operand);
  const Operand result = kernel.registers.fresh(Width::B32);
  kernel.line("mov.b32 #,{0,#}", result, operand);
  return result;
}

void write_conversion(Kernel& kernel, const Op& op) {
  switch (op.code) {
    case Opcode::SExt:
    case Opcode::ZExt: return write_extension(kernel, op);
    case Opcode::Trunc: return write_truncation(kernel, op);
    case Opcode::FConvert: return write_float_conversion(kernel, op);
    case Opcode::FToS:
    case Opcode::FToU: return write_to_integer(kernel, op);
    case Opcode::SToF:
    case Opcode::UToF: return write_from_integer(kernel, op);
    case Opcode::Bitcast:
      return kernel.move(kernel.registers.inherit(op.result(), op.operands[0]),
                         kernel.in(op.operands[0]));
    case Opcode::Pack: return write_pack(kernel, op);
    case Opcode::Unpack: return write_unpack(kernel, op);
    case Opcode::ConvertPair: return write_convert_pair(kernel, op);
    case Opcode::WidenToBf16: return write_widen_to_bf16(kernel, op);
    case Opcode::WidenPair: return write_widen_pair(kernel, op);
    default: internal_error("this operation is no conversion");
  }
}

}  // namespace despina::emit::nvptx
