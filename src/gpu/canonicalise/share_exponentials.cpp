// Where m is whichever of a and b was chosen, one of exp(a - m) and exp(b - m) is exp(m - m), which
// needs no exponential. An online softmax takes both for every element.

#include <map>

#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "ir/evaluate.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// The hardware's own exponential is cheaper than the selections would be.
bool is_library_exponential(const Op& op) {
  return op.code == Opcode::LibCall && op.text == "expf";
}

class ExponentialSharer final : public Rewriter {
 public:
  explicit ExponentialSharer(Function& function) : Rewriter(function) { find_pairs(function.body); }

  bool has_pairs() const { return !partners_.empty(); }

 private:
  struct Term {
    const Op* choice = nullptr;
    bool is_of_first = false;
  };

  Term term_of(const Op& op) const {
    if (!is_library_exponential(op)) return {};
    const Op* const difference = defined_by(op.operands[0], Opcode::FSub);
    if (difference == nullptr) return {};
    const Op* const choice = defined_by(difference->operands[1], Opcode::Select);
    if (choice == nullptr) return {};
    const bool is_of_first = difference->operands[0] == choice->operands[1];
    if (!is_of_first && difference->operands[0] != choice->operands[2]) return {};
    return {choice, is_of_first};
  }

  void find_pairs(const Region& region) {
    std::map<std::pair<const Op*, bool>, const Op*> waiting;
    for (const Op& op : region.ops) {
      for (const Region& inner : op.regions) find_pairs(inner);
      const Term term = term_of(op);
      if (term.choice == nullptr) continue;
      const auto earlier = waiting.extract({term.choice, !term.is_of_first});
      if (earlier.empty()) {
        waiting[{term.choice, term.is_of_first}] = &op;
      } else {
        partners_[earlier.mapped()] = &op;
        partners_[&op] = nullptr;
      }
    }
  }

  void rewrite(const Op& op) override {
    const auto partner = partners_.find(&op);
    if (partner == partners_.end()) return copy(op);
    if (partner->second == nullptr) return;  // The earlier of the two has bound both.

    const Term term = term_of(op);
    const Values choice = renamed(term.choice->operands);
    const Value chosen = renamed(term.choice->result());
    const Type type = out.type(chosen);
    const Value gap = out.binary(Opcode::FSub, out.select(choice[0], choice[2], choice[1]), chosen);
    const Value of_other =
        out.add({.code = Opcode::LibCall, .operands = {gap}, .text = op.text}, std::array{type})[0];
    const Value one = out.constant(type, static_cast<int64_t>(float_bits(1, Scalar::F32)));
    // It is NaN if the chosen one is not finite.
    const Value of_chosen = out.binary(Opcode::FAdd, out.binary(Opcode::FSub, chosen, chosen), one);
    const Op& of_first = term.is_of_first ? op : *partner->second;
    const Op& of_second = term.is_of_first ? *partner->second : op;
    bind(of_first.result(), out.select(choice[0], of_chosen, of_other));
    bind(of_second.result(), out.select(choice[0], of_other, of_chosen));
  }

  /// For the earlier of a pair the later, and for the later null.
  std::map<const Op*, const Op*> partners_;
};

}  // namespace

void share_exponentials(Function& function, const Context& /*context*/) {
  if (!contains(function.body, is_library_exponential)) return;
  ExponentialSharer sharer(function);
  if (!sharer.has_pairs()) return;
  sharer.run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
