// Arithmetic on floats.

#include <array>

#include "emit/ptx/kernel.h"

namespace despina::emit::nvptx {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Scalar;

/// A constant pair of halves is an integer, which no float instruction takes.
Operand float_operand(Kernel& kernel, ir::Value value) {
  const Operand operand = kernel.in(value);
  return operand.is_integer() ? kernel.in_register(operand) : operand;
}

Operand negated(Kernel& kernel, Operand operand, Scalar scalar) {
  const Operand result = kernel.registers.fresh(operand.width);
  write_arithmetic(kernel, "neg", float_type(scalar), result, {&operand, 1});
  return result;
}

/// Writes a sum or difference as one fma, if one of its sides is a product that was kept for it.
bool write_fused(Kernel& kernel, const Op& op) {
  const bool on_right = kernel.fused(op.operands[1]) != nullptr;
  const Op* const product = kernel.fused(op.operands[on_right ? 1 : 0]);
  if (product == nullptr) return false;

  const Scalar scalar = kernel.scalar(op.result());
  Operand factor = kernel.in(product->operands[0]);
  Operand term = kernel.in(op.operands[on_right ? 0 : 1]);
  if (op.code == Opcode::FSub) {
    Operand& subtracted = on_right ? factor : term;
    subtracted = negated(kernel, subtracted, scalar);
  }
  const std::array operands = {factor, kernel.in(product->operands[1]), term};
  write_arithmetic(kernel, "fma.rn", float_type(scalar), kernel.out(op), operands);
  return true;
}

/// The type that the instruction for `op` names, such as "f32" or "bf16x2".
std::string_view arithmetic_type(const Kernel& kernel, const Op& op) {
  if (op.code != Opcode::OnPairs) return float_type(kernel.scalar(op.result()));
  if (op.attribute<Scalar>(1) == Scalar::F32) return "f32x2";
  return op.attribute<Scalar>(1) == Scalar::F16 ? "f16x2" : "bf16x2";
}

/// Before sm_90, fma is the only arithmetic on bf16.
void write_bf16_as_fma(Kernel& kernel, const Op& op, std::string_view mnemonic) {
  constexpr uint32_t kOne = 0x3f80;
  constexpr uint32_t kSign = 0x8000;
  const Operand a = kernel.in_register(op.operands[0]);
  const Operand b = kernel.in_register(op.operands[1]);
  const auto constant = [&](uint32_t bits) {
    return kernel.in_register(
        Operand::integer(a.width == Width::B32 ? bits * 0x10001 : bits, a.width));
  };
  const bool multiplies = mnemonic == "mul";
  const Operand factor = multiplies ? a : constant(mnemonic == "add" ? kOne : kOne | kSign);
  const Operand term = multiplies ? constant(kSign) : a;
  kernel.line("fma.rn.# #,#,#,#", arithmetic_type(kernel, op), kernel.out(op), b, factor, term);
}

void write_rounded(Kernel& kernel, const Op& op, std::string_view mnemonic) {
  if (write_fused(kernel, op)) return;
  const std::string_view type = arithmetic_type(kernel, op);
  const bool lacks_it = type.starts_with("bf16") && !kernel.dialect.try_use(kBf16Instructions);
  if (lacks_it && kernel.dialect.try_use(kAmpereFloats)) {
    return write_bf16_as_fma(kernel, op, mnemonic);
  }
  // The assembler fuses only what names no rounding.
  const std::string_view rounding = kernel.options.fp_fusion ? "" : ".rn";
  const Operand a = float_operand(kernel, op.operands[0]);
  const Operand b = float_operand(kernel, op.operands[1]);
  write_arithmetic(kernel, std::string(mnemonic).append(rounding), type, kernel.out(op),
                   std::array{a, b});
}

void write_plain(Kernel& kernel, const Op& op, std::string_view mnemonic) {
  std::array<Operand, 3> operands;
  for (size_t i = 0; i < op.operands.size(); ++i)
    operands[i] = float_operand(kernel, op.operands[i]);
  write_arithmetic(kernel, mnemonic, arithmetic_type(kernel, op), kernel.out(op),
                   std::span(operands).first(op.operands.size()));
}

/// There is no min.NaN or max.NaN for f64.
void write_f64_propagating(Kernel& kernel, const Op& op, std::string_view instruction) {
  const Operand a = kernel.in(op.operands[0]);
  const Operand b = kernel.in(op.operands[1]);
  const Operand number = kernel.compute(Width::B64, instruction, a, b);
  const Operand has_nan = kernel.compute(Width::Predicate, "setp.nan.f64", a, b);
  kernel.line("selp.f64 #,0d7FF8000000000000,#,#", kernel.out(op), number, has_nan);
}

/// `sqrt.rn.f32` branches around a call for each element, which pins registers and keeps elements
/// from overlapping. This takes the same step of Newton's method, and scales where that would call.
void write_exact_root(Kernel& kernel, const Op& op) {
  const auto word = [&](std::string_view mnemonic, const auto&... operands) {
    return kernel.compute(Width::B32, mnemonic, operands...);
  };
  const auto power_of_two = [](int exponent) {
    return Operand{Operand::Kind::Float, Width::B32, (exponent + 127) << 23};
  };
  const Operand x = kernel.in_register(op.operands[0]);
  const Operand is_large = kernel.compute(Width::Predicate, "setp.geu.f32", x, power_of_two(-100));
  const Operand y = word("selp.f32", x, word("mul.rn.f32", x, power_of_two(64)), is_large);
  // The least normal number changes only a zero, whose root it keeps from being 0 * infinity.
  const Operand inverse = word("rsqrt.approx.ftz.f32", word("add.rn.f32", y, power_of_two(-126)));
  const Operand guess = word("mul.rn.f32", y, inverse);
  const Operand error = word("fma.rn.f32", word("neg.f32", guess), guess, y);
  const Operand root =
      word("fma.rn.f32", error, word("mul.rn.f32", inverse, power_of_two(-1)), guess);
  const Operand unscaled =
      word("selp.f32", root, word("mul.rn.f32", root, power_of_two(-32)), is_large);
  const Operand is_infinite = kernel.compute(Width::Predicate, "setp.eq.b32", x, 0x7f800000);
  kernel.line("selp.f32 #,#,#,#", kernel.out(op), x, unscaled, is_infinite);
}

void write_sign_change(Kernel& kernel, const Op& op) {
  const bool clears = op.code == Opcode::FAbs;
  if (ir::bit_width(kernel.scalar(op.result())) > 8) {
    return write_plain(kernel, op, clears ? "abs" : "neg");
  }
  kernel.line(clears ? "and.b16 #,#,127" : "xor.b16 #,#,128", kernel.out(op),
              kernel.in(op.operands[0]));
}

void write_to_integral(Kernel& kernel, const Op& op, std::string_view rounding) {
  const std::string_view type = float_type(kernel.scalar(op.result()));
  kernel.line("cvt.#.#.# #,#", rounding, type, type, kernel.out(op), kernel.in(op.operands[0]));
}

/// The assembler decides a comparison of an f32 with a constant from the range of the f32, and
/// forgets NaN: `x * x >= 0` becomes true. It leaves the forms below alone, and makes the same
/// instruction of the first.
void write_f32_comparison(Kernel& kernel, const Op& op, Operand a, Operand b) {
  static constexpr std::array<std::string_view, 6> opposites = {"neu", "eq",  "geu",
                                                                "gtu", "leu", "ltu"};
  const auto predicate = op.attribute<ir::Predicate>(0);
  const bool equates = predicate == ir::Predicate::Eq;
  if (!equates && predicate != ir::Predicate::Ne) {
    const Operand fails = kernel.registers.fresh(Width::Predicate);
    kernel.line("setp.#.f32 #,#,#", opposites.at(op.attribute<size_t>(0)), fails, a, b);
    return kernel.line("not.pred #,#", kernel.out(op), fails);
  }
  if (a.kind == Operand::Kind::Register && b.kind == Operand::Kind::Register) {
    return kernel.line("setp.#.f32 #,#,#", equates ? "eq" : "neu", kernel.out(op), a, b);
  }
  const Operand has_nan = kernel.compute(Width::Predicate, "setp.nan.f32", a, b);
  kernel.line(equates ? "setp.eq.and.f32 #,#,#,!#" : "setp.ne.or.f32 #,#,#,#", kernel.out(op), a, b,
              has_nan);
}

void write_float_comparison(Kernel& kernel, const Op& op) {
  static constexpr std::array<std::string_view, 6> names = {"eq", "neu", "lt", "le", "gt", "ge"};
  Scalar scalar = kernel.scalar(op.operands[0]);
  Operand a = kernel.in(op.operands[0]);
  Operand b = kernel.in(op.operands[1]);
  if (scalar == Scalar::BF16 && !kernel.dialect.try_use(kBf16Instructions)) {
    a = as_f32(kernel, a, scalar);
    b = as_f32(kernel, b, scalar);
    scalar = Scalar::F32;
  }
  if (scalar == Scalar::F32) return write_f32_comparison(kernel, op, a, b);
  kernel.line("setp.#.# #,#,#", names.at(op.attribute<size_t>(0)), float_type(scalar),
              kernel.out(op), a, b);
}

}  // namespace

