#include <algorithm>
#include <vector>

#include "opt/passes.h"

namespace despina::opt {

using namespace ir;

namespace {

/// Where the values that a control operation carries begin, among operands and region arguments.
struct Carried {
  size_t first_operand;
  size_t first_argument;
};

Carried carried_of(const Op& op) {
  return op.code == Opcode::For ? Carried{kLoopBounds, 1} : Carried{0, 0};
}

bool carries_values(const Op& op) {
  return op.code == Opcode::For || op.code == Opcode::While || op.code == Opcode::If;
}

/// A While's first region yields its condition; every other region yields the carried values.
bool yields_carried(const Op& op, const Region& region) {
  return op.code != Opcode::While || &region != op.regions.data();
}

class DeadCode {
 public:
  explicit DeadCode(Function& function) : live_(function.types.size()) {
    do {
      changed_ = false;
      mark(function.body);
    } while (changed_);
    sweep(function.body);
  }

 private:
  bool is_live(Value value) const { return live_[value.id] != 0; }

  bool is_needed(const Op& op) const {
    return std::ranges::any_of(op.results, [&](Value v) { return is_live(v); }) || has_effects(op);
  }

  bool is_carried_live(const Op& op, size_t index) const {
    if (is_live(op.results[index])) return true;
    if (op.code == Opcode::If) return false;
    return std::ranges::any_of(op.regions, [&](const Region& region) {
      return is_live(region.arguments[carried_of(op).first_argument + index]);
    });
  }

  void mark_all(const Values& values) {
    for (const Value value : values) live_[value.id] = 1;
  }

  /// Walks backwards, so one visit settles all but what a loop carries.
  void mark(const Region& region) {
    for (auto op = region.ops.rbegin() + 1; op != region.ops.rend(); ++op) {
      if (!is_needed(*op)) continue;
      if (carries_values(*op)) {
        mark_control(*op);
        continue;
      }
      mark_all(op->operands);
      for (const Region& inner : op->regions) {
        mark_all(inner.yielded());
        mark(inner);
      }
    }
  }

  void mark_control(const Op& op) {
    for (const Region& region : op.regions) {
      if (!yields_carried(op, region)) mark_all(region.yielded());
    }
    mark_carried(op);
    for (const Region& region : op.regions) mark(region);
    changed_ |= mark_carried(op);
    const size_t fixed = op.code == Opcode::If ? 1 : carried_of(op).first_operand;
    for (size_t i = 0; i < fixed; ++i) live_[op.operands[i].id] = 1;
  }

  /// Returns whether a yielded value became live.
  bool mark_carried(const Op& op) {
    bool grew = false;
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (!is_carried_live(op, i)) continue;
      if (op.code != Opcode::If) live_[op.operands[carried_of(op).first_operand + i].id] = 1;
      for (const Region& region : op.regions) {
        if (!yields_carried(op, region)) continue;
        grew |= !is_live(region.yielded()[i]);
        live_[region.yielded()[i].id] = 1;
      }
    }
    return grew;
  }

  void sweep(Region& region) {
    std::erase_if(region.ops,
                  [&](const Op& op) { return op.code != Opcode::Yield && !is_needed(op); });
    for (Op& op : region.ops) {
      if (carries_values(op)) drop_dead_carried(op);
      for (Region& inner : op.regions) sweep(inner);
    }
  }

  void drop_dead_carried(Op& op) {
    std::vector<bool> kept;
    for (size_t i = 0; i < op.results.size(); ++i) kept.push_back(is_carried_live(op, i));
    const auto filter = [&](Values& values, size_t first) {
      size_t end = first;
      for (size_t i = 0; i < kept.size(); ++i) {
        if (kept[i]) values[end++] = values[first + i];
      }
      values.resize(end);
    };
    filter(op.results, 0);
    if (op.code != Opcode::If) filter(op.operands, carried_of(op).first_operand);
    for (Region& region : op.regions) {
      if (op.code != Opcode::If) filter(region.arguments, carried_of(op).first_argument);
      if (yields_carried(op, region)) filter(region.yielded(), 0);
    }
  }

  std::vector<uint8_t> live_;
  bool changed_ = false;
};

}  // namespace

void remove_dead_code(Function& function) {
  const DeadCode removed(function);
}

}  // namespace despina::opt
