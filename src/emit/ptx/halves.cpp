// Float instructions, and what stands for those that came with sm_80: all on bf16, the extremes of
// f16, and those that return NaN. An f32 has over twice the bits of a half, so a sum or a product
// that passes through one is still rounded correctly.

#include <algorithm>

#include "emit/ptx/kernel.h"

namespace despina::emit::nvptx {
namespace {

using ir::Rounding;
using ir::Scalar;

Operand apply(Kernel& kernel, std::string_view mnemonic, std::string_view type, Width width,
              std::span<const Operand> operands) {
  const Operand result = kernel.registers.fresh(width);
  write_arithmetic(kernel, mnemonic, type, result, operands);
  return result;
}

void write_each_half(Kernel& kernel, std::string_view mnemonic, std::string_view type,
                     Operand result, std::span<const Operand> pairs) {
  std::array<Operands, 2> halves;
  for (const Operand pair : pairs) {
    for (Operands& half : halves) half.push_back(kernel.registers.fresh(Width::B16));
    kernel.line("mov.b32 {#,#},#", halves[0].back(), halves[1].back(), pair);
  }
  const Operand low = apply(kernel, mnemonic, type, Width::B16, halves[0]);
  const Operand high = apply(kernel, mnemonic, type, Width::B16, halves[1]);
  kernel.line("mov.b32 #,{#,#}", result, low, high);
}

/// The odd one of the two nearest results, which a second rounding cannot take for a tie.
Operand fma_to_odd(Kernel& kernel, std::span<const Operand> operands) {
  const Operand below = apply(kernel, "fma.rm", "f32", Width::B32, operands);
  const Operand above = apply(kernel, "fma.rp", "f32", Width::B32, operands);
  const Operand last_bit = kernel.compute(Width::B32, "and.b32", below, 1);
  const Operand is_odd = kernel.compute(Width::Predicate, "setp.ne.b32", last_bit, 0);
  return kernel.compute(Width::B32, "selp.b32", below, above, is_odd);
}

void write_through_f32(Kernel& kernel, std::string_view mnemonic, Scalar half, Operand result,
                       std::span<const Operand> operands) {
  if (mnemonic == "neg") return kernel.line("xor.b16 #,#,32768", result, operands[0]);
  if (mnemonic == "abs") return kernel.line("and.b16 #,#,32767", result, operands[0]);
  Operands wide;
  for (const Operand operand : operands) wide.push_back(as_f32(kernel, operand, half));
  const Operand exact = operands.size() == 3 ? fma_to_odd(kernel, wide)
                                             : apply(kernel, mnemonic, "f32", Width::B32, wide);
  write_narrowing(kernel, result, exact, half, Rounding::NearestEven);
}

void write_propagating(Kernel& kernel, std::string_view mnemonic, Operand result,
                       std::span<const Operand> operands) {
  const Operand number = apply(kernel, mnemonic.substr(0, 3), "f32", Width::B32, operands);
  const Operand has_nan =
      kernel.compute(Width::Predicate, "setp.nan.f32", operands[0], operands[1]);
  kernel.line("selp.f32 #,0f7FFFFFFF,#,#", result, number, has_nan);
}

}  // namespace

void write_instruction(Kernel& kernel, std::string_view mnemonic, std::string_view type,
                       Operand result, std::span<const Operand> operands) {
  kernel.body.add("#.# #", mnemonic, type, result);
  for (const Operand operand : operands) kernel.body.add(",#", operand);
  kernel.line("");
}

void write_arithmetic(Kernel& kernel, std::string_view mnemonic, std::string_view type,
                      Operand result, std::span<const Operand> operands) {
  const bool is_bf16 = type.starts_with("bf16");
  const bool is_extreme = mnemonic.starts_with("min") || mnemonic.starts_with("max");
  const bool came_late =
      is_bf16 || mnemonic.ends_with(".NaN") || (is_extreme && type.starts_with("f16"));
  if (!came_late || kernel.dialect.try_use(kAmpereFloats)) {
    if (type == "f32") return kernel.float_pairs.write(kernel, mnemonic, result, operands);
    return write_instruction(kernel, mnemonic, type, result, operands);
  }
  if (type == "f32") return write_propagating(kernel, mnemonic, result, operands);
  if (type.ends_with("x2")) {
    return write_each_half(kernel, mnemonic, type.substr(0, type.size() - 2), result, operands);
  }
  write_through_f32(kernel, mnemonic, is_bf16 ? Scalar::BF16 : Scalar::F16, result, operands);
}

void write_narrowing(Kernel& kernel, Operand result, Operand x, Scalar to, Rounding rounding) {
  const bool to_nearest = rounding == Rounding::NearestEven;
  if (to == Scalar::F16 || kernel.dialect.try_use(kAmpereFloats)) {
    return kernel.line("cvt.#.#.f32 #,#", to_nearest ? "rn" : "rz", float_type(to), result, x);
  }
  Operand bits = x;
  if (to_nearest) {
    const Operand last_kept = kernel.compute(Width::B32, "bfe.u32", x, 16, 1);
    bits = kernel.compute(Width::B32, "add.s32", kernel.compute(Width::B32, "add.s32", x, 0x7fff),
                          last_kept);
  }
  const Operand kept = kernel.compute(Width::B32, "shr.u32", bits, 16);
  const Operand is_nan = kernel.compute(Width::Predicate, "setp.nan.f32", x, x);
  kernel.line("cvt.u16.u32 #,#", result,
              kernel.compute(Width::B32, "selp.b32", 0x7fff, kept, is_nan));
}

}  // namespace despina::emit::nvptx
