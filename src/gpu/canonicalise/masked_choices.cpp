// A gather's indices are loaded under a mask, and what they name under the same one. Whatever was
// chosen for the masked indices then reaches no memory. Without that choice, the rows of a page
// share one address.

#include <algorithm>
#include <ranges>
#include <utility>

#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// A value, and how the flat index of an access leads to its own.
struct Seen {
  Value value;
  BitMap bits;

  bool operator==(const Seen& other) const {
    const auto agrees = [&](int bit) { return bits[bit] == other.bits[bit]; };
    return value == other.value && std::ranges::all_of(std::views::iota(0, kMaxFlatBits), agrees);
  }
};

bool is_plain_view(const Op& op) {
  return op.code == Opcode::Broadcast || op.code == Opcode::Reshape || op.code == Opcode::Permute;
}

class ChoiceDropper final : public Rewriter {
 public:
  explicit ChoiceDropper(Function& function) : Rewriter(function) {}

 private:
  /// Expressions share their parts, so following them could take exponential time.
  static constexpr int kMostSteps = 200;

  void rewrite(const Op& op) override {
    if (op.code != Opcode::Load || !function.type(op.result()).is_tile()) return copy(op);
    BitMap same;
    same.map_run(0, 0, function.type(op.result()).index_bits());
    steps_ = 0;
    known_ = conjuncts_of({op.operands[1], same});
    Values operands = renamed(op.operands);
    operands[0] = where_unmasked({op.operands[0], same});
    copy_with(op, std::move(operands));
  }

  Seen below(const Op& op, size_t operand, const BitMap& bits) const {
    return {op.operands[operand], is_view(op.code) ? bits.then(operand_bits(function, op)) : bits};
  }

  std::vector<Seen> conjuncts_of(const Seen& mask) {
    std::vector<Seen> found;
    for (std::vector<Seen> open = {mask}; !open.empty();) {
      const Seen part = open.back();
      open.pop_back();
      const Op* op = definitions[part.value.id];
      if (op == nullptr || (op->code != Opcode::And && !is_plain_view(*op)) ||
          ++steps_ > kMostSteps) {
        found.push_back(part);
        continue;
      }
      for (size_t i = 0; i < op->operands.size(); ++i) open.push_back(below(*op, i, part.bits));
    }
    return found;
  }

  bool holds(const Seen& condition) {
    return std::ranges::all_of(conjuncts_of(condition), [&](const Seen& part) {
      return std::ranges::count(known_, part) != 0;
    });
  }

  /// A new value that equals the old one wherever the access is not masked off. A hint would not
  /// hold of it, and so ends the search.
  Value where_unmasked(const Seen& seen) {
    const Op* op = definitions[seen.value.id];
    const bool is_formula = op != nullptr && (is_plain_view(*op) || has(op->code, Elementwise));
    if (!is_formula || is_float(function.scalar(seen.value)) || ++steps_ > kMostSteps) {
      return renamed(seen.value);
    }
    if (op->code == Opcode::Select && is_from_table(op->operands[1]) &&
        holds(below(*op, 0, seen.bits))) {
      return renamed(op->operands[1]);
    }
    Op fresh{.code = op->code, .attributes = op->attributes, .text = op->text};
    for (size_t i = 0; i < op->operands.size(); ++i) {
      fresh.operands.push_back(where_unmasked(below(*op, i, seen.bits)));
    }
    if (fresh.operands == renamed(op->operands)) return renamed(seen.value);
    const Type type = function.type(seen.value);
    return out.add(std::move(fresh), {&type, 1})[0];
  }

  /// Whether each element is one that a load gave, so that the marks on sums of it stay true.
  bool is_from_table(Value value) const {
    const Op* op = definitions[value.id];
    while (op != nullptr && is_plain_view(*op)) op = definitions[op->operands[0].id];
    return op != nullptr && op->code == Opcode::Load;
  }

  std::vector<Seen> known_;  ///< What is true wherever the current access reaches memory.
  int steps_ = 0;
};

}  // namespace

void drop_masked_choices(Function& function, const Context& /*context*/) {
  const auto chooses_index = [&](const Op& op) {
    return op.code == Opcode::Select && is_integer(function.scalar(op.result()));
  };
  if (!contains_products(function.body) || !contains(function.body, chooses_index)) return;
  ChoiceDropper(function).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
