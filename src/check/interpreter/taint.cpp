#include "check/interpreter/taint.h"

#include <algorithm>

#include "despina/ir/builder.h"
#include "ir/vectorised.h"

namespace despina::check::interpreter {
namespace {

using ir::Opcode;
using ir::Scalar;

/// A mark is one of these plus an instruction's position, so the graver of two is the greater.
enum Cause : uint64_t {
  kTruncation = uint64_t{1} << 62,
  kOverflow = uint64_t{2} << 62,
  kZeroDivisor = uint64_t{3} << 62,
};

uint64_t cause_of(uint64_t mark) {
  return mark & kZeroDivisor;
}

uint64_t unless_overflow(uint64_t mark) {
  return cause_of(mark) == kOverflow ? 0 : mark;
}

bool divides(Opcode code) {
  return code == Opcode::DivS || code == Opcode::DivU || code == Opcode::RemS ||
         code == Opcode::RemU;
}

bool may_overflow(const ir::ScalarOp& op) {
  const bool arithmetic =
      op.code == Opcode::Add || op.code == Opcode::Sub || op.code == Opcode::Mul;
  return arithmetic && op.result == Scalar::I32 &&
         op.attribute != ir::attribute(ir::Arithmetic::Unsigned);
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

/// Zero if the division is beyond doubt.
uint64_t cause_in_division(const ir::ScalarOp& op, uint64_t a, uint64_t b) {
  if (b == 0) return kZeroDivisor;
  const bool is_signed = op.code == Opcode::DivS || op.code == Opcode::RemS;
  if (!is_signed || ir::sign_extended(a ^ b, op.result) >= 0) return 0;
  return ir::evaluate({Opcode::RemS, op.result, op.result}, a, b) != 0 ? kTruncation : uint64_t{0};
}

/// Whether a sound operand makes the result what it would be if the marked one were right.
bool overrides(const ir::ScalarOp& op, uint64_t sound, uint64_t marked, uint64_t mark) {
  switch (op.code) {
    case Opcode::Or: return sound == ir::truncated(~uint64_t{0}, op.result);
    case Opcode::Mul: return sound == 0;
    case Opcode::And:
      // Wrapping leaves the low bits right.
      return sound == 0 ||
             (cause_of(mark) == kOverflow && op.result == Scalar::I32 && sound <= INT32_MAX);
    case Opcode::MaxS:
      // Kernels clamp a quotient that may be negative.
      return cause_of(mark) == kTruncation && ir::evaluate(op, sound, marked) == sound;
    default: return false;
  }
}

struct Wording {
  std::string_view kind;
  std::string_view event;
  std::string_view remedy;
};

Wording wording_of(uint64_t mark) {
  switch (cause_of(mark)) {
    case kZeroDivisor: return {"division by zero", "the divisor is zero", ""};
    case kOverflow:
      return {"overflow", "this int32 arithmetic wraps around",
              "; widen an operand first, with .to(tl.int64), or launch with wide_offsets=True"};
    default:
      return {"negative quotient", "this division rounds toward zero",
              "; Python, and so a constexpr, would round down"};
  }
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
    const ConstElements a = values(instruction.inputs[0]);
    const ConstElements b = values(instruction.inputs[1]);
    for (size_t lane = 0; lane < std::max(a.size(), b.size()); ++lane) {
      if (cause_in_division(instruction.scalar, at(a, lane), at(b, lane)) != 0) return true;
    }
    return false;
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
    case Action::Copy: copy_box(instruction.box, input(0), output); break;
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
    uint64_t cause = 0;
    if (divides(code)) {
      cause = cause_in_division(instruction.scalar, a, b);
    } else if (excess(code, a, b) != 0) {
      cause = kOverflow;
    }
    if (cause > cause_of(output[lane])) output[lane] = cause | position;
  }
}

uint64_t Taint::inherited(const Instruction& instruction, size_t lane) {
  const auto mark_of = [&](size_t index) { return at(marks(instruction.inputs[index]), lane); };
  const auto value_of = [&](size_t index) { return at(values(instruction.inputs[index]), lane); };
  uint64_t mark = 0;
  for (size_t index = 0; index < instruction.inputs.size(); ++index) {
    mark = std::max(mark, mark_of(index));
  }
  if (mark == 0 || instruction.action == Action::Call) return unless_overflow(mark);

  const ir::ScalarOp& op = instruction.scalar;
  if (op.code == Opcode::Select) mark = std::max(mark_of(0), mark_of(value_of(0) != 0 ? 1 : 2));
  if (instruction.inputs.size() == 2) {
    const size_t other = mark_of(0) == 0 ? 0 : 1;
    if (mark_of(other) == 0 && overrides(op, value_of(other), value_of(1 - other), mark)) return 0;
  }
  const bool drops_high_bits = op.code == Opcode::Trunc && op.operand == Scalar::I32;
  return ir::is_float(op.result) || drops_high_bits ? unless_overflow(mark) : mark;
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
  } else if (op.code == Opcode::Position) {
    output[0] = marks(instruction.inputs[0])[0];
  } else if (op.code == Opcode::Extract) {
    extract(operand(0, marks(instruction.inputs[0])), op.attribute<int>(0),
            values(instruction.inputs[1])[0], output);
    for (uint64_t& mark : output) mark = std::max(mark, marks(instruction.inputs[1])[0]);
  } else if (op.code == Opcode::Dot) {
    spread_over_dot(instruction);
  } else if (op.code == Opcode::Histogram) {
    const ConstElements counted = values(instruction.inputs[1]);
    uint64_t mark = std::ranges::max(marks(instruction.inputs[1]));
    for (size_t lane = 0; lane < counted.size(); ++lane) {
      if (counted[lane] != 0) mark = std::max(mark, marks(instruction.inputs[0])[lane]);
    }
    std::ranges::fill(output, unless_overflow(mark));
  } else if (op.code == Opcode::Assert) {
    check_effect(instruction);
  }
}

/// A marked element of `a` spoils a row of the result, and one of `b` a column.
void Taint::spread_over_dot(const Instruction& instruction) {
  const ir::Type& a = context_.function.type(instruction.op->operands[0]);
  const Elements output = marks(*instruction.output);
  const auto m = static_cast<size_t>(a.dim(a.rank() - 2));
  const auto k = static_cast<size_t>(a.dim(a.rank() - 1));
  const ConstElements left = marks(instruction.inputs[0]);
  const ConstElements right = marks(instruction.inputs[1]);
  std::vector<uint64_t> rows(left.size() / k);
  std::vector<uint64_t> columns(right.size() / k);
  const size_t n = output.size() / rows.size();
  for (size_t at = 0; at < left.size(); ++at) rows[at / k] = std::max(rows[at / k], left[at]);
  for (size_t at = 0; at < right.size(); ++at) {
    uint64_t& column = columns[at / (k * n) * n + at % n];
    column = std::max(column, right[at]);
  }
  const ConstElements added = marks(instruction.inputs[2]);
  for (size_t at = 0; at < output.size(); ++at) {
    output[at] = std::max({added[at], rows[at / n], columns[at / (m * n) * n + at % n]});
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
    const uint64_t stored = unless_overflow(mark_of(instruction.inputs.size() - 1, lane));
    if (site.writes() && stored != 0) report(stored, op, lane, "the value of ");
  }
}

void Taint::check_effect(const Instruction& instruction) {
  for (const BufferId input : instruction.inputs) {
    const uint64_t mark = unless_overflow(std::ranges::max(marks(input)));
    if (mark != 0) report(mark, *instruction.op, 0, "");
  }
}

void Taint::report(uint64_t mark, const ir::Op& user, size_t lane, const std::string& part) {
  const ir::Op& cause = *context_.code.instructions[mark - cause_of(mark)].op;
  const auto [kind, event, remedy] = wording_of(mark);
  Faults& faults = context_.faults;
  if (!faults.is_new(kind, cause)) return;

  const auto site = context_.sites.find(&user);
  const bool is_access = site != context_.sites.end();
  std::string detail = "in ";
  detail += is_access ? faults.lane(program_, context_.function.type(user.operands[0]), lane)
                      : faults.program(program_);
  detail += ", " + std::string(event) + " and the result reaches " + part + faults.operation(user);
  if (is_access && !site->second.origins.empty()) {
    detail += ", through '" + context_.function.parameters[site->second.origins[0]].name + "'";
  }
  detail += remedy;
  if (cause_of(mark) == kTruncation) {
    faults.advise(kind, cause, detail);
  } else {
    faults.report(kind, cause, detail);
  }
}

}  // namespace despina::check::interpreter
