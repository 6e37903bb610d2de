#include "front/prune.h"

#include <vector>

namespace despina::front {
namespace {

using namespace ir;

/// The places that stand for one result of a branch or loop: each list ends with one per result.
std::vector<Values*> channels(Op& op) {
  std::vector<Values*> lists = {&op.results};
  if (op.code == Opcode::If) {
    for (Region& region : op.regions) lists.push_back(&region.yielded());
    return lists;
  }
  lists.push_back(&op.operands);
  lists.push_back(&op.regions.back().yielded());
  for (Region& region : op.regions) lists.push_back(&region.arguments);
  return lists;
}

bool passes_values(const Op& op) {
  return op.code == Opcode::If || op.code == Opcode::For || op.code == Opcode::While;
}

class Pruner {
 public:
  explicit Pruner(size_t value_count) : used_(value_count), implies_(value_count) {}

  void run(Region& body) {
    walk(body, [&](Op& op) { note_uses(op); });
    while (!work_.empty()) {
      const Value value = work_.back();
      work_.pop_back();
      for (const Value implied : implies_[value.id]) use(implied);
    }
    sweep(body);
  }

 private:
  void use(Value value) {
    if (!used_[value.id]) work_.push_back(value);
    used_[value.id] = true;
  }

  void note_uses(Op& op) {
    if (op.code == Opcode::Yield) return;
    if (passes_values(op)) return note_channels(op);
    for (const Value operand : op.operands) use(operand);
    for (const Region& region : op.regions) {
      for (const Value yielded : region.yielded()) use(yielded);
    }
  }

  void note_channels(Op& op) {
    const size_t count = op.results.size();
    const size_t controlling = op.operands.size() - (op.code == Opcode::If ? 0 : count);
    for (size_t index = 0; index < controlling; ++index) use(op.operands[index]);
    if (op.code == Opcode::While) use(op.regions.front().yielded().front());
    for (const Values* list : channels(op)) {
      for (size_t index = 0; index < count; ++index) {
        implies_[op.results[index].id].push_back((*list)[list->size() - count + index]);
      }
    }
    if (op.code == Opcode::If) return;
    for (const Region& region : op.regions) {
      const size_t first = region.arguments.size() - count;
      for (size_t index = 0; index < count; ++index) {
        implies_[region.arguments[first + index].id].push_back(op.results[index]);
      }
    }
  }

  void sweep(Region& region) {
    std::erase_if(region.ops, [&](const Op& op) {
      return op.code == Opcode::Constant && !used_[op.result().id];
    });
    for (Op& op : region.ops) {
      if (passes_values(op)) drop_unused_channels(op);
      for (Region& inner : op.regions) sweep(inner);
    }
  }

  void drop_unused_channels(Op& op) {
    const Values results = op.results;
    for (Values* list : channels(op)) {
      const size_t first = list->size() - results.size();
      size_t kept = first;
      for (size_t index = 0; index < results.size(); ++index) {
        if (used_[results[index].id]) (*list)[kept++] = (*list)[first + index];
      }
      list->resize(kept);
    }
  }

  std::vector<bool> used_;
  std::vector<Values> implies_;
  Values work_;
};

}  // namespace

void prune_unused_results(Function& function) {
  Pruner(function.types.size()).run(function.body);
}

}  // namespace despina::front
