// Arithmetic on integers, predicates and pointers, and selection among values of any type.

#include <algorithm>
#include <bit>

#include "despina/ir/builder.h"
#include "emit/ptx/kernel.h"

namespace despina::emit::nvptx {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Predicate;
using ir::Scalar;

/// How an instruction reads its operands' high bits.
enum class Reading : uint8_t { Bits, Wrapping, Signed, Unsigned };

struct Instruction {
  std::string_view mnemonic;
  Reading reading;
};

Instruction instruction_for(Opcode code) {
  switch (code) {
    case Opcode::Add: return {"add", Reading::Wrapping};
    case Opcode::Sub: return {"sub", Reading::Wrapping};
    case Opcode::Mul: return {"mul.lo", Reading::Wrapping};
    case Opcode::MulHiU: return {"mul.hi", Reading::Unsigned};
    case Opcode::DivS: return {"div", Reading::Signed};
    case Opcode::DivU: return {"div", Reading::Unsigned};
    case Opcode::RemS: return {"rem", Reading::Signed};
    case Opcode::RemU: return {"rem", Reading::Unsigned};
    case Opcode::And: return {"and", Reading::Bits};
    case Opcode::Or: return {"or", Reading::Bits};
    case Opcode::Xor: return {"xor", Reading::Bits};
    case Opcode::Shl: return {"shl", Reading::Bits};
    case Opcode::ShrS: return {"shr", Reading::Signed};
    case Opcode::ShrU: return {"shr", Reading::Unsigned};
    case Opcode::MinS: return {"min", Reading::Signed};
    case Opcode::MinU: return {"min", Reading::Unsigned};
    case Opcode::MaxS: return {"max", Reading::Signed};
    case Opcode::MaxU: return {"max", Reading::Unsigned};
    case Opcode::Abs: return {"sad", Reading::Signed};
    default: internal_error("no integer instruction has this opcode");
  }
}

std::string_view type_for(Reading reading, Scalar scalar) {
  if (reading == Reading::Bits) return name_of(std::max(width_of(scalar), Width::B16));
  // Where 16 bits are signed, ptxas takes `0 - x` in 32 and does not wrap it.
  if (reading == Reading::Wrapping && width_of(scalar) == Width::B16) return "u16";
  return reading == Reading::Unsigned ? unsigned_type(scalar) : signed_type(scalar);
}

Operand read(Kernel& kernel, ir::Value value, Reading reading) {
  const bool ignores_high_bits = reading == Reading::Bits || reading == Reading::Wrapping;
  if (ignores_high_bits && kernel.scalar(value) != Scalar::I1) return kernel.in(value);
  return extended(kernel, value, reading == Reading::Signed);
}

/// PTX counts shifts in a u32, and treats any count past the width as the width.
Operand shift_count(Kernel& kernel, ir::Value count) {
  constexpr uint64_t kWidest = 64;
  const Scalar scalar = kernel.scalar(count);
  const Operand operand = extended(kernel, count, false);
  if (operand.is_integer()) {
    const uint64_t bits = std::min(ir::truncated(operand.value, scalar), kWidest);
    return Operand::integer(static_cast<int64_t>(bits));
  }
  if (operand.width == Width::B32) return operand;
  if (operand.width == Width::B16) return kernel.compute(Width::B32, "cvt.u32.u16", operand);
  const Operand clamped = kernel.compute(Width::B64, "min.u64", operand, kWidest);
  return kernel.compute(Width::B32, "cvt.u32.u64", clamped);
}

/// The logical instruction that does the same to single bits, if there is one.
std::string_view logic_for(Opcode code) {
  switch (code) {
    case Opcode::Add:
    case Opcode::Sub:
    case Opcode::Xor: return "xor";
    case Opcode::Mul:
    case Opcode::And:
    case Opcode::MinU:
    case Opcode::MaxS: return "and";
    case Opcode::Or:
    case Opcode::MaxU:
    case Opcode::MinS: return "or";
    default: return {};
  }
}

/// The assembler fuses a wide shift with the sum that follows, but expands a wide product in full.
void write_wide_product(Kernel& kernel, Operand result, Operand a, int64_t factor) {
  const auto bits = static_cast<uint64_t>(factor);
  if (!std::has_single_bit(bits)) return kernel.line("mul.lo.s64 #,#,#", result, a, factor);
  kernel.line("shl.b64 #,#,#", result, a, std::countr_zero(bits));
}

/// When ptxas merges two minima or maxima, it may drop a sign, as in `max(max(a, -b), c)`, or
/// overlook that only one is unsigned. It finds them in choices too, unless it cannot read the
/// condition.
bool hides_extreme(const Kernel& kernel, Reading reading, ir::Value a, ir::Value b) {
  return reading == Reading::Unsigned || kernel.may_be_negation(a) || kernel.may_be_negation(b);
}

void write_hidden_extreme(Kernel& kernel, std::string_view mnemonic, std::string_view type,
                          Operand result, Operand a, Operand b) {
  const Operand takes_a = kernel.registers.fresh(Width::Predicate);
  kernel.line("setp.#.# #,#,#", mnemonic == "min" ? "lt" : "gt", type, takes_a, a, b);
  kernel.line("selp.# #,#,#,#", type, result, a, b, kernel.undecidable(takes_a));
}

/// The x of `0 - x` or `x * -1`, or none.
Operand negated_operand(Opcode code, Operand a, Operand b) {
  const auto is = [](Operand operand, int value) { return operand == Operand::integer(value); };
  if (code == Opcode::Sub && is(a, 0)) return b;
  if (code == Opcode::Mul && is(b, -1)) return a;
  return code == Opcode::Mul && is(a, -1) ? b : Operand{};
}

/// In `(-x >> k) + y`, ptxas may shift before it negates. It does not recognise this form.
void write_negation(Kernel& kernel, Operand result, Operand x) {
  kernel.line("add.s32 #,#,1", result, kernel.compute(Width::B32, "not.b32", x));
}

/// Before 13.4, ptxas may shift zeros into a word whose sign it knows to be set. It knows nothing
/// of one that comes straight from memory.
bool may_know_sign(const Kernel& kernel, ir::Value word) {
  return kernel.match(word, Opcode::LoadGlobal) == nullptr &&
         kernel.match(word, Opcode::LoadShared) == nullptr;
}

/// As the high half of a wide shift, which becomes the same one instruction.
void write_signed_shift(Kernel& kernel, Operand result, Operand word, Operand count) {
  const Operand half = kernel.in_register(word);
  const Operand both = kernel.registers.fresh(Width::B64);
  kernel.line("mov.b64 #,{#,#}", both, half, half);
  kernel.line("mov.b64 {_,#},#", result, kernel.compute(Width::B64, "shr.s64", both, count));
}

void write_arithmetic(Kernel& kernel, const Op& op, Operand result) {
  const Scalar scalar = kernel.scalar(op.result());
  const auto [mnemonic, reading] = instruction_for(op.code);
  const std::string_view type = type_for(reading, scalar);
  const Operand a = read(kernel, op.operands[0], reading);
  // The distance from zero, since ptxas decides `-abs(x) > -5` without looking at x.
  if (op.code == Opcode::Abs) return kernel.line("#.# #,#,0,0", mnemonic, type, result, a);

  const bool shifts = op.code == Opcode::Shl || op.code == Opcode::ShrS || op.code == Opcode::ShrU;
  Operand b = shifts ? shift_count(kernel, op.operands[1]) : read(kernel, op.operands[1], reading);
  if (op.code == Opcode::MulHiU && ir::bit_width(scalar) < 16) {
    const Operand product = kernel.compute(Width::B16, "mul.lo.u16", a, b);
    return kernel.line("shr.u16 #,#,#", result, product, ir::bit_width(scalar));
  }
  if (op.code == Opcode::Mul && scalar == Scalar::I64 && b.is_integer())
    return write_wide_product(kernel, result, a, b.value);
  if (const Operand x = negated_operand(op.code, a, b); x && scalar == Scalar::I32)
    return write_negation(kernel, result, x);
  if (op.code == Opcode::ShrS && scalar == Scalar::I32 && may_know_sign(kernel, op.operands[0]))
    return write_signed_shift(kernel, result, a, b);
  const bool is_extreme = mnemonic == "min" || mnemonic == "max";
  if (is_extreme && hides_extreme(kernel, reading, op.operands[0], op.operands[1]))
    return write_hidden_extreme(kernel, mnemonic, type, result, a, b);
  // The assembler refuses to divide by a literal zero.
  if (b.is_integer() && b.value == 0) b = kernel.in_register(b);
  kernel.line("#.# #,#,#", mnemonic, type, result, a, b);
}

void write_bit_arithmetic(Kernel& kernel, const Op& op) {
  if (const std::string_view logic = logic_for(op.code); !logic.empty()) {
    return kernel.line("#.pred #,#,#", logic, kernel.out(op), kernel.in(op.operands[0]),
                       kernel.in(op.operands[1]));
  }
  const Operand wide = kernel.registers.fresh(Width::B16);
  write_arithmetic(kernel, op, wide);
  kernel.line("setp.ne.b16 #,#,0", kernel.out(op), kernel.compute(Width::B16, "and.b16", wide, 1));
}

/// The assembler shares the one wide multiplication between the two halves, as Philox wants them.
void write_half_of_product(Kernel& kernel, const Op& op) {
  const auto [a, b] = std::minmax(op.operands[0], op.operands[1]);
  const Operand product = kernel.compute(Width::B64, "mul.wide.u32", kernel.in(a), kernel.in(b));
  kernel.line(op.code == Opcode::Mul ? "mov.b64 {#,_},#" : "mov.b64 {_,#},#", kernel.out(op),
              product);
}

Reading reading_of(const Op& comparison) {
  return comparison.attribute<Predicate>(0) >= Predicate::LtU ? Reading::Unsigned : Reading::Signed;
}

void write_comparison(Kernel& kernel, const Op& op) {
  static constexpr std::array<std::string_view, 10> names = {"eq", "ne", "lt", "le", "gt",
                                                             "ge", "lt", "le", "gt", "ge"};
  const auto predicate = op.attribute<Predicate>(0);
  const Reading reading = reading_of(op);
  const Operand a = read(kernel, op.operands[0], reading);
  const Operand b = read(kernel, op.operands[1], reading);
  const std::string_view type = type_for(reading, kernel.scalar(op.operands[0]));
  if (predicate != Predicate::Eq || a.width == Width::B64) {
    return kernel.line("setp.#.# #,#,#", names[static_cast<size_t>(predicate)], type,
                       kernel.out(op), a, b);
  }
  // From 12.8, ptxas takes `max(min(x, n), 0) == x` from a flag of the minimum, which knows nothing
  // of the zero. It leaves the opposite comparison alone.
  const Operand differ = kernel.registers.fresh(Width::Predicate);
  kernel.line("setp.ne.# #,#,#", type, differ, a, b);
  kernel.line("not.pred #,#", kernel.out(op), differ);
}

bool selects_hidden_extreme(const Kernel& kernel, const Op& select) {
  const Op* const comparison = kernel.match(select.operands[0], Opcode::Cmp);
  const auto choices = std::span(select.operands).last(2);
  return comparison != nullptr && std::ranges::is_permutation(comparison->operands, choices) &&
         hides_extreme(kernel, reading_of(*comparison), choices[0], choices[1]);
}

void write_select(Kernel& kernel, const Op& op) {
  Operand condition = kernel.in_register(op.operands[0]);
  if (selects_hidden_extreme(kernel, op)) condition = kernel.undecidable(condition);
  const Operand a = kernel.in(op.operands[1]);
  const Operand b = kernel.in(op.operands[2]);
  const Scalar scalar = kernel.scalar(op.result());
  if (scalar == Scalar::I1) {
    const Operand differ = kernel.compute(Width::Predicate, "xor.pred", a, b);
    const Operand flip = kernel.compute(Width::Predicate, "and.pred", differ, condition);
    return kernel.line("xor.pred #,#,#", kernel.out(op), flip, b);
  }
  const bool is_wide_float = scalar == Scalar::F32 || scalar == Scalar::F64;
  const std::string_view type = is_wide_float ? float_type(scalar) : name_of(width_of(scalar));
  kernel.line("selp.# #,#,#,#", type, kernel.out(op), a, b, condition);
}

void write_add_pointer(Kernel& kernel, const Op& op) {
  const Operand base = kernel.in(op.operands[0]);
  Operand offset = kernel.in(op.operands[1]);
  const int64_t stride = op.attribute(0);
  if (offset.is_integer()) {
    const uint64_t bytes = static_cast<uint64_t>(offset.value) * static_cast<uint64_t>(stride);
    return kernel.line("add.s64 #,#,#", kernel.out(op), base, bytes);
  }
  if (offset.width == Width::B32 && stride == static_cast<int32_t>(stride)) {
    // With any other base, the assembler often takes the two halves of a `mad.wide` separately.
    if (std::ranges::count(kernel.function.body.arguments, op.operands[0]) != 0)
      return kernel.line("mad.wide.s32 #,#,#,#", kernel.out(op), offset, stride, base);
    offset = kernel.compute(Width::B64, "mul.wide.s32", offset, stride);
  } else {
    if (offset.width == Width::B32) offset = kernel.compute(Width::B64, "cvt.s64.s32", offset);
    if (stride != 1) {
      const Operand steps = std::exchange(offset, kernel.registers.fresh(Width::B64));
      write_wide_product(kernel, offset, steps, stride);
    }
  }
  kernel.line("add.s64 #,#,#", kernel.out(op), base, offset);
}

}  // namespace

