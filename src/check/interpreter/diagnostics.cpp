#include "check/interpreter/diagnostics.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cinttypes>
#include <cstdio>

#include "despina/ir/builder.h"
#include "ir/evaluate.h"

namespace despina::check::interpreter {
namespace {

using ir::HintKind;
using ir::Scalar;

/// How much an element exceeds the one before it along `axis`, where there is one.
uint64_t rise(const Operand& value, int axis, size_t index) {
  const size_t before = index - static_cast<size_t>(value.type.stride(axis));
  return ir::truncated(value.elements[index] - value.elements[before], value.type.scalar());
}

/// The IR does not know what a pointer points to, so a step of any element's size will do.
bool continues_run(const Operand& value, int axis, size_t index) {
  if (coordinate(value.type, axis, index) == 0) return false;
  const uint64_t step = rise(value, axis, index);
  return value.type.scalar() == Scalar::Ptr ? std::has_single_bit(step) && step <= 8 : step == 1;
}

bool starts_run(const Operand& value, size_t index) {
  for (int axis = 0; axis < value.type.rank(); ++axis) {
    if (continues_run(value, axis, index)) return false;
  }
  return true;
}

/// What is wrong with one element under the hint's figure for `axis`; empty if nothing is.
std::string breach(HintKind kind, uint64_t figure, const Operand& value, int axis, size_t index) {
  if (kind == HintKind::MultipleOf) {
    if (value.type.scalar() == Scalar::Ptr)
      figure = std::min<uint64_t>(figure, ir::kMostHintedAlignment);
    if (value.elements[index] % figure == 0 || !starts_run(value, index)) return {};
    return "is no multiple of " + std::to_string(figure) + ", as multiple_of claims";
  }
  if (!value.type.is_tile() || coordinate(value.type, axis, index) % figure == 0) return {};
  if (kind == HintKind::MaxContiguous) {
    if (continues_run(value, axis, index)) return {};
    return "breaks the run of " + std::to_string(figure) + " that max_contiguous claims";
  }
  if (rise(value, axis, index) == 0) return {};
  return "breaks the run of " + std::to_string(figure) + " equal values that max_constancy claims";
}

std::string formatted(ir::PrintFormat format, uint64_t bits, Scalar scalar) {
  switch (format) {
    case ir::PrintFormat::Float: return std::to_string(ir::float_value(bits, scalar));
    case ir::PrintFormat::Unsigned: return std::to_string(bits);
    case ir::PrintFormat::Signed: return std::to_string(ir::sign_extended(bits, scalar));
    case ir::PrintFormat::Hex: break;
  }
  std::array<char, 32> text{};
  if (ir::is_float(scalar)) {
    std::snprintf(text.data(), text.size(), "%a", ir::float_value(bits, scalar));
  } else {
    std::snprintf(text.data(), text.size(), "0x%0*" PRIx64, ir::bit_width(scalar) / 4, bits);
  }
  return text.data();
}

}  // namespace

void check_hint(const ir::Op& hint, const Operand& value, ProgramNumber program, Faults& faults) {
  const Scalar scalar = value.type.scalar();
  if (ir::is_float(scalar) || !faults.is_new("false hint", hint)) return;
  for (size_t index = 0; index < value.elements.size(); ++index) {
    for (int axis = 0; axis < std::max(value.type.rank(), 1); ++axis) {
      const std::string wrong = breach(hint.attribute<HintKind>(0),
                                       hint.attribute<uint64_t>(1 + axis), value, axis, index);
      if (wrong.empty()) continue;
      const auto format = scalar == Scalar::Ptr ? ir::PrintFormat::Hex : ir::PrintFormat::Signed;
      faults.report("false hint", hint,
                    "in " + faults.lane(program, value.type, index) + ", the value " +
                        formatted(format, value.elements[index], scalar) + " " + wrong);
      return;
    }
  }
}

void check_condition(const ir::Op& op, const Operand& condition, ProgramNumber program,
                     Faults& faults) {
  const auto failing = std::ranges::find(condition.elements, 0);
  if (failing == condition.elements.end()) return;
  const std::string where =
      faults.lane(program, condition.type, failing - condition.elements.begin());
  if (op.code == ir::Opcode::Assert) faults.stop("assertion failed", op, op.text + ", in " + where);
  faults.report("false hint", op, "in " + where + ", the condition given to assume is false");
}

uint64_t checked_position(const ir::Op& op, const Operand& index, ProgramNumber program,
                          Faults* faults) {
  const int64_t given = ir::sign_extended(index.elements[0], index.type.scalar());
  const int64_t length = op.attribute(0);
  if (given >= -length && given < length) return given < 0 ? given + length : given;
  if (faults != nullptr) {
    faults->report("index out of range", op,
                   "in " + faults->program(program) + ", the index is " + std::to_string(given) +
                       " and the axis has " + std::to_string(length) + " elements");
  }
  return length;
}

std::string printed_line(const ir::Op& print, std::span<const Operand> values, size_t index,
                         const Grid& program) {
  std::string line = "pid (" + std::to_string(program[0]) + ", " + std::to_string(program[1]) +
                     ", " + std::to_string(program[2]) + ")";
  if (values.empty()) return line + print.text + "\n";

  line += " idx (";
  const ir::Type& type = values.front().type;
  for (int axis = 0; axis < type.rank(); ++axis) {
    const std::string digits = std::to_string(coordinate(type, axis, index));
    if (axis != 0) line += ", ";
    line.append(std::to_string(type.dim(axis) - 1).size() - digits.size(), ' ');
    line += digits;
  }
  line += ")" + print.text;
  for (size_t each = 0; each < values.size(); ++each) {
    if (each != 0) line += ", ";
    line += formatted(print.attribute<ir::PrintFormat>(each), values[each].elements[index],
                      values[each].type.scalar());
  }
  return line + "\n";
}

}  // namespace despina::check::interpreter
