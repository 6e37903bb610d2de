// Element-wise operations. Where LLVM leaves a result undefined that ours has, a select gives it.

#include <algorithm>
#include <array>
#include <string>

#include <bit>
#include "despina/ir/builder.h"

#include "emit/amdgpu/kernel.h"

namespace despina::emit::gcn {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Scalar;

Operand constant(Scalar scalar, uint64_t bits) {
  return Operand::constant(type_of(scalar), ir::sign_extended(bits, scalar));
}

Operand binary(Kernel& kernel, std::string_view instruction, Operand a, Operand b) {
  return kernel.compute(a.type, "# #, $", instruction, a, b);
}

Operand test(Kernel& kernel, std::string_view comparison, Operand a, Operand b) {
  return kernel.compute("i1", "# #, $", comparison, a, b);
}

/// How the name of an overloaded function says its type.
std::string suffix_of(Type type) {
  if (type == "half") return ".f16";
  if (type == "float") return ".f32";
  if (type == "double") return ".f64";
  return type == "<2 x half>" ? ".v2f16" : "." + std::string(type);
}

// ---- Integers ----

Operand divide(Kernel& kernel, std::string_view instruction, Scalar scalar, Operand a, Operand b) {
  if (b.is_constant() && b.number != 0 && b.number != -1) return binary(kernel, instruction, a, b);
  Operand is_undefined = test(kernel, "icmp eq", b, constant(scalar, 0));
  if (instruction.starts_with('s')) {
    const Operand lowest = constant(scalar, uint64_t{1} << (ir::bit_width(scalar) - 1));
    const Operand is_lowest = test(kernel, "icmp eq", a, lowest);
    const Operand negates = test(kernel, "icmp eq", b, constant(scalar, UINT64_MAX));
    is_undefined = binary(kernel, "or", is_undefined, binary(kernel, "and", is_lowest, negates));
  }
  return binary(kernel, instruction, a, kernel.select(is_undefined, constant(scalar, 1), b));
}

Operand shift(Kernel& kernel, std::string_view instruction, Scalar scalar, Operand a,
              Operand count) {
  const Operand longest = constant(scalar, ir::bit_width(scalar) - 1);
  if (count.is_constant() && count.number >= 0 && count.number <= longest.number) {
    return binary(kernel, instruction, a, count);
  }
  if (instruction == "ashr") {
    return binary(kernel, instruction, a, call_overloaded(kernel, "umin", {count, longest}));
  }
  const Operand fits = test(kernel, "icmp ule", count, longest);
  return kernel.select(fits, binary(kernel, instruction, a, count), constant(scalar, 0));
}

Operand high_product(Kernel& kernel, Scalar scalar, Operand a, Operand b) {
  const Type wide = scalar == Scalar::I64 ? "i128" : scalar == Scalar::I32 ? "i64" : "i32";
  const Operand wide_a = kernel.cast("zext", a, wide);
  const Operand product = binary(kernel, "mul", wide_a, kernel.cast("zext", b, wide));
  return kernel.cast("trunc", kernel.compute(wide, "lshr #, #", product, ir::bit_width(scalar)),
                     a.type);
}

Operand add_pointer(Kernel& kernel, const Op& op, Operand base, Operand offset) {
  Operand bytes = kernel.cast("sext", offset, "i64");
  if (op.attribute(0) != 1) bytes = kernel.compute("i64", "mul #, #", bytes, op.attribute(0));
  return kernel.compute(base.type, "getelementptr i8, #, #", base, bytes);
}

Operand compare(Kernel& kernel, const Op& op, Operand a, Operand b) {
  static constexpr std::array integers = {"icmp eq",  "icmp ne",  "icmp slt", "icmp sle",
                                          "icmp sgt", "icmp sge", "icmp ult", "icmp ule",
                                          "icmp ugt", "icmp uge"};
  static constexpr std::array floats = {"fcmp oeq", "fcmp une", "fcmp olt",
                                        "fcmp ole", "fcmp ogt", "fcmp oge"};
  const auto predicate = op.attribute<size_t>(0);
  return test(kernel, op.code == Opcode::Cmp ? integers.at(predicate) : floats.at(predicate), a, b);
}

// ---- Floats ----

Operand rounded(Kernel& kernel, std::string_view instruction, const Operands& in) {
  return kernel.compute(in[0].type, "# ##, $", instruction,
                        kernel.options.fp_fusion ? "contract " : "", in[0], in[1]);
}

Operand propagating_nan(Kernel& kernel, std::string_view name, Scalar scalar, const Operands& in) {
  const Operand has_nan = test(kernel, "fcmp uno", in[0], in[1]);
  return kernel.select(has_nan, constant(scalar, ir::truncated(UINT64_MAX, scalar) >> 1),
                       call_overloaded(kernel, name, in));
}

// ---- Conversions ----

Operand to_integer(Kernel& kernel, std::string_view conversion, Scalar to, Operand a) {
  const Type wide = type_of(std::max(to, Scalar::I16));
  const std::string name =
      "llvm." + std::string(conversion) + ".sat" + suffix_of(wide) + suffix_of(a.type);
  return kernel.cast("trunc", kernel.call(wide, name, {a}), type_of(to));
}

Operand convert_float(Kernel& kernel, const Op& op, Scalar from, Scalar to, Operand a) {
  if (ir::bit_width(from) == 8) return write_widening(kernel, op.operands[0]);
  if (to == Scalar::BF16 || ir::bit_width(to) == 8) return write_narrowing(kernel, op.operands, to);
  if (to >= from) return kernel.cast("fpext", a, type_of(to));
  const Operand nearest = kernel.cast("fptrunc", a, type_of(to));
  if (op.attribute<ir::Rounding>(0) == ir::Rounding::NearestEven) return nearest;
  const Operand size = call_overloaded(kernel, "fabs", {kernel.cast("fpext", nearest, a.type)});
  const Operand grew = test(kernel, "fcmp ogt", size, call_overloaded(kernel, "fabs", {a}));
  const Operand smaller = kernel.compute("i32", "sub #, 1", kernel.cast("bitcast", nearest, "i32"));
  return kernel.select(grew, kernel.cast("bitcast", smaller, nearest.type), nearest);
}

Operand reinterpret(Kernel& kernel, Operand a, Type to) {
  if (a.type == to) return a;
  if (to == kGlobalPointer) return kernel.cast("inttoptr", kernel.cast("bitcast", a, "i64"), to);
  if (a.type == kGlobalPointer) a = kernel.cast("ptrtoint", a, "i64");
  return kernel.cast("bitcast", a, to);
}

Operand on_halves(Kernel& kernel, const Op& op) {
  Operands in;
  for (const ir::Value pair : op.operands) {
    in.push_back(kernel.cast("bitcast", kernel.in(pair), vector_of(Scalar::F16, 2)));
  }
  switch (op.attribute<ir::PairKind>(0)) {
    case ir::PairKind::Add: return rounded(kernel, "fadd", in);
    case ir::PairKind::Sub: return rounded(kernel, "fsub", in);
    case ir::PairKind::Mul: return rounded(kernel, "fmul", in);
    case ir::PairKind::Fma: return call_overloaded(kernel, "fma", in);
    case ir::PairKind::Min: return call_overloaded(kernel, "minnum", in);
    default: return call_overloaded(kernel, "maxnum", in);
  }
}

}  // namespace

