// Element-wise operators and functions.

#include <algorithm>
#include <array>

#include "despina/ir/math.h"
#include "front/operations.h"

namespace despina::front {
namespace {

using ir::Opcode;
using ir::Predicate;
using ir::Value;

/// Stands for "this operator does not apply to that kind of type".
constexpr Opcode kNone = Opcode::Yield;
/// Stands for float remainder, which takes several operations.
constexpr Opcode kFloatRemainder = Opcode::LibCall;

enum Rule : uint8_t { kPlain = 0, kDivides = 1, kMayOverflow = 2, kWraps = 4, kOrders = 8 };

struct Operator {
  std::string_view name;
  Opcode on_signed;
  Opcode on_unsigned;
  Opcode on_float;
  int rules = kPlain;
};

constexpr std::array<Operator, 21> kOperators = {{
    {"+", Opcode::Add, Opcode::Add, Opcode::FAdd, kMayOverflow},
    {"*", Opcode::Mul, Opcode::Mul, Opcode::FMul, kMayOverflow},
    {"-", Opcode::Sub, Opcode::Sub, Opcode::FSub, kMayOverflow},
    {"&", Opcode::And, Opcode::And, kNone},
    {"|", Opcode::Or, Opcode::Or, kNone},
    {"^", Opcode::Xor, Opcode::Xor, kNone},
    {"/", kNone, kNone, Opcode::FDiv, kDivides},
    {"//", Opcode::DivS, Opcode::DivU, kNone, kDivides},
    {"%", Opcode::RemS, Opcode::RemU, kFloatRemainder, kDivides},
    {"<<", Opcode::Shl, Opcode::Shl, kNone},
    {">>", Opcode::ShrS, Opcode::ShrU, kNone},
    {"min", Opcode::MinS, Opcode::MinU, Opcode::FMin, kOrders},
    {"max", Opcode::MaxS, Opcode::MaxU, Opcode::FMax, kOrders},
    {"min.nan", Opcode::MinS, Opcode::MinU, Opcode::FMinNan, kOrders},
    {"max.nan", Opcode::MaxS, Opcode::MaxU, Opcode::FMaxNan, kOrders},
    {"wrap+", Opcode::Add, Opcode::Add, Opcode::FAdd, kWraps},
    {"wrap*", Opcode::Mul, Opcode::Mul, Opcode::FMul, kWraps},
    {"wrap-", Opcode::Sub, Opcode::Sub, Opcode::FSub, kWraps},
    {"umulhi", Opcode::MulHiU, Opcode::MulHiU, kNone},
    {"fdiv", kNone, kNone, Opcode::FDiv, kDivides},
    {"div_rn", kNone, kNone, Opcode::FDivExact, kDivides},
}};

const Operator& operator_named(std::string_view name) {
  const auto* found = std::ranges::find(kOperators, name, &Operator::name);
  ensure(found != kOperators.end(), "unknown operator");
  return *found;
}

DType dtype_of(const Operand& operand) {
  const auto* tensor = std::get_if<Tensor>(&operand);
  return tensor != nullptr ? tensor->dtype : std::get<Literal>(operand).natural_type();
}

/// A number takes the type of a tensor whose kind is at least its own.
DType meeting_type(DType of_tensor, DType of_literal, bool divides) {
  const bool yields = !of_tensor.is_pointer() && of_literal.kind() <= of_tensor.kind();
  return promote(of_tensor, yields ? of_tensor : of_literal, divides);
}

DType common_type(const Operand& left, const Operand& right, bool divides) {
  const DType a = dtype_of(left);
  const DType b = dtype_of(right);
  if (left.index() == right.index()) return promote(a, b, divides);
  return std::holds_alternative<Tensor>(left) ? meeting_type(a, b, divides)
                                              : meeting_type(b, a, divides);
}

/// Values can be ordered even if one is a number that the other's type cannot hold.
DType ordering_type(const Operand& left, const Operand& right) {
  const DType dtype = common_type(left, right, false);
  const auto fits = [&](const Operand& operand) {
    const auto* literal = std::get_if<Literal>(&operand);
    return literal == nullptr || !dtype.is_integer() || literal->fits(dtype);
  };
  return fits(left) && fits(right) ? dtype : promote(dtype_of(left), dtype_of(right), false);
}

ir::Type shape_of_operands(const Program& program, std::initializer_list<Operand> operands) {
  Tensors tensors;
  for (const Operand& operand : operands) {
    if (const auto* tensor = std::get_if<Tensor>(&operand)) tensors.push_back(*tensor);
  }
  return common_shape(program, tensors);
}

/// Converts before it broadcasts, while there are fewer elements.
Tensor conform(Program& program, const Operand& operand, DType dtype, ir::Type like) {
  if (const auto* tensor = std::get_if<Tensor>(&operand)) {
    return broadcast_like(program, cast(program, *tensor, dtype), like);
  }
  const auto& literal = std::get<Literal>(operand);
  if (dtype.is_integer() && !literal.fits(dtype)) {
    throw CompileError("the constant " + literal.text() + " is out of range for " + dtype.text() +
                       ", the type of the other operand; convert that one with .to()");
  }
  return constant(program, literal, dtype, like);
}

/// The same for a type from `ordering_type`, to which a negative number may have to wrap.
Tensor conform_to_order(Program& program, const Operand& operand, DType dtype, ir::Type like) {
  const auto* literal = std::get_if<Literal>(&operand);
  if (literal != nullptr) return constant(program, *literal, dtype, like);
  return conform(program, operand, dtype, like);
}

/// Unsigned offsets are zero-extended, so 32 bits of them need 64.
DType offset_type(DType dtype) {
  return dtype.bits() == 64 || dtype == Element::UInt32 ? Element::Int64 : Element::Int32;
}

Tensor move_pointer(Program& program, std::string_view name, const Operand& left,
                    const Operand& right) {
  const bool adds = name.ends_with('+');
  const bool pointer_first = dtype_of(left).is_pointer();
  const Operand& distance = pointer_first ? right : left;
  if (!dtype_of(distance).is_integer() || !(adds || (pointer_first && name.ends_with('-')))) {
    refuse_operands(dtype_of(left), dtype_of(right),
                    "a pointer only has integers added to it or taken from it");
  }
  const Tensor pointer = std::get<Tensor>(pointer_first ? left : right);
  Tensor offset = cast(program, to_tensor(program, distance), offset_type(dtype_of(distance)));
  if (!adds) offset = binary(program, "-", Literal{}, offset);
  const Tensors both = broadcast_together(program, {pointer, offset});
  const int64_t step = ir::byte_width(pointer.dtype.pointee().scalar());
  return {program.builder().make(Opcode::AddPtr, program.type(both[0]), values_of(both), {step}),
          pointer.dtype};
}

void assert_no_overflow(Program& program, std::string_view name, Tensor a, Tensor b,
                        Tensor result) {
  const auto wide = [&](Tensor tensor) { return cast(program, tensor, Element::Int64); };
  const Tensor exact = binary(program, "wrap" + std::string(name), wide(a), wide(b));
  const auto word = choose<std::string_view>("", name, {{"+", "add"}, {"-", "sub"}, {"*", "mul"}});
  assert_that(program, compare(program, "==", exact, wide(result)),
              a.dtype.text() + " overflow detected for operation " + std::string(word));
}

/// Targets have only logic on predicates.
Tensor apply_to_bools(Program& program, Opcode code, Tensor a, Tensor b) {
  ir::Builder& builder = program.builder();
  switch (code) {
    case Opcode::Add:
    case Opcode::Sub:
    case Opcode::Xor: return {builder.binary(Opcode::Xor, a.value, b.value), a.dtype};
    case Opcode::Mul:
    case Opcode::MinU:
    case Opcode::And: return {builder.binary(Opcode::And, a.value, b.value), a.dtype};
    case Opcode::MaxU:
    case Opcode::Or: return {builder.binary(Opcode::Or, a.value, b.value), a.dtype};
    default: break;
  }
  const Value left = cast(program, a, Element::UInt32).value;
  const Value wide = builder.binary(code, left, cast(program, b, Element::UInt32).value);
  const Tensor low_bit = binary(program, "&", Tensor{wide, Element::UInt32}, Literal::of(1));
  return cast(program, low_bit, Element::Int1);
}

Tensor apply_to_integers(Program& program, const Operator& op, Opcode code, Tensor a, Tensor b) {
  if (a.dtype.is_bool()) return apply_to_bools(program, code, a, b);
  const bool may_overflow = (op.rules & kMayOverflow) != 0;
  ir::Attributes intends_wrap;
  if ((op.rules & kWraps) != 0 || (may_overflow && a.dtype.is_unsigned())) intends_wrap = {1};
  const Tensor result{
      program.builder().make(code, program.type(a), {a.value, b.value}, std::move(intends_wrap)),
      a.dtype};
  if (may_overflow && program.checks_overflow() && a.dtype.bits() < 64) {
    assert_no_overflow(program, op.name, a, b, result);
  }
  return result;
}

Tensor apply_to_floats(Program& program, Opcode code, Tensor a, Tensor b) {
  const DType dtype = a.dtype;
  if (dtype.is_fp8()) {
    a = cast(program, a, Element::Fp32);
    b = cast(program, b, Element::Fp32);
  }
  const Value result = code == kFloatRemainder ? ir::math::fmod(program.builder(), a.value, b.value)
                                               : program.builder().binary(code, a.value, b.value);
  return cast(program, {result, a.dtype}, dtype);
}

Opcode opcode_for(const Operator& op, DType dtype, const Operand& left, const Operand& right) {
  if (dtype.is_float()) return op.on_float;
  // What is shifted in follows the tensor's own sign, whatever the amount promotes it to.
  if (op.name == ">>") dtype = dtype_of(std::holds_alternative<Tensor>(left) ? left : right);
  return dtype.is_signed() ? op.on_signed : op.on_unsigned;
}

template <Opcode Code>
Value single(ir::Builder& builder, Value x) {
  return builder.unary(Code, x);
}

Predicate as_unsigned(Predicate predicate) {
  switch (predicate) {
    case Predicate::Lt: return Predicate::LtU;
    case Predicate::Le: return Predicate::LeU;
    case Predicate::Gt: return Predicate::GtU;
    case Predicate::Ge: return Predicate::GeU;
    default: return predicate;
  }
}

Tensor absolute(Program& program, Tensor input) {
  const DType dtype = input.dtype;
  if (dtype.is_unsigned()) return input;
  if (dtype == Element::Fp8E4B15) {
    const Tensor bits = bitcast(program, input, Element::UInt8);
    return bitcast(program, binary(program, "&", bits, Literal::of(0x7f)), dtype);
  }
  if (ir::is_fnuz(dtype.scalar())) {
    return cast(program, absolute(program, cast(program, input, Element::Fp32)), dtype);
  }
  return {program.builder().unary(dtype.is_float() ? Opcode::FAbs : Opcode::Abs, input.value),
          dtype};
}

/// Unlike `0 - x`, it turns +0 into -0.
Tensor negated_float(Program& program, Tensor input) {
  if (input.dtype == Element::Fp8E4B15) {
    const Tensor bits = bitcast(program, input, Element::UInt8);
    return bitcast(program, binary(program, "^", bits, Literal::of(0x80)), input.dtype);
  }
  if (ir::is_fnuz(input.dtype.scalar())) {
    return cast(program, negated_float(program, cast(program, input, Element::Fp32)), input.dtype);
  }
  return {program.builder().unary(Opcode::FNeg, input.value), input.dtype};
}

}  // namespace

Tensor binary(Program& program, std::string_view name, const Operand& left, const Operand& right) {
  if (dtype_of(left).is_pointer() || dtype_of(right).is_pointer()) {
    return move_pointer(program, name, left, right);
  }
  const Operator& op = operator_named(name);
  const bool orders = (op.rules & kOrders) != 0;
  const DType dtype =
      orders ? ordering_type(left, right) : common_type(left, right, (op.rules & kDivides) != 0);
  const ir::Type like = shape_of_operands(program, {left, right});
  const auto convert = orders ? conform_to_order : conform;
  const Tensor a = convert(program, left, dtype, like);
  const Tensor b = convert(program, right, dtype, like);
  if (name == "/" && dtype.is_integer()) {
    const Tensor dividend = cast(program, a, Element::Fp32);
    return apply_to_floats(program, op.on_float, dividend, cast(program, b, Element::Fp32));
  }
  const Opcode code = opcode_for(op, dtype, left, right);
  if (code == kNone) {
    refuse_operands(dtype_of(left), dtype_of(right),
                    std::string(name) + (dtype.is_float() ? " takes integers" : " takes floats"));
  }
  return dtype.is_float() ? apply_to_floats(program, code, a, b)
                          : apply_to_integers(program, op, code, a, b);
}

Tensor compare(Program& program, std::string_view name, const Operand& left, const Operand& right) {
  auto predicate = choose<Predicate>("a comparison", name,
                                     {{"<", Predicate::Lt},
                                      {">=", Predicate::Ge},
                                      {"==", Predicate::Eq},
                                      {"!=", Predicate::Ne},
                                      {">", Predicate::Gt},
                                      {"<=", Predicate::Le}});
  const bool of_pointers = dtype_of(left).is_pointer() && dtype_of(left) == dtype_of(right);
  const DType common = of_pointers ? Element::UInt64 : ordering_type(left, right);
  const DType dtype = common.is_fp8() ? Element::Fp16 : common.is_bool() ? Element::UInt32 : common;
  if (dtype.is_unsigned()) predicate = as_unsigned(predicate);
  const ir::Type like = shape_of_operands(program, {left, right});
  const auto converted = [&](const Operand& operand) {
    return cast(program, conform_to_order(program, operand, common, like), dtype).value;
  };
  const Value a = converted(left);
  return {program.builder().compare(predicate, a, converted(right)), Element::Int1};
}

Tensor unary(Program& program, std::string_view name, Tensor input) {
  if (name == "not") return unary(program, "~", cast(program, input, Element::Int1));
  if (input.dtype.is_pointer() || (name == "~" && input.dtype.is_float())) {
    throw CompileError(std::string(name) + " does not apply to " + input.dtype.text());
  }
  if (name == "abs") return absolute(program, input);
  if (input.dtype.is_float()) return negated_float(program, input);
  const bool inverts = name == "~";
  const Tensor other =
      constant(program, Literal::of(inverts ? -1 : 0), input.dtype, program.type(input));
  return inverts ? binary(program, "^", input, other) : binary(program, "-", other, input);
}

Tensor math_function(Program& program, std::string_view name, Tensor input) {
  if (input.dtype != Element::Fp32 && input.dtype != Element::Fp64) {
    throw CompileError("Expected dtype fp32 or fp64 for " + std::string(name) + ", but got " +
                       input.dtype.text() + "; convert with .to(tl.float32)");
  }
  using Expansion = Value (*)(ir::Builder&, Value);
  const auto expand = choose<Expansion>("a function", name,
                                        {{"exp", ir::math::exp},
                                         {"exp2", ir::math::exp2},
                                         {"log", ir::math::log},
                                         {"log2", ir::math::log2},
                                         {"sin", ir::math::sin},
                                         {"cos", ir::math::cos},
                                         {"erf", ir::math::erf},
                                         {"tanh", ir::math::tanh},
                                         {"rsqrt", ir::math::rsqrt},
                                         {"exp2_gradual", ir::math::exp2_gradual},
                                         {"rsqrt_gradual", ir::math::rsqrt_gradual},
                                         {"sqrt", ir::math::sqrt},
                                         {"sqrt_rn", single<Opcode::SqrtExact>},
                                         {"floor", single<Opcode::Floor>},
                                         {"ceil", single<Opcode::Ceil>},
                                         {"trunc", single<Opcode::FTrunc>},
                                         {"rint", single<Opcode::Rint>}});
  return {expand(program.builder(), input.value), input.dtype};
}

Tensors promote_together(Program& program, const Operand& x, const Operand& y, const Operand& z) {
  std::optional<DType> of_tensors;
  std::optional<DType> of_literals;
  for (const Operand& operand : {x, y, z}) {
    auto& settled = std::holds_alternative<Tensor>(operand) ? of_tensors : of_literals;
    settled = promote(settled.value_or(dtype_of(operand)), dtype_of(operand), false);
  }
  const DType dtype = !of_tensors    ? *of_literals
                      : !of_literals ? *of_tensors
                                     : meeting_type(*of_tensors, *of_literals, false);
  const ir::Type like = shape_of_operands(program, {x, y, z});
  return {conform(program, x, dtype, like), conform(program, y, dtype, like),
          conform(program, z, dtype, like)};
}

Tensor fma(Program& program, const Operand& x, const Operand& y, const Operand& z) {
  const Tensors operands = promote_together(program, x, y, z);
  const DType dtype = operands[0].dtype;
  if (!dtype.is_float() || dtype.is_fp8()) {
    throw CompileError("fma takes floats of 16 bits or more, not " + dtype.text());
  }
  return {program.builder().make(Opcode::Fma, program.type(operands[0]), values_of(operands)),
          dtype};
}

Tensor where(Program& program, Tensor condition, const Operand& left, const Operand& right) {
  const bool same_pointers = dtype_of(left).is_pointer() && dtype_of(left) == dtype_of(right);
  const DType dtype = same_pointers ? dtype_of(left) : common_type(left, right, false);
  const ir::Type like = shape_of_operands(program, {condition, left, right});
  const Value chooser = conform(program, condition, Element::Int1, like).value;
  const Value a = conform(program, left, dtype, like).value;
  const Value b = conform(program, right, dtype, like).value;
  return {program.builder().select(chooser, a, b), dtype};
}

}  // namespace despina::front
