#include "check/interpreter/taint.h"

#include <algorithm>

#include "despina/ir/builder.h"
#include "ir/vectorised.h"

namespace despina::check::interpreter {
namespace {

using ir::Opcode;
using ir::Scalar;

/// A mark is an instruction's position plus one. This bit makes a division the greater of two.
constexpr uint64_t kDivision = uint64_t{1} << 63;

uint64_t division_only(uint64_t mark) {
  return mark >= kDivision ? mark : 0;
}

bool divides(Opcode code) {
  return code == Opcode::DivS || code == Opcode::DivU || code == Opcode::RemS ||
         code == Opcode::RemU;
}

bool may_overflow(const ir::ScalarOp& op) {
  const bool arithmetic =
      op.code == Opcode::Add || op.code == Opcode::Sub || op.code == Opcode::Mul;
  return arithmetic && op.result == Scalar::I32 && op.attribute == 0;
}

/// Not zero if the exact result does not fit in an int32.
uint64_t excess(Opcode code, uint64_t a, uint64_t b) {
  const int64_t x = static_cast<int32_t>(a);
  const int64_t y = static_cast<int32_t>(b);
  int64_t exact = x * y;
  if (code != Opcode::Mul) exact = code == Opcode::Add ? x + y : x - y;
  return static_cast<uint64_t>(exact - INT32_MIN) >> 32;
}

template <Opcode kCode>
uint64_t any_excess(ConstElements a, ConstElements b) {
  const size_t period = std::min(a.size(), b.size());
  uint64_t any = 0;
  for (size_t start = 0; start < std::max(a.size(), b.size()); start += period) {
    const uint64_t* x = &a[start & (a.size() - 1)];
    const uint64_t* y = &b[start & (b.size() - 1)];
    for (size_t lane = 0; lane < period; ++lane) any |= excess(kCode, x[lane], y[lane]);
  }
  return any;
}

DESPINA_VECTORISED bool any_overflows(Opcode code, ConstElements a, ConstElements b) {
  if (code == Opcode::Add) return any_excess<Opcode::Add>(a, b) != 0;
  if (code == Opcode::Sub) return any_excess<Opcode::Sub>(a, b) != 0;
  return any_excess<Opcode::Mul>(a, b) != 0;
}

/// Whether a sound operand of this value makes the result what it would be without the fault.
bool overrides(const ir::ScalarOp& op, uint64_t sound, uint64_t mark) {
  if (op.code == Opcode::Or) return sound == ir::truncated(~uint64_t{0}, op.result);
  if (op.code != Opcode::And && op.code != Opcode::Mul) return false;
  // Wrapping leaves the low bits right.
  const bool keeps_low_bits =
      op.code == Opcode::And && op.result == Scalar::I32 && sound <= INT32_MAX;
  return sound == 0 || (keeps_low_bits && mark < kDivision);
}

}  // namespace

ConstElements Taint::values(BufferId buffer) const {
  const Buffer& place = context_.code.buffers[buffer];
  return {arena_ + place.offset, place.size};
}

Elements Taint::marks(BufferId buffer) {
  const Buffer& place = context_.code.buffers[buffer];
  return {shadow_.data() + place.offset, place.size};
}

bool Taint::starts_taint(const Instruction& instruction) const {
  if (instruction.action != Action::Map) return false;
  if (divides(instruction.scalar.code)) {
    return std::ranges::count(values(instruction.inputs[1]), 0) != 0;
  }
  return may_overflow(instruction.scalar) &&
         any_overflows(instruction.scalar.code, values(instruction.inputs[0]),
                       values(instruction.inputs[1]));
}

void Taint::step(size_t position) {
  const Instruction& instruction = context_.code.instructions[position];
  if (shadow_.empty()) {
    if (!starts_taint(instruction)) return;
    shadow_.resize(context_.code.arena_size);
  }
  const auto input = [&](size_t index) { return marks(instruction.inputs[index]); };
  const auto lane = [&] { return values(instruction.inputs[1])[0]; };
  const Elements output = instruction.output ? marks(*instruction.output) : Elements();
  switch (instruction.action) {
    case Action::Map:
    case Action::Call: spread_elementwise(position); break;
    case Action::Move: move(instruction.movement, input(0), output); break;
    case Action::Interleave: interleave(instruction.bit, input(0), input(1), output); break;
    case Action::Extract: output[0] = input(0)[lane()]; break;
    case Action::Insert: output[lane()] = input(0)[0]; break;
    case Action::JumpUnless:
    case Action::EnterLoop: check_effect(instruction); break;
    case Action::RepeatLoop: input(0)[0] = std::max(input(0)[0], input(2)[0]); break;
    case Action::Tile: spread_over_tile(instruction); break;
    default: break;
  }
}

void Taint::spread_elementwise(size_t position) {
  const Instruction& instruction = context_.code.instructions[position];
  const Elements output = marks(*instruction.output);
  for (size_t lane = 0; lane < output.size(); ++lane) output[lane] = inherited(instruction, lane);
  if (!starts_taint(instruction)) return;

  const Opcode code = instruction.scalar.code;
  for (size_t lane = 0; lane < output.size(); ++lane) {
    const uint64_t a = at(values(instruction.inputs[0]), lane);
    const uint64_t b = at(values(instruction.inputs[1]), lane);
    if (divides(code)) {
      if (b == 0 && output[lane] < kDivision) output[lane] = kDivision | (position + 1);
    } else if (output[lane] == 0 && excess(code, a, b) != 0) {
      output[lane] = position + 1;
    }
  }
}

uint64_t Taint::inherited(const Instruction& instruction, size_t lane) {
  const auto mark_of = [&](size_t index) { return at(marks(instruction.inputs[index]), lane); };
  const auto value_of = [&](size_t index) { return at(values(instruction.inputs[index]), lane); };
  uint64_t mark = 0;
  for (size_t index = 0; index < instruction.inputs.size(); ++index) {
    mark = std::max(mark, mark_of(index));
  }
  if (mark == 0 || instruction.action == Action::Call) return division_only(mark);

  const ir::ScalarOp& op = instruction.scalar;
  if (op.code == Opcode::Select) mark = std::max(mark_of(0), mark_of(value_of(0) != 0 ? 1 : 2));
  if (instruction.inputs.size() == 2) {
    const size_t other = mark_of(0) == 0 ? 0 : 1;
    if (mark_of(other) == 0 && overrides(op, value_of(other), mark)) return 0;
  }
  const bool drops_high_bits = op.code == Opcode::Trunc && op.operand == Scalar::I32;
  return ir::is_float(op.result) || drops_high_bits ? division_only(mark) : mark;
}

void Taint::spread_over_tile(const Instruction& instruction) {
  const ir::Op& op = *instruction.op;
  const Elements output = instruction.output ? marks(*instruction.output) : Elements();
  std::ranges::fill(output, 0);
  const auto operand = [&](size_t index, ConstElements elements) {
    return Operand{context_.function.type(op.operands[index]), elements};
  };
  if (context_.sites.contains(&op)) {
    check_access(instruction);
  } else if (op.code == Opcode::Gather) {
    gather(operand(0, marks(instruction.inputs[0])), operand(1, values(instruction.inputs[1])),
           op.attribute<int>(0), output);
    std::ranges::transform(output, marks(instruction.inputs[1]), output.begin(), std::ranges::max);
  } else if (op.code == Opcode::Assert) {
    check_effect(instruction);
  }
}

void Taint::check_access(const Instruction& instruction) {
  const ir::Op& op = *instruction.op;
  const Site& site = context_.sites.at(&op);
  const auto mark_of = [&](size_t index, size_t lane) {
    return at(marks(instruction.inputs[index]), lane);
  };
  for (size_t lane = 0; lane < values(instruction.inputs[0]).size(); ++lane) {
    if (mark_of(1, lane) != 0) report(mark_of(1, lane), op, lane, "the mask of ");
    if (at(values(instruction.inputs[1]), lane) == 0) {
      if (!site.writes()) marks(*instruction.output)[lane] = mark_of(2, lane);
      continue;
    }
    if (mark_of(0, lane) != 0) report(mark_of(0, lane), op, lane, "the address of ");
    const uint64_t stored = division_only(mark_of(instruction.inputs.size() - 1, lane));
    if (site.writes() && stored != 0) report(stored, op, lane, "the value of ");
  }
}

void Taint::check_effect(const Instruction& instruction) {
  for (const BufferId input : instruction.inputs) {
    const uint64_t mark = division_only(std::ranges::max(marks(input)));
    if (mark != 0) report(mark, *instruction.op, 0, "");
  }
}

void Taint::report(uint64_t mark, const ir::Op& user, size_t lane, const std::string& part) {
  const ir::Op& cause = *context_.code.instructions[(mark & ~kDivision) - 1].op;
  const std::string_view kind = mark >= kDivision ? "division by zero" : "overflow";
  Faults& faults = context_.faults;
  if (!faults.is_new(kind, cause)) return;

  const auto site = context_.sites.find(&user);
  const bool is_access = site != context_.sites.end();
  std::string detail = "in ";
  detail += is_access ? faults.lane(program_, context_.function.type(user.operands[0]), lane)
                      : faults.program(program_);
  detail += mark >= kDivision ? ", the divisor is zero" : ", this int32 arithmetic wraps around";
  detail += " and the result reaches " + part + faults.operation(user);
  if (is_access && !site->second.origins.empty()) {
    detail += ", through '" + context_.function.parameters[site->second.origins[0]].name + "'";
  }
  if (mark < kDivision) detail += "; widen an operand first, with .to(tl.int64)";
  faults.report(kind, cause, detail);
}

}  // namespace despina::check::interpreter
