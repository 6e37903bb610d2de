#include "emit/ptx/registers.h"

#include <algorithm>
#include <numeric>

namespace despina::emit::nvptx {

Registers::Registers(const ir::Function& function, std::span<const ir::Op* const> folded)
    : function_(function), liveness_(function, folded), operands_(function.types.size()) {}

int Registers::peak_words() const {
  std::vector<int> words(count_ops(function_.body) + 1);
  for (uint32_t id = 0; id < operands_.size(); ++id) {
    const Operand operand = operands_[id];
    if (!operand.is_register() || operand.width == Width::Predicate) continue;
    const Span lifetime = liveness_.lifetime(ir::Value{id});
    const int size = operand.width == Width::B64 ? 2 : 1;
    words[lifetime.first] += size;
    words[lifetime.last] -= size;
  }
  std::partial_sum(words.begin(), words.end(), words.begin());
  return std::ranges::max(words);
}

Operand Registers::fresh(Width width) {
  const auto index = static_cast<size_t>(width);
  slots_[index].emplace_back();
  return {Operand::Kind::Register, width, counts_[index]++};
}

void Registers::assign(ir::Value value, Operand operand) {
  operands_[value.id] = operand;
  if (!operand.is_register()) return;
  Slot& taken = slot(operand);
  if (!branch_starts_.empty()) evictions_.push_back({operand, taken.occupant});
  taken.occupant = value;
  taken.taken_at = position_;
}

bool Registers::is_free(Operand operand, Writes writes) {
  const Slot& wanted = slot(operand);
  if (wanted.taken_at == position_) return false;
  const Position last_read = writes == Writes::Last ? position_ : position_ - 1;
  return !wanted.occupant || !liveness_.needed_after(wanted.occupant, last_read, other_branches_);
}

Operand Registers::define(ir::Value value, Writes writes) {
  ir::Value later = liveness_.successor(value);
  while (later && !operands_[later.id]) later = liveness_.successor(later);

  Operand home = later ? operands_[later.id] : Operand{};
  if (!home.is_register() || slot(home).pinned || !is_free(home, writes)) {
    home = fresh(width_of(function_.scalar(value)));
  }
  assign(value, home);
  return home;
}

Operand Registers::inherit(ir::Value result, ir::Value source) {
  const Operand home = operands_[source.id];
  if (!home.is_register() || !is_free(home, Writes::Last)) return define(result);
  assign(result, home);
  return home;
}

void Registers::pin(Operand operand) {
  if (operand.is_register()) slot(operand).pinned = true;
}

void Registers::enter_first_branch(const ir::Op& op) {
  const Position before = position_ + count_ops(op.regions[0]);
  other_branches_.push_back({before + 1, before + count_ops(op.regions[1])});
  branch_starts_.push_back(evictions_.size());
}

void Registers::leave_first_branch() {
  for (; evictions_.size() > branch_starts_.back(); evictions_.pop_back()) {
    slot(evictions_.back().from).occupant = evictions_.back().occupant;
  }
  branch_starts_.pop_back();
  other_branches_.pop_back();
}

}  // namespace despina::emit::nvptx