Operand extended(Kernel& kernel, ir::Value value, bool is_signed) {
  const Scalar scalar = kernel.scalar(value);
  const Operand operand = kernel.in(value);
  if (ir::bit_width(scalar) >= 16) return operand;
  if (operand.is_integer()) {
    const auto low_bits = static_cast<int64_t>(ir::truncated(operand.value, scalar));
    return Operand::integer(is_signed ? operand.value : low_bits, Width::B16);
  }
  if (scalar == Scalar::I1) {
    return kernel.compute(Width::B16, "selp.b16", is_signed ? -1 : 1, 0, operand);
  }
  if (is_signed) return kernel.compute(Width::B16, "cvt.s16.s8", operand);
  return kernel.compute(Width::B16, "and.b16", operand, 0xff);
}

void write_integer_op(Kernel& kernel, const Op& op) {
  // The assembler keeps these apart, since an instruction has room for one constant.
  if (const Op* masking = kernel.fused(op.operands[0])) {
    const Operand word = kernel.in(masking->operands[0]);
    return kernel.line("lop3.b32 #,#,#,#,0xea", kernel.out(op), word,
                       kernel.in(masking->operands[1]), kernel.in(op.operands[1]));
  }
  if (op.code == Opcode::Cmp) return write_comparison(kernel, op);
  if (op.code == Opcode::Select) return write_select(kernel, op);
  if (op.code == Opcode::AddPtr) return write_add_pointer(kernel, op);
  if (kernel.is_half_of_product(op)) return write_half_of_product(kernel, op);
  if (kernel.scalar(op.result()) == Scalar::I1) return write_bit_arithmetic(kernel, op);
  write_arithmetic(kernel, op, kernel.out(op));
}

}  // namespace despina::emit::nvptx
