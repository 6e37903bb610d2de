#include "cpu/lower/plan.h"

#include <algorithm>
#include <ranges>

#include "cpu/lower/index.h"

namespace despina::cpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;

// Indices, masks and pointers are cheaper to compute again than to store: mostly only one lane of
// them is needed, and what belongs to a row is computed once for the row.
constexpr int kStoredCost = 6;
constexpr int kCheapIndex = 64;
constexpr int kCheapPointer = 256;

/// Bounds the recursion of the lowering and the size of one loop.
constexpr int kLongestChain = 160;

class Planner {
 public:
  explicit Planner(const ir::Function& function)
      : function_(function), values_(function.types.size()), fates_(function.types.size()) {
    measure(function.body);
    decide(function.body);
  }

  std::vector<Fate> fates() && { return std::move(fates_); }

 private:
  /// Stands for one loop.
  using Consumer = int;
  static constexpr Consumer kNobody = 0;
  static constexpr Consumer kMany = -1;

  struct Notes {
    const ir::Region* region = nullptr;
    bool constant = false;
    bool cheap = false;
    int cost = kStoredCost;
    int chain = 0;
    Consumer consumer = kNobody;
  };

  bool is_index_arithmetic(const Op& op) const {
    if (op.code == Opcode::Load) return false;
    if (is_float(function_.scalar(op.result()))) return false;
    if (op.code == Opcode::LibCall) return false;
    if (op.operands.empty()) return true;
    const bool divides = op.code == Opcode::DivS || op.code == Opcode::DivU ||
                         op.code == Opcode::RemS || op.code == Opcode::RemU;
    if (divides) return values_[op.operands[1].id].constant;
    return !is_float(function_.scalar(op.operands[0]));
  }

  Notes notes_for(const Op& op) const {
    Notes notes{.constant = op.code == Opcode::Constant};
    int cost = is_view(op.code) || notes.constant ? 0 : 1;
    for (const Value operand : op.operands) {
      if (!function_.type(operand).is_tile()) continue;
      cost += values_[operand.id].cost;
      notes.chain = std::max(notes.chain, values_[operand.id].chain + 1);
    }
    const int limit =
        function_.scalar(op.result()) == ir::Scalar::Ptr ? kCheapPointer : kCheapIndex;
    notes.cheap = notes.constant || (is_view(op.code) && op.code != Opcode::Join) ||
                  (is_index_arithmetic(op) && cost <= limit);
    if (notes.cheap) notes.cost = cost;
    return notes;
  }

  void measure(const ir::Region& region) {
    for (const Op& op : region.ops) {
      for (const ir::Region& inner : op.regions) measure(inner);
      if (!is_deferrable(function_, op)) continue;
      Notes notes = notes_for(op);
      notes.region = &region;
      const bool is_volatile = op.code == Opcode::Load && op.attribute<bool>(2);
      const bool at_once = is_volatile || notes.chain > kLongestChain;
      for (const Value result : op.results) {
        values_[result.id] = at_once ? Notes{.region = &region} : notes;
        if (at_once) fates_[result.id] = Fate::KeptAtOnce;
      }
    }
  }

  static Consumer merged(Consumer a, Consumer b) {
    if (a == kNobody || b == kNobody) return a == kNobody ? b : a;
    return a == b ? a : kMany;
  }

  /// Settles the fate of `value` and returns the loop in which its operands are needed.
  Consumer settle(Value value) {
    const Notes& notes = values_[value.id];
    Fate& fate = fates_[value.id];
    if (fate == Fate::KeptAtOnce) return ++loops_;
    if (notes.consumer == kNobody) return kNobody;
    fate = notes.consumer == kMany && !notes.cheap ? Fate::Kept : Fate::Fused;
    return fate == Fate::Kept ? ++loops_ : notes.consumer;
  }

  void decide(const ir::Region& region) {
    for (const Op& op : region.ops | std::views::reverse) {
      for (const ir::Region& inner : op.regions) decide(inner);
      if (op.code == Opcode::Assume) continue;
      Consumer consumer = kNobody;
      const bool deferrable = is_deferrable(function_, op);
      if (deferrable) {
        for (const Value result : op.results) consumer = merged(consumer, settle(result));
        // Such a view reads an element several times, or out of order.
        if (consumer != kNobody && is_view(op.code) && !keeps_index(op.code)) consumer = kMany;
      } else {
        consumer = ++loops_;
      }
      const bool one_loop = deferrable || op.code == Opcode::Store || op.code == Opcode::Reduce ||
                            op.code == Opcode::Scan;
      if (consumer == kNobody) continue;
      for (const Value operand : op.operands) {
        Notes& notes = values_[operand.id];
        Consumer user = one_loop ? consumer : ++loops_;
        // Atomics go one by one, but what leads up to them is better computed in vectors.
        if (op.code == Opcode::Atomic || op.code == Opcode::AtomicCas) user = kMany;
        notes.consumer = merged(notes.consumer, notes.region == &region ? user : kMany);
      }
    }
  }

  const ir::Function& function_;
  std::vector<Notes> values_;
  std::vector<Fate> fates_;
  Consumer loops_ = 0;
};

}  // namespace

bool is_deferrable(const ir::Function& function, const Op& op) {
  if (op.results.empty() || !function.type(op.result()).is_tile()) return false;
  return has(op.code, ir::Elementwise) || is_view(op.code) || op.code == Opcode::Iota ||
         op.code == Opcode::Load;
}

std::vector<Fate> plan_fates(const ir::Function& function) {
  return Planner(function).fates();
}

}  // namespace despina::cpu
