#include "gpu/layout/sum_chains.h"

#include <map>

namespace despina::gpu {

using namespace ir;

SumChains::SumChains(const Function& function)
    : function_(function),
      counts_(use_counts(function)),
      only_uses_(function.types.size()),
      parents_(function.types.size()) {
  visit(function.body);
  const auto hand_on = [&](Value sums) {
    if (const Value after = next(sums)) unite(sums, after);
  };
  walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::MmaAsync || op.code == Opcode::MmaBegin || op.code == Opcode::MmaWait) {
      for (const Value result : op.results) hand_on(result);
    }
    for (size_t i = 0; op.code == Opcode::For && i < op.results.size(); ++i) {
      const Value argument = op.regions[0].arguments[i + 1];
      if (!stays(argument)) continue;
      unite(argument, op.results[i]);
      unite(argument, op.regions[0].yielded()[i]);
      hand_on(argument);
      hand_on(op.results[i]);
    }
  });
  find_mixed();
}

Value SumChains::chain_of(Value sums) const {
  while (parents_[sums.id]) sums = parents_[sums.id];
  return sums;
}

const Op* SumChains::product_after(Value sums) const {
  const auto [op, position] = only_uses_[sums.id];
  return op != nullptr && op->code == Opcode::MmaAsync && position == 2 ? op : nullptr;
}

void SumChains::visit(const Region& region) {
  std::set<Value> own(region.arguments.begin(), region.arguments.end());
  for (const Op& op : region.ops) {
    for (size_t position = 0; position < op.operands.size(); ++position) {
      const Value operand = op.operands[position];
      if (counts_[operand.id] == 1 && own.contains(operand))
        only_uses_[operand.id] = {&op, position};
    }
    for (const Region& inner : op.regions) visit(inner);
    if (op.code == Opcode::For) find_staying(op);
    own.insert(op.results.begin(), op.results.end());
  }
}

void SumChains::find_staying(const Op& loop) {
  const Region& body = loop.regions[0];
  for (size_t i = 0; i < loop.results.size(); ++i) {
    const Value argument = body.arguments[i + 1];
    Value last = argument;
    while (const Value after = next(last)) last = after;
    const bool comes_round = last != argument && last == body.yielded()[i] && counts_[last.id] == 1;
    if (comes_round || function_.type(argument).kind() == Kind::Pending) staying_.insert(argument);
  }
}

Value SumChains::next(Value sums) const {
  const auto [op, position] = only_uses_[sums.id];
  if (op == nullptr) return {};
  if (op->code == Opcode::MmaBegin || product_after(sums) != nullptr) return op->result();
  if (op->code == Opcode::MmaWait && position < op->results.size()) return op->results[position];
  if (op->code != Opcode::For || position < kLoopBounds) return {};
  const size_t carried = position - kLoopBounds;
  return stays(op->regions[0].arguments[carried + 1]) ? op->results[carried] : Value{};
}

void SumChains::unite(Value a, Value b) {
  if (chain_of(a) != chain_of(b)) parents_[chain_of(b).id] = chain_of(a);
}

void SumChains::find_mixed() {
  std::map<Value, std::pair<Scalar, Attributes>> kinds;
  walk(function_.body, [&](const Op& op) {
    if (op.code != Opcode::MmaAsync) return;
    Attributes formats(op.attributes.begin() + kMmaAttributeCount, op.attributes.end());
    if (!formats.empty())
      formats.push_back(static_cast<int64_t>(function_.scalar(op.operands.back())));
    const std::pair kind(function_.scalar(op.operands[0]), formats);
    const Value chain = chain_of(op.result());
    if (kinds.try_emplace(chain, kind).first->second != kind) mixed_.insert(chain);
  });
}

}  // namespace despina::gpu
