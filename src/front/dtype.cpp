#include "front/dtype.h"

#include <array>
#include <cmath>
#include <limits>
#include <string_view>

#include "despina/error.h"

namespace despina::front {
namespace {

using ir::Scalar;

struct ElementInfo {
  std::string_view name;
  Scalar scalar;
};

constexpr std::array<ElementInfo, 18> kElements = {{
    {"int1", Scalar::I1},
    {"uint8", Scalar::I8},
    {"uint16", Scalar::I16},
    {"uint32", Scalar::I32},
    {"uint64", Scalar::I64},
    {"int8", Scalar::I8},
    {"int16", Scalar::I16},
    {"int32", Scalar::I32},
    {"int64", Scalar::I64},
    {"fp8e4b15", Scalar::I8},
    {"fp8e4nv", Scalar::F8E4},
    {"fp8e5", Scalar::F8E5},
    {"fp8e4b8", Scalar::F8E4B8},
    {"fp8e5b16", Scalar::F8E5B16},
    {"fp16", Scalar::F16},
    {"bf16", Scalar::BF16},
    {"fp32", Scalar::F32},
    {"fp64", Scalar::F64},
}};

DType promote_integers(DType a, DType b, bool divides) {
  if (divides && a.is_signed() != b.is_signed()) {
    throw CompileError("Cannot use /, // or % on " + a.text() + " and " + b.text() +
                       " because they have different signedness; convert one with .to()");
  }
  if (a.bits() != b.bits()) return a.bits() > b.bits() ? a : b;
  return a.is_unsigned() ? a : b;
}

}  // namespace

Kind DType::kind() const {
  if (is_bool()) return Kind::Bool;
  return is_float() ? Kind::Float : Kind::Integer;
}

Scalar DType::scalar() const {
  return is_pointer() ? Scalar::Ptr : kElements.at(code_).scalar;
}

std::string DType::text() const {
  if (!is_pointer()) return std::string(kElements.at(code_).name);
  return (is_read_only() ? "const_pointer<" : "pointer<") + pointee().text() + ">";
}

DType unsigned_of_width(int bits) {
  for (const DType type : {Element::Int1, Element::UInt8, Element::UInt16, Element::UInt32}) {
    if (type.bits() == bits) return type;
  }
  return Element::UInt64;
}

DType Literal::natural_type() const {
  if (kind == Kind::Bool) return Element::Int1;
  if (kind == Kind::Float) {
    using Limits = std::numeric_limits<float>;
    const double size = std::fabs(real);
    const bool outside = size < Limits::min() || size > Limits::max();
    return std::isfinite(real) && real != 0 && outside ? Element::Fp64 : Element::Fp32;
  }
  for (const DType type : {Element::Int32, Element::UInt32, Element::Int64}) {
    if (fits(type)) return type;
  }
  return Element::UInt64;
}

bool Literal::fits(DType integer_type) const {
  const WideInteger count = WideInteger{1} << integer_type.bits();
  const WideInteger lowest = integer_type.is_signed() ? -count / 2 : 0;
  return integer >= lowest && integer < lowest + count;
}

std::string Literal::text() const {
  if (kind == Kind::Float) return std::to_string(real);
  if (integer < 0) return std::to_string(static_cast<int64_t>(integer));
  return std::to_string(static_cast<uint64_t>(integer));
}

DType promote(DType a, DType b, bool divides) {
  if (a.is_pointer() || b.is_pointer()) refuse_operands(a, b);
  const auto either = [&](DType type) { return a == type || b == type; };
  if (either(Element::Fp64)) return Element::Fp64;
  if (either(Element::Fp32) || (divides && (a.is_float() || b.is_float()))) return Element::Fp32;
  if (either(Element::Fp16)) return Element::Fp16;
  if (either(Element::Bf16)) return a != b ? Element::Fp32 : Element::Bf16;
  if (a.is_fp8() && b.is_fp8()) return a == b ? a : Element::Fp16;
  if (a.is_fp8() || b.is_fp8()) refuse_operands(a, b, "convert the 8-bit float with .to()");
  return promote_integers(a, b, divides);
}

void refuse_operands(DType a, DType b, const std::string& advice) {
  throw CompileError("invalid operands of type " + a.text() + " and " + b.text() +
                     (advice.empty() ? "" : "; " + advice));
}

}  // namespace despina::front
