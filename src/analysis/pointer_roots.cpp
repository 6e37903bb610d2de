#include "analysis/pointer_roots.h"

#include <span>
#include <utility>

namespace despina::analysis {

using namespace ir;

namespace {

/// Whether it gives the pointers of its first operand, moved or in another order.
bool passes_pointers_on(Opcode code) {
  return code == Opcode::AddPtr || code == Opcode::Broadcast || code == Opcode::Reshape ||
         code == Opcode::Permute || code == Opcode::Hint;
}

}  // namespace

PointerRoots::PointerRoots(const Function& function)
    : function_(function), definitions_(definitions(function)), roots_(function.types.size()) {
  const Values& parameters = function.body.arguments;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (function.scalar(parameters[i]) == Scalar::Ptr) roots_[parameters[i].id] = i;
  }
  visit(function.body);
}

void PointerRoots::visit(const Region& region) {
  for (const Op& op : region.ops) {
    if (passes_pointers_on(op.code)) roots_[op.result().id] = roots_[op.operands[0].id];
    if (op.code == Opcode::For) enter(op);
    for (const Region& inner : op.regions) visit(inner);
  }
}

void PointerRoots::enter(const Op& loop) {
  const Region& body = loop.regions[0];
  for (size_t i = 0; i < loop.results.size(); ++i) {
    Advance advance{&loop, loop.operands[kLoopBounds + i]};
    if (!roots_[advance.initial.id]) continue;
    Value next = body.yielded()[i];
    for (; definition(next) != nullptr && definition(next)->code == Opcode::AddPtr;
         next = definition(next)->operands[0]) {
      advance.steps.push_back(definition(next));
    }
    if (next != body.arguments[i + 1]) continue;
    roots_[next.id] = roots_[loop.results[i].id] = roots_[advance.initial.id];
    advances_[next] = advance;
    advances_[loop.results[i]] = std::move(advance);
  }
}

std::vector<bool> PointerRoots::complete_parameters() const {
  std::vector<bool> is_complete(function_.parameters.size(), true);
  const auto lose = [&](std::span<const Value> values) {
    for (const Value value : values) {
      if (const std::optional<size_t> root = roots_[value.id]) is_complete[*root] = false;
    }
  };
  walk(function_.body, [&](const Op& op) {
    if (op.code == Opcode::Yield) return;
    if (op.code != Opcode::For) {
      const bool follows_first = passes_pointers_on(op.code) || is_access(op.code);
      lose(std::span(op.operands).subspan(follows_first ? 1 : 0));
      for (const Region& region : op.regions) lose(region.yielded());
      return;
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (!roots_[op.results[i].id])
        lose(Values{op.operands[kLoopBounds + i], op.regions[0].yielded()[i]});
    }
  });
  return is_complete;
}

}  // namespace despina::analysis