void write_paired_op(Kernel& kernel, const Op& op) {
  if (op.attribute<Scalar>(1) == Scalar::F32) kernel.dialect.use(kFloatPairs);
  switch (op.attribute<ir::PairKind>(0)) {
    case ir::PairKind::Add: return write_rounded(kernel, op, "add");
    case ir::PairKind::Sub: return write_rounded(kernel, op, "sub");
    case ir::PairKind::Mul: return write_rounded(kernel, op, "mul");
    case ir::PairKind::Fma: return write_plain(kernel, op, "fma.rn");
    case ir::PairKind::Min: return write_plain(kernel, op, "min");
    case ir::PairKind::Max: return write_plain(kernel, op, "max");
  }
}

void write_float_op(Kernel& kernel, const Op& op) {
  const bool is_double = kernel.scalar(op.operands.front()) == Scalar::F64;
  switch (op.code) {
    case Opcode::FAdd: return write_rounded(kernel, op, "add");
    case Opcode::FSub: return write_rounded(kernel, op, "sub");
    case Opcode::FMul: return write_rounded(kernel, op, "mul");
    case Opcode::Fma: return write_plain(kernel, op, "fma.rn");
    case Opcode::FMin: return write_plain(kernel, op, "min");
    case Opcode::FMax: return write_plain(kernel, op, "max");
    case Opcode::FMinNan:
      if (is_double) return write_f64_propagating(kernel, op, "min.f64");
      return write_plain(kernel, op, "min.NaN");
    case Opcode::FMaxNan:
      if (is_double) return write_f64_propagating(kernel, op, "max.f64");
      return write_plain(kernel, op, "max.NaN");
    case Opcode::FAbs:
    case Opcode::FNeg: return write_sign_change(kernel, op);
    case Opcode::FDiv: return write_plain(kernel, op, is_double ? "div.rn" : "div.full");
    case Opcode::FDivExact: return write_plain(kernel, op, "div.rn");
    case Opcode::Sqrt: return write_plain(kernel, op, is_double ? "sqrt.rn" : "sqrt.approx.ftz");
    case Opcode::SqrtExact:
      return is_double ? write_plain(kernel, op, "sqrt.rn") : write_exact_root(kernel, op);
    case Opcode::Rsqrt: return write_plain(kernel, op, "rsqrt.approx.ftz");
    case Opcode::Reciprocal: return write_plain(kernel, op, "rcp.approx.ftz");
    case Opcode::Exp2Gradual: return write_plain(kernel, op, "ex2.approx");
    case Opcode::Exp2: return write_plain(kernel, op, "ex2.approx.ftz");
    case Opcode::Floor: return write_to_integral(kernel, op, "rmi");
    case Opcode::Ceil: return write_to_integral(kernel, op, "rpi");
    case Opcode::FTrunc: return write_to_integral(kernel, op, "rzi");
    case Opcode::Rint: return write_to_integral(kernel, op, "rni");
    case Opcode::FCmp: return write_float_comparison(kernel, op);
    default: internal_error("no float instruction has this opcode");
  }
}

}  // namespace despina::emit::nvptx
