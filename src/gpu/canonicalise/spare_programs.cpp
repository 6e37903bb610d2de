#include "gpu/canonicalise/spare_programs.h"

#include <algorithm>
#include <optional>

#include "analysis/access_rules.h"

namespace despina::gpu {

using namespace ir;

namespace {

class SpareProver {
 public:
  SpareProver(const Function& function, const Definitions& definitions,
              const analysis::AccessAnalysis& facts)
      : function_(function), definitions_(definitions), facts_(facts) {}

  bool is_off(Value mask, Value divisor) {
    read_limits(mask);
    return is_height(divisor) || is_count(divisor);
  }

  bool is_non_negative_if(Value value, Values& divisors) {
    if (facts_[value].non_negative) return true;
    value = source_of(value);
    const Op* op = definitions_[value.id];
    if (op == nullptr || --budget_ < 0) return false;
    if (op->code == Opcode::DivS && !function_.type(value).is_tile()) {
      if (!facts_[op->operands[1]].non_negative) divisors.push_back(op->operands[1]);
      return is_non_negative_if(op->operands[0], divisors);
    }
    return is_bounded(*op, {Opcode::Add, Opcode::Mul}) &&
           std::ranges::all_of(op->operands,
                               [&](Value term) { return is_non_negative_if(term, divisors); });
  }

 private:
  /// The mask is false unless `index < size`.
  struct Edge {
    Value index;
    Value size;
  };

  void read_limits(Value mask) {
    if (--budget_ < 0) return;
    if (const Op* both = match(mask, Opcode::And)) {
      for (const Value part : both->operands) read_limits(part);
    } else if (const Op* test = match(mask, Opcode::Cmp)) {
      const Values& in = test->operands;
      const auto predicate = test->attribute<Predicate>(0);
      if (predicate == Predicate::Lt) edges_.push_back({in[0], source_of(in[1])});
      if (predicate == Predicate::Gt) edges_.push_back({in[1], source_of(in[0])});
    }
  }

  /// Where a height is negative, `first > blocks`, so that `first * BLOCK` is past the edge.
  bool is_height(Value divisor) {
    const Op* least = match(divisor, Opcode::MinS);
    if (least == nullptr) return false;
    const size_t side = facts_[least->operands[1]].non_negative ? 0 : 1;
    const Op* left = match(least->operands[side], Opcode::Sub);
    if (left == nullptr || !facts_[least->operands[1 - side]].non_negative) return false;
    const Value first = left->operands[1];
    if (!facts_[first].non_negative && !is_bounded(*left, {Opcode::Sub})) return false;
    return std::ranges::any_of(edges_, [&](const Edge& edge) {
      const std::optional<int64_t> block = factor_of(source_of(first), edge.index);
      return block && counts_blocks(left->operands[0], edge.size, block);
    });
  }

  /// Where a count of blocks is negative, so is their size, and no index is below it.
  bool is_count(Value divisor) {
    const Op* product = match(divisor, Opcode::Mul);
    if (product != nullptr && is_bounded(*product, {Opcode::Mul}) &&
        facts_[product->operands[1]].non_negative) {
      divisor = product->operands[0];
    }
    return std::ranges::any_of(edges_, [&](const Edge& edge) {
      Values others;
      return counts_blocks(divisor, edge.size, std::nullopt) &&
             is_non_negative_if(edge.index, others) &&
             std::ranges::all_of(others, [&](Value other) { return is_height(other); });
    });
  }

  /// Whether `count` is at least `size / block`, for this block or for any.
  bool counts_blocks(Value count, Value size, std::optional<int64_t> block) const {
    if (constant_of(count) && constant_of(size) && block)
      return *constant_of(count) >= *constant_of(size) / *block;
    const Op* quotient = match(count, Opcode::DivS);
    const int64_t divisor =
        quotient != nullptr ? constant_of(quotient->operands[1]).value_or(0) : 0;
    if (divisor <= 0 || divisor != block.value_or(divisor)) return false;
    // It may have been rounded up in two steps, as in `(M + BLOCK - 1) // BLOCK`.
    Value dividend = quotient->operands[0];
    int64_t added = 0;
    for (const Opcode code : {Opcode::Sub, Opcode::Add}) {
      const Op* op = source_of(dividend) != size ? match(dividend, code) : nullptr;
      const auto term = op != nullptr ? constant_of(op->operands[1]) : std::nullopt;
      if (!term || *term < 0 || *term > divisor) continue;
      added += code == Opcode::Add ? *term : -*term;
      dividend = op->operands[0];
    }
    return added >= 0 && source_of(dividend) == size;
  }

  /// A positive factor such that every element is at least `first` times it.
  std::optional<int64_t> factor_of(Value first, Value value) {
    if (source_of(value) == first) return 1;
    const Op* op = definitions_[source_of(value).id];
    if (op == nullptr || --budget_ < 0 || !is_bounded(*op, {Opcode::Add, Opcode::Mul})) return {};
    const Values& in = op->operands;
    if (op->code == Opcode::Mul) {
      const auto block = constant_of(in[1]);
      return block > 0 && factor_of(first, in[0]) == 1 ? block : std::nullopt;
    }
    const auto left = facts_[in[1]].non_negative ? factor_of(first, in[0]) : std::nullopt;
    return left || !facts_[in[0]].non_negative ? left : factor_of(first, in[1]);
  }

  static bool is_bounded(const Op& op, std::initializer_list<Opcode> codes) {
    return std::ranges::count(codes, op.code) != 0 && is_marked(op, Arithmetic::Bounded);
  }

  /// The value whose elements these are.
  Value source_of(Value value) const {
    for (const Op* op = definitions_[value.id]; op != nullptr; op = definitions_[value.id]) {
      const bool keeps = op->code == Opcode::Broadcast || op->code == Opcode::Reshape ||
                         op->code == Opcode::SExt || op->code == Opcode::Hint;
      if (!keeps) break;
      value = op->operands[0];
    }
    return value;
  }

  const Op* match(Value value, Opcode code) const {
    const Op* op = definitions_[source_of(value).id];
    return op != nullptr && op->code == code ? op : nullptr;
  }

  std::optional<int64_t> constant_of(Value value) const {
    return analysis::constant_of(function_, definitions_, value);
  }

  const Function& function_;
  const Definitions& definitions_;
  const analysis::AccessAnalysis& facts_;
  std::vector<Edge> edges_;
  int budget_ = 128;
};

}  // namespace

bool is_off_if_negative(const Function& function, const Definitions& definitions,
                        const analysis::AccessAnalysis& facts, Value mask, Value divisor) {
  return SpareProver(function, definitions, facts).is_off(mask, divisor);
}

bool is_non_negative_if(const Function& function, const Definitions& definitions,
                        const analysis::AccessAnalysis& facts, Value value, Values& divisors) {
  return SpareProver(function, definitions, facts).is_non_negative_if(value, divisors);
}

}  // namespace despina::gpu
