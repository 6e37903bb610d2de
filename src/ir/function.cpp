#include "despina/ir/function.h"

#include <algorithm>

namespace despina::ir {
namespace {

uint32_t intern(std::vector<std::string>& names, const std::string& name) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found != names.end()) return static_cast<uint32_t>(found - names.begin());
  names.push_back(name);
  return static_cast<uint32_t>(names.size() - 1);
}

}  // namespace

Level Function::level() const {
  if (threads != 0) return Level::Thread;
  return block.thread_bits != 0 ? Level::Scheduled : Level::Tile;
}

Layout Function::layout(Value value) const {
  const uint32_t number = type(value).layout();
  return number == 0 ? Layout{} : layouts[number - 1];
}

Value Function::new_value(Type type) {
  types.push_back(type);
  return Value{static_cast<uint32_t>(types.size() - 1)};
}

Value Function::add_parameter(Parameter parameter, Scalar scalar) {
  parameters.push_back(std::move(parameter));
  return body.arguments.emplace_back(new_value(scalar));
}

Location Function::add_location(const SourceFrame& frame, Location caller) {
  positions.push_back(
      {intern(names, frame.file), intern(names, frame.function), frame.line, frame.column, caller});
  return static_cast<Location>(positions.size() - 1);
}

std::vector<SourceFrame> Function::frames(Location location) const {
  std::vector<SourceFrame> chain;
  while (location != Location::Unknown) {
    const SourcePosition& at = positions[static_cast<size_t>(location)];
    chain.push_back({names[at.file], names[at.function], at.line, at.column});
    location = at.caller;
  }
  return chain;
}

int Function::shared_bytes() const {
  int end = 0;
  for (const SharedBuffer& buffer : buffers) end = std::max(end, buffer.offset + buffer.bytes);
  return end;
}

bool has_effects(const Op& op) {
  switch (op.code) {
    case Opcode::InlineAsm: return !op.attribute<bool>(1);
    case Opcode::Load: return op.attribute<bool>(2);
    case Opcode::LoadGlobal: return op.attribute<bool>(3);
    // Such a loop may be waiting for another program, so its ending is itself an effect.
    case Opcode::While: return true;
    default: break;
  }
  if (has(op.code, Writes)) return true;
  return std::ranges::any_of(op.regions, [](const Region& region) {
    return std::ranges::any_of(region.ops, has_effects);
  });
}

bool is_marked(const Op& op, Arithmetic mark) {
  const bool takes_one = op.code == Opcode::Add || op.code == Opcode::Sub || op.code == Opcode::Mul;
  return takes_one && !op.attributes.empty() && op.attribute<Arithmetic>(0) == mark;
}

std::span<const Value> own_operands(const Function& function, const Op& op) {
  size_t count = op.operands.size();
  while (count > 0 && function.type(op.operands[count - 1]).kind() == Kind::Scratch) --count;
  return std::span(op.operands).first(count);
}

Type printed_type(const Function& function, const Op& print, size_t operand) {
  const Type type = function.type(print.operands[operand]);
  if (print.code == Opcode::Print) return type;
  return {type.scalar(), std::span(print.attributes).subspan(1)};
}

LoopRole role_of(const Op& op) {
  const bool has_role = op.code == Opcode::For && op.attributes.size() > kLoopRole;
  return has_role ? op.attribute<LoopRole>(kLoopRole) : LoopRole::Plain;
}

std::vector<const Op*> definitions(const Function& function) {
  std::vector<const Op*> defined_by(function.types.size());
  walk(function.body, [&](const Op& op) {
    for (const Value result : op.results) defined_by[result.id] = &op;
  });
  return defined_by;
}

std::vector<int> use_counts(const Function& function) {
  std::vector<int> counts(function.types.size());
  walk(function.body, [&](const Op& op) {
    for (const Value operand : op.operands) ++counts[operand.id];
  });
  return counts;
}

}  // namespace despina::ir