Operand call_overloaded(Kernel& kernel, std::string_view name, const Operands& operands) {
  const Type type = operands.front().type;
  return kernel.call(type, "llvm." + std::string(name) + suffix_of(type), operands);
}

void write_packed(Kernel& kernel, const Op& op) {
  if (op.code == Opcode::Unpack) {
    const Type parts = vector_of(kernel.scalar(op.result()), op.results.size());
    kernel.bind_elements(op.results, kernel.cast("bitcast", kernel.in(op.operands[0]), parts));
    return;
  }
  if (op.code == Opcode::ConvertPair && op.attribute<Scalar>(0) != Scalar::F16) {
    return kernel.bind(op.result(), write_narrowing(kernel, op.operands, op.attribute<Scalar>(0)));
  }
  Operand parts = op.code == Opcode::OnPairs ? on_halves(kernel, op) : kernel.joined(op.operands);
  if (op.code == Opcode::ConvertPair) {
    parts = kernel.cast("fptrunc", parts, vector_of(Scalar::F16, 2));
  }
  kernel.bind(op.result(), kernel.cast("bitcast", parts, kernel.type(op.result())));
}

/// A subnormal power is the square of a normal one. LLVM's own `exp2` keeps them only from 17 on.
Operand gradual_power(Kernel& kernel, Operand x) {
  const auto single = [](float value) {
    return constant(Scalar::F32, std::bit_cast<uint32_t>(value));
  };
  const Operand is_tiny = test(kernel, "fcmp olt", x, single(-126));
  const Operand exponent = kernel.select(is_tiny, binary(kernel, "fmul", x, single(0.5F)), x);
  const Operand power = call_overloaded(kernel, "amdgcn.exp2", {exponent});
  return kernel.select(is_tiny, binary(kernel, "fmul", power, power), power);
}

