#include "emit/ptx/liveness.h"

#include <algorithm>

namespace despina::emit::nvptx {

using ir::Opcode;

Position count_ops(const ir::Region& region) {
  Position count = 0;
  ir::walk(region, [&](const ir::Op&) { ++count; });
  return count;
}

Liveness::Liveness(const ir::Function& function, std::span<const ir::Op* const> folded)
    : folded_(folded), values_(function.types.size()) {
  uses_.reserve(2 * values_.size());
  visit(function.body);
}

bool Liveness::needed_after(ir::Value value, Position position,
                            std::span<const Span> skipped) const {
  for (uint32_t index = values_[value.id].last_use; uses_[index].position > position;
       index = uses_[index].previous) {
    const Position at = uses_[index].position;
    const auto holds_use = [&](Span span) { return span.first <= at && at <= span.last; };
    if (std::ranges::none_of(skipped, holds_use)) return true;
  }
  return false;
}

Span Liveness::lifetime(ir::Value value) const {
  const Facts& facts = values_[value.id];
  return {facts.defined, std::max(facts.defined, uses_[facts.last_use].position)};
}

void Liveness::use_at(ir::Value value, Position position) {
  uint32_t& last = values_[value.id].last_use;
  if (uses_[last].position >= position) return;
  uses_.push_back({position, last});
  last = static_cast<uint32_t>(uses_.size() - 1);
}

void Liveness::use(ir::Value value) {
  if (const ir::Op* definition = folded_[value.id]) {
    for (const ir::Value operand : definition->operands) use(operand);
    return;
  }
  // What comes from outside a loop must last through all of it.
  for (const Span loop : loops_) {
    if (loop.first > values_[value.id].defined) return use_at(value, loop.last);
  }
  use_at(value, position_);
}

void Liveness::define(std::span<const ir::Value> values) {
  for (const ir::Value value : values) values_[value.id].defined = position_;
}

void Liveness::link(std::span<const ir::Value> from, std::span<const ir::Value> to) {
  for (size_t back = 1; back <= std::min(from.size(), to.size()); ++back) {
    values_[from[from.size() - back].id].successor = to[to.size() - back];
  }
}

void Liveness::visit_loop(const ir::Op& op) {
  Span loop{position_, position_};
  for (const ir::Region& region : op.regions) loop.last += count_ops(region);
  loops_.push_back(loop);

  const ir::Region& body = op.regions.back();
  const auto carried = std::span(body.arguments).last(op.results.size());
  link(op.operands, carried);
  if (op.code == Opcode::For) {
    use(op.operands[1]);
    use(op.operands[2]);
    use_at(body.arguments.front(), loop.last);
  } else {
    const ir::Region& test = op.regions.front();
    visit(test);
    // They must survive the test, for the body and the results.
    for (const ir::Value argument : test.arguments) use_at(argument, position_ + 1);
  }
  visit(body);
  link(body.yielded(), carried);
  link(carried, op.results);
  loops_.pop_back();
}

void Liveness::visit(const ir::Region& region) {
  define(region.arguments);
  for (const ir::Op& op : region.ops) {
    ++position_;
    for (const ir::Value operand : op.operands) use(operand);
    switch (op.code) {
      case Opcode::For:
      case Opcode::While: visit_loop(op); break;
      case Opcode::If:
        for (const ir::Region& branch : op.regions) {
          visit(branch);
          link(branch.yielded(), op.results);
        }
        break;
      case Opcode::Bitcast:
      case Opcode::Wgmma:
      case Opcode::WgmmaFence:
      case Opcode::WgmmaWait: link(op.operands, op.results); break;
      default: break;
    }
    define(op.results);
  }
}

}  // namespace despina::emit::nvptx
