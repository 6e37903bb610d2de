// libdevice's functions, by way of ROCm's device library and LLVM's own.

#include <algorithm>
#include <string>
#include <utility>

#include "emit/amdgpu/kernel.h"

namespace despina::emit::gcn {
namespace {

using ir::Op;
using ir::Scalar;

/// Those that ocml calls as libdevice does.
constexpr std::string_view kSameNames[] = {
    "acos",  "acosh",     "asin",   "asinh", "atan",  "atan2",   "atanh", "cbrt",      "copysign",
    "cos",   "cosh",      "cospi",  "erf",   "erfc",  "erfcinv", "erfcx", "erfinv",    "exp",
    "exp10", "exp2",      "expm1",  "fdim",  "fmod",  "hypot",   "ilogb", "j0",        "j1",
    "ldexp", "lgamma",    "log",    "log10", "log1p", "log2",    "logb",  "nextafter", "pow",
    "rcbrt", "remainder", "rhypot", "round", "rsqrt", "scalbn",  "sin",   "sinh",      "sinpi",
    "tan",   "tanh",      "tgamma", "y0",    "y1"};

constexpr std::pair<std::string_view, std::string_view> kOtherNames[] = {
    {"cyl_bessel_i0", "i0"},
    {"cyl_bessel_i1", "i1"},
    {"normcdf", "ncdf"},
    {"normcdfinv", "ncdfinv"},
    {"norm3d", "len3"},
    {"norm4d", "len4"},
    {"rnorm3d", "rlen3"},
    {"rnorm4d", "rlen4"},
    {"powi", "pown"},
    {"fast_cos", "native_cos"},
    {"fast_sin", "native_sin"},
    {"fast_tan", "tan"},
    {"fast_exp", "native_exp"},
    {"fast_exp10", "native_exp10"},
    {"fast_log", "native_log"},
    {"fast_log2", "native_log2"},
    {"fast_log10", "native_log10"},
    {"fast_pow", "powr"}};

/// Empty if ocml has no such function.
std::string_view ocml_name(std::string_view name) {
  if (std::ranges::count(kSameNames, name) != 0) return name;
  for (const auto& [ours, theirs] : kOtherNames) {
    if (ours == name) return theirs;
  }
  return "";
}

/// Gives nothing for another name.
Operand on_bits(Kernel& kernel, std::string_view name, Operand word) {
  const Operand zero_is_defined = Operand::flag(false);
  if (name == "clz") return call_overloaded(kernel, "ctlz", {word, zero_is_defined});
  if (name == "popc") return call_overloaded(kernel, "ctpop", {word});
  if (name == "brev") return call_overloaded(kernel, "bitreverse", {word});
  if (name != "ffs") return {};
  const Operand below = call_overloaded(kernel, "cttz", {word, zero_is_defined});
  const Operand is_zero = kernel.compute("i1", "icmp eq #, 0", word);
  return kernel.select(is_zero, word, kernel.compute(word.type, "add #, 1", below));
}

}  // namespace

Operand write_library_call(Kernel& kernel, const Op& op) {
  const Operands in = kernel.in(op.operands);
  const Type result = kernel.type(op.result());
  const Scalar scalar = kernel.scalar(op.operands.front());
  std::string_view name = op.text;
  if (ir::is_integer(scalar)) {
    if (name.ends_with("ll")) name.remove_suffix(2);
    if (const Operand bits = on_bits(kernel, name, in.front())) {
      return kernel.cast("trunc", bits, result);
    }
  } else {
    if (scalar == Scalar::F32 && name.ends_with('f')) name.remove_suffix(1);
    if (name == "sqrt") return call_overloaded(kernel, "sqrt", in);
    if (const std::string_view theirs = ocml_name(name); !theirs.empty()) {
      Text symbol;
      symbol.add("__ocml_#_#", theirs, ir::name_of(scalar));
      return kernel.call(result, symbol.view(), in);
    }
  }
  throw CompileError("ROCm has no function for libdevice's '" + op.text + "'");
}

}  // namespace despina::emit::gcn