Operand write_elementwise(Kernel& kernel, const Op& op) {
  const Scalar scalar = kernel.scalar(op.result());
  if (op.code == Opcode::Constant) return constant(scalar, op.attribute<uint64_t>(0));

  const Type type = type_of(scalar);
  const Operands in = kernel.in(op.operands);
  const Operand a = in.front();
  const Operand b = in.back();
  const auto plain = [&](std::string_view name) { return binary(kernel, name, a, b); };
  const auto call = [&](std::string_view name) { return call_overloaded(kernel, name, in); };
  switch (op.code) {
    case Opcode::Add: return plain("add");
    case Opcode::Sub: return plain("sub");
    case Opcode::Mul: return plain("mul");
    case Opcode::MulHiU: return high_product(kernel, scalar, a, b);
    case Opcode::DivS: return divide(kernel, "sdiv", scalar, a, b);
    case Opcode::DivU: return divide(kernel, "udiv", scalar, a, b);
    case Opcode::RemS: return divide(kernel, "srem", scalar, a, b);
    case Opcode::RemU: return divide(kernel, "urem", scalar, a, b);
    case Opcode::And: return plain("and");
    case Opcode::Or: return plain("or");
    case Opcode::Xor: return plain("xor");
    case Opcode::Shl: return shift(kernel, "shl", scalar, a, b);
    case Opcode::ShrS: return shift(kernel, "ashr", scalar, a, b);
    case Opcode::ShrU: return shift(kernel, "lshr", scalar, a, b);
    case Opcode::MinS: return call("smin");
    case Opcode::MinU: return call("umin");
    case Opcode::MaxS: return call("smax");
    case Opcode::MaxU: return call("umax");
    case Opcode::Abs: return call_overloaded(kernel, "abs", {a, Operand::flag(false)});

    case Opcode::FAdd: return rounded(kernel, "fadd", in);
    case Opcode::FSub: return rounded(kernel, "fsub", in);
    case Opcode::FMul: return rounded(kernel, "fmul", in);
    case Opcode::Fma: return call("fma");
    case Opcode::FMin: return call("minnum");
    case Opcode::FMax: return call("maxnum");
    case Opcode::FMinNan: return propagating_nan(kernel, "minnum", scalar, in);
    case Opcode::FMaxNan: return propagating_nan(kernel, "maxnum", scalar, in);
    case Opcode::FAbs: return call("fabs");
    case Opcode::FNeg: return kernel.compute(type, "fneg #", a);
    case Opcode::FDiv:
      if (scalar == Scalar::F64) return plain("fdiv");
      return kernel.compute(type, "fdiv #, $, !fpmath !{float 2.5}", a, b);
    case Opcode::FDivExact: return plain("fdiv");
    case Opcode::Sqrt: return call(scalar == Scalar::F64 ? "sqrt" : "amdgcn.sqrt");
    case Opcode::SqrtExact: return call("sqrt");
    case Opcode::Rsqrt: return call("amdgcn.rsq");
    case Opcode::Exp2Gradual: return gradual_power(kernel, a);
    case Opcode::Exp2: return call("amdgcn.exp2");
    case Opcode::Floor: return call("floor");
    case Opcode::Ceil: return call("ceil");
    case Opcode::FTrunc: return call("trunc");
    case Opcode::Rint: return call("rint");

    case Opcode::Cmp:
    case Opcode::FCmp: return compare(kernel, op, a, b);
    case Opcode::Select: return kernel.select(a, in[1], b);
    case Opcode::AddPtr: return add_pointer(kernel, op, a, b);
    case Opcode::SExt: return kernel.cast("sext", a, type);
    case Opcode::ZExt: return kernel.cast("zext", a, type);
    case Opcode::Trunc: return kernel.cast("trunc", a, type);
    case Opcode::FConvert:
      return convert_float(kernel, op, kernel.scalar(op.operands[0]), scalar, a);
    case Opcode::FToS: return to_integer(kernel, "fptosi", scalar, a);
    case Opcode::FToU: return to_integer(kernel, "fptoui", scalar, a);
    case Opcode::SToF: return kernel.cast("sitofp", a, type);
    case Opcode::UToF: return kernel.cast("uitofp", a, type);
    case Opcode::Bitcast: return reinterpret(kernel, a, type);
    default: internal_error("this operation is not element-wise");
  }
}

}  // namespace despina::emit::gcn
