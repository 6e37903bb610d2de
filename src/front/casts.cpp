// Constants, and conversions between element types.

#include <cmath>

#include "front/operations.h"
#include "ir/evaluate.h"

namespace despina::front {
namespace {

using ir::Opcode;
using ir::Rounding;
using ir::Scalar;
using ir::Value;

Value convert(ir::Builder& builder, Opcode code, Value value, Scalar scalar) {
  if (builder.type(value).scalar() == scalar) return value;
  return builder.make(code, builder.type(value).with(scalar), {value});
}

Value convert_float(ir::Builder& builder, Value value, Scalar scalar, Rounding rounding) {
  if (builder.type(value).scalar() == scalar) return value;
  return builder.make(Opcode::FConvert, builder.type(value).with(scalar), {value},
                      {ir::attribute(rounding)});
}

Value with_constant(ir::Builder& builder, Opcode code, Value value, int64_t bits) {
  return builder.binary(code, value, builder.constant(builder.type(value), bits));
}

// Fp8E4B15 has the bias of f16 and one bit less of exponent, so a shift converts between them.

Value e4b15_to_f16(ir::Builder& builder, Value byte) {
  const Value wide = convert(builder, Opcode::ZExt, byte, Scalar::I16);
  const Value size = with_constant(builder, Opcode::And, wide, 0x7f);
  const Value sign = with_constant(builder, Opcode::And, wide, 0x80);
  const Value high = with_constant(builder, Opcode::Shl, sign, 8);
  const Value bits = builder.binary(Opcode::Or, high, with_constant(builder, Opcode::Shl, size, 7));
  return convert(builder, Opcode::Bitcast, bits, Scalar::F16);
}

/// Saturates at 1.75 and rounds a tie away from zero.
Value f16_to_e4b15(ir::Builder& builder, Value half) {
  const Value bits = convert(builder, Opcode::Bitcast, half, Scalar::I16);
  Value size = with_constant(builder, Opcode::And, bits, 0x7fff);
  size = with_constant(builder, Opcode::MinU, size, 0x3f00);
  size = with_constant(builder, Opcode::Add, size, 0x40);
  size = with_constant(builder, Opcode::Shl, size, 1);
  const Value sign = with_constant(builder, Opcode::And, bits, 0x8000);
  const Value high =
      with_constant(builder, Opcode::ShrU, builder.binary(Opcode::Or, size, sign), 8);
  return convert(builder, Opcode::Trunc, high, Scalar::I8);
}

Value float_to_float(ir::Builder& builder, Tensor input, DType to, Rounding rounding) {
  Value value = input.value;
  if (input.dtype == Element::Fp8E4B15) value = e4b15_to_f16(builder, value);
  if (to != Element::Fp8E4B15) return convert_float(builder, value, to.scalar(), rounding);
  return f16_to_e4b15(builder, convert_float(builder, value, Scalar::F16, Rounding::TowardZero));
}

Value integer_to_integer(ir::Builder& builder, Tensor input, Scalar to) {
  const Opcode widen = input.dtype.is_signed() ? Opcode::SExt : Opcode::ZExt;
  const bool narrows = ir::bit_width(to) < input.dtype.bits();
  return convert(builder, narrows ? Opcode::Trunc : widen, input.value, to);
}

Value pointer_cast(Program& program, Tensor input, DType to) {
  ir::Builder& builder = program.builder();
  if (input.dtype.is_pointer() && to.is_pointer()) return input.value;
  if (input.dtype.is_integer()) {
    const Value address = integer_to_integer(builder, input, Scalar::I64);
    return convert(builder, Opcode::Bitcast, address, Scalar::Ptr);
  }
  if (to.is_integer() && (to.bits() == 64 || to.is_bool())) {
    const Tensor address{convert(builder, Opcode::Bitcast, input.value, Scalar::I64),
                         Element::UInt64};
    return cast(program, address, to).value;
  }
  throw CompileError("cannot convert " + input.dtype.text() + " to " + to.text() +
                     "; a pointer converts only to and from 64-bit integers and other pointers");
}

Value convert_number(Program& program, Tensor input, DType to, Rounding rounding) {
  ir::Builder& builder = program.builder();
  const DType from = input.dtype;
  if (from.is_float() && to.is_float()) return float_to_float(builder, input, to, rounding);
  if (from.is_fp8() || to.is_fp8()) {
    return cast(program, cast(program, input, Element::Fp32), to).value;
  }
  if (to.is_bool()) {
    return builder.compare(ir::Predicate::Ne, input.value,
                           builder.constant(program.type(input), 0));
  }
  if (from.is_float()) {
    return convert(builder, to.is_signed() ? Opcode::FToS : Opcode::FToU, input.value, to.scalar());
  }
  if (to.is_integer()) return integer_to_integer(builder, input, to.scalar());
  if (from.is_bool()) {
    const ir::Type like = program.type(input);
    const Value one = constant(program, Literal::of(1), to, like).value;
    return builder.select(input.value, one, constant(program, {}, to, like).value);
  }
  return convert(builder, from.is_signed() ? Opcode::SToF : Opcode::UToF, input.value, to.scalar());
}

int64_t integer_bits(Literal literal, DType dtype) {
  if (dtype.is_bool()) return literal.real != 0 ? 1 : 0;
  if (literal.kind != Kind::Float) return static_cast<int64_t>(literal.integer);
  if (literal.real != std::trunc(literal.real) || std::fabs(literal.real) >= 0x1p63) {
    throw CompileError(literal.text() + " is not a value of type " + dtype.text());
  }
  return static_cast<int64_t>(literal.real);
}

}  // namespace

Tensor constant(Program& program, Literal literal, DType dtype, ir::Type like) {
  int64_t bits = 0;
  if (literal.real != 0 || (dtype.is_float() && std::signbit(literal.real))) {
    if (dtype == Element::Fp8E4B15) {
      return cast(program, constant(program, literal, Element::Fp32, like), dtype);
    }
    bits = dtype.is_float() ? static_cast<int64_t>(ir::float_bits(literal.real, dtype.scalar()))
                            : integer_bits(literal, dtype);
  }
  return {program.builder().constant(like.with(dtype.scalar()), bits), dtype};
}

Tensor to_tensor(Program& program, const Operand& operand) {
  if (const auto* tensor = std::get_if<Tensor>(&operand)) return *tensor;
  const auto& literal = std::get<Literal>(operand);
  return constant(program, literal, literal.natural_type());
}

Tensor full(Program& program, const Shape& shape, const Operand& value, DType dtype) {
  const ir::Type like(dtype.scalar(), shape);
  if (const auto* literal = std::get_if<Literal>(&value)) {
    return constant(program, *literal, dtype, like);
  }
  const Tensor tensor = std::get<Tensor>(value);
  if (program.type(tensor).size() != 1) {
    throw CompileError("the value that fills a tile must be a scalar, not " +
                       describe(program, tensor) + "; use broadcast_to");
  }
  return broadcast_like(program, cast(program, reshape(program, tensor, {}), dtype), like);
}

Tensor cast(Program& program, Tensor input, DType dtype, std::string_view rounding) {
  if (input.dtype == dtype) return input;
  const auto mode = choose<Rounding>("fp_downcast_rounding", rounding,
                                     {{"", Rounding::NearestEven},
                                      {"rtne", Rounding::NearestEven},
                                      {"rtz", Rounding::TowardZero}});
  const bool narrows =
      input.dtype.is_float() && dtype.is_float() && dtype.bits() < input.dtype.bits();
  if (!rounding.empty() && !narrows) {
    throw CompileError("fp_downcast_rounding applies only where a float narrows, which " +
                       input.dtype.text() + " to " + dtype.text() + " does not; leave it out");
  }
  if (input.dtype.is_pointer() || dtype.is_pointer()) {
    return {pointer_cast(program, input, dtype), dtype};
  }
  return {convert_number(program, input, dtype, mode), dtype};
}

Tensor bitcast(Program& program, Tensor input, DType dtype) {
  if (input.dtype.is_pointer() || dtype.is_pointer()) return cast(program, input, dtype);
  if (input.dtype.bits() != dtype.bits()) {
    throw CompileError("Cannot bitcast " + input.dtype.text() + " to " + dtype.text() +
                       ": their widths differ");
  }
  return {convert(program.builder(), Opcode::Bitcast, input.value, dtype.scalar()), dtype};
}

}  // namespace despina::front
