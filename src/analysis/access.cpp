#include "analysis/access.h"

#include <algorithm>

#include "analysis/access_rules.h"

namespace despina::analysis {

using namespace ir;

int64_t Facts::divisibility_of_runs(int axis, int64_t length) const {
  const AxisFacts& along = axes[axis];
  if (length >= along.contiguity) return along.divisibility;
  return std::min(along.divisibility, length * lowest_bit(step));
}

int64_t Facts::divisibility() const {
  int64_t best = 1;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    best = std::max(best, divisibility_of_runs(static_cast<int>(axis), 1));
  }
  return best;
}

namespace {

/// Carries facts forward through the function, weakening a loop's until they hold on every trip.
class Solver {
 public:
  Solver(const Function& function, const RangeAnalysis& ranges, std::vector<Facts>& facts)
      : function_(function),
        definitions_(definitions(function)),
        ranges_(ranges),
        facts_(facts),
        promises_(function.types.size()) {
    read_promises(function.body);
    for (size_t i = 0; i < function.parameters.size(); ++i) describe_parameter(i);
    solve(function.body);
  }

 private:
  struct Promise {
    int64_t divisibility = 1;
    bool non_negative = false;
  };

  std::optional<int64_t> constant_of(Value value) const {
    return analysis::constant_of(function_, definitions_, value);
  }

  /// An assumption says something of a value only if it is reached whenever the value is made.
  void read_promises(const Region& region) {
    Values reaching = region.arguments;
    for (const Op& op : region.ops) {
      if (op.code == Opcode::Assume) read_promise(op.operands[0], reaching);
      for (const Region& inner : op.regions) {
        read_promises(inner);
        walk(inner, [&](const Op& nested) {
          if (nested.code == Opcode::Exit) reaching.clear();
        });
      }
      reaching.insert(reaching.end(), op.results.begin(), op.results.end());
    }
  }

  void read_promise(Value condition, const Values& reaching) {
    const Op* compare = definitions_[condition.id];
    if (compare == nullptr || compare->code != Opcode::Cmp) return;
    const auto bound = constant_of(compare->operands[1]);
    if (!bound || function_.type(condition).is_tile()) return;
    const auto is_reaching = [&](Value value) { return std::ranges::count(reaching, value) != 0; };
    const Value subject = compare->operands[0];
    const auto predicate = compare->attribute<Predicate>(0);
    if ((predicate == Predicate::Ge || predicate == Predicate::Gt) && *bound >= 0) {
      promises_[subject.id].non_negative |= is_reaching(subject);
    }
    const Op* remainder = definitions_[subject.id];
    if (predicate != Predicate::Eq || *bound != 0 || remainder == nullptr ||
        remainder->code != Opcode::RemS || !is_reaching(remainder->operands[0])) {
      return;
    }
    const int64_t divisor = constant_of(remainder->operands[1]).value_or(0);
    if (divisor > 0) promises_[remainder->operands[0].id].divisibility = lowest_bit(divisor);
  }

  void describe_parameter(size_t index) {
    const Value value = function_.body.arguments[index];
    Facts facts = unknown_facts(function_.type(value));
    facts.axes[0].divisibility = function_.parameters[index].divisibility;
    facts.non_negative = function_.parameters[index].non_negative;
    set(value, facts);
  }

  void set(Value value, Facts facts) {
    const Promise& promise = promises_[value.id];
    facts.non_negative |= promise.non_negative || ranges_[value].is_non_negative();
    facts.axes[0].divisibility = std::max(facts.axes[0].divisibility, promise.divisibility);
    facts_[value.id] = std::move(facts);
  }

  /// Makes the facts of `value` also hold for `other`. Returns whether they changed.
  bool admit(Value value, Value other) {
    const Facts before = facts_[value.id];
    set(value, before.axes.empty() ? facts_[other.id] : either(before, facts_[other.id]));
    return facts_[value.id] != before;
  }

  void solve(const Region& region) {
    for (const Op& op : region.ops) {
      switch (op.code) {
        case Opcode::For: solve_for(op); break;
        case Opcode::While: solve_loop(op, op.operands); break;
        case Opcode::If: solve_branch(op); break;
        default: solve_plain(op); break;
      }
    }
  }

  void solve_plain(const Op& op) {
    for (const Region& combiner : op.regions) {
      for (const Value argument : combiner.arguments) {
        set(argument, unknown_facts(function_.type(argument)));
      }
      solve(combiner);
    }
    for (const Value result : op.results) {
      set(result,
          result_facts({function_, definitions_, facts_, ranges_}, op, function_.type(result)));
    }
  }

  void solve_branch(const Op& op) {
    for (const Region& region : op.regions) {
      solve(region);
      for (size_t i = 0; i < op.results.size(); ++i) admit(op.results[i], region.yielded()[i]);
    }
  }

  void solve_for(const Op& op) {
    const Value index = op.regions[0].arguments[0];
    Facts facts = either(facts_[op.operands[0].id], facts_[op.operands[2].id]);
    const Value lowest = op.operands[op.attribute<bool>(kLoopCountsDown) ? 1 : 0];
    facts.non_negative = facts_[lowest.id].non_negative ||
                         (op.attribute<bool>(kLoopCountsDown) && constant_of(lowest) == -1);
    set(index, facts);
    solve_loop(op, std::span(op.operands).subspan(kLoopBounds));
  }

  void solve_loop(const Op& op, std::span<const Value> initial) {
    const auto admit_all = [&](std::span<const Value> values) {
      bool changed = false;
      for (size_t i = 0; i < values.size(); ++i) {
        admit(op.results[i], values[i]);
        for (const Region& region : op.regions) {
          changed |= admit(std::span(region.arguments).last(values.size())[i], values[i]);
        }
      }
      return changed;
    };
    admit_all(initial);
    do {
      for (const Region& region : op.regions) solve(region);
    } while (admit_all(op.regions.back().yielded()));
  }

  const Function& function_;
  const std::vector<const Op*> definitions_;
  const RangeAnalysis& ranges_;
  std::vector<Facts>& facts_;
  std::vector<Promise> promises_;
};

}  // namespace

AccessAnalysis::AccessAnalysis(const Function& function)
    : ranges_(function), facts_(function.types.size()) {
  const Solver solver(function, ranges_, facts_);
}

int64_t AccessAnalysis::contiguous_elements(Value pointer, int axis, int element_bytes) const {
  const Facts& facts = facts_[pointer.id];
  return facts.step == element_bytes ? facts.axes[axis].contiguity : 1;
}

int64_t AccessAnalysis::vector_elements(Value pointer, Value mask, int axis,
                                        int element_bytes) const {
  const int64_t aligned = facts_[pointer.id].axes[axis].divisibility / element_bytes;
  const int64_t length = std::min({contiguous_elements(pointer, axis, element_bytes), aligned,
                                   facts_[mask.id].axes[axis].constancy});
  return std::max<int64_t>(length, 1);
}

std::vector<bool> parts_of_addresses(const Function& function, bool (*passes_on)(Opcode)) {
  std::vector<const Op*> ops;
  walk(function.body, [&](const Op& op) { ops.push_back(&op); });
  std::ranges::reverse(ops);
  std::vector<bool> is_part(function.types.size());
  for (const Op* op : ops) {
    if (op->code != Opcode::AddPtr && !(passes_on(op->code) && is_part[op->result().id])) continue;
    for (const Value operand : op->operands) is_part[operand.id] = true;
  }
  return is_part;
}

}  // namespace despina::analysis
