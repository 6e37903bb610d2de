// The instructions that convert to and from 8-bit floats and bf16.

#include <string>

#include "emit/amdgpu/kernel.h"
#include "ir/evaluate.h"

namespace despina::emit::gcn {
namespace {

using ir::Scalar;

Operand single(double number) {
  return Operand::constant("float", static_cast<int32_t>(ir::float_bits(number, Scalar::F32)));
}

/// The instruction would give a NaN or an infinity for what is too large.
Operand saturated(Kernel& kernel, Operand x, Scalar to) {
  const double largest = ir::float_value(ir::float_bits(1e9, to), to);
  const Operand clamped =
      call_overloaded(kernel, "amdgcn.fmed3", {x, single(-largest), single(largest)});
  // Zero times an infinity is a NaN too, and these types have no -0 to lose.
  if (ir::is_fnuz(to)) return call_overloaded(kernel, "fma", {x, single(0), clamped});
  return kernel.select(kernel.compute("i1", "fcmp uno #, $", x, x), x, clamped);
}

}  // namespace

std::string_view name_of_fp8(Scalar scalar) {
  return scalar == Scalar::F8E4 || scalar == Scalar::F8E4B8 ? "fp8" : "bf8";
}

Operand write_narrowing(Kernel& kernel, Values singles, Scalar to) {
  const bool is_pair = singles.size() == 2;
  if (to == Scalar::BF16) {
    const Operand rounded =
        kernel.cast("fptrunc", kernel.joined(singles), is_pair ? "<2 x bfloat>" : "bfloat");
    return kernel.cast("bitcast", rounded, is_pair ? "i32" : "i16");
  }
  const Operand low = saturated(kernel, kernel.in(singles.front()), to);
  const Operand high = is_pair ? saturated(kernel, kernel.in(singles.back()), to) : low;
  const std::string name = "llvm.amdgcn.cvt.pk." + std::string(name_of_fp8(to)) + ".f32";
  const Operand word = kernel.call("i32", name, {low, high, Operand::i32(0), Operand::flag(false)});
  return kernel.cast("trunc", word, is_pair ? "i16" : "i8");
}

/// Both bytes of a pair ask for the same instruction, and LLVM keeps one.
Operand write_widening(Kernel& kernel, ir::Value fp8) {
  const auto [word, byte] = kernel.word_of_byte(fp8);
  const std::string name = "llvm.amdgcn.cvt.pk.f32." + std::string(name_of_fp8(kernel.scalar(fp8)));
  const Operand pair = kernel.call("<2 x float>", name, {word, Operand::flag(byte >= 2)});
  return kernel.compute("float", "extractelement #, i32 #", pair, byte % 2);
}

Operand write_widening_to_bf16(Kernel& kernel, const ir::Op& op) {
  if (!kernel.target.widens_to_bf16(op.attribute<ir::Microformat>(0) == ir::Microformat::E2M1)) {
    throw CompileError(kernel.target.name() + " has no such 'widen.bf16'");
  }
  const Operand pair =
      kernel.call("<2 x bfloat>", "llvm.amdgcn.cvt.scalef32.pk.bf16.fp4",
                  {kernel.in(op.operands[0]), single(1), Operand::i32(op.attribute(1))});
  return kernel.cast("bitcast", pair, "i32");
}

}  // namespace despina::emit::gcn
