// A term that is a multiple of a power of two adds nothing to a remainder by it. Without the term,
// the place of a field in its word, `(start + offsets) % 8`, is the same in every iteration.

#include <map>
#include <optional>
#include <ranges>
#include <utility>

#include "analysis/access_rules.h"
#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// A remainder's dividend is `rest` plus a multiple, under these views, the last applied first.
struct Dividend {
  Value rest;
  std::vector<const Op*> views;
};

using Dividends = std::map<const Op*, Dividend>;

/// The power of two by which the operation takes a remainder, or 0.
int64_t modulus_of(const Function& function, const Definitions& defined, const Op& op) {
  if (op.code != Opcode::And && op.code != Opcode::RemS && op.code != Opcode::RemU) return 0;
  const int64_t constant = analysis::constant_of(function, defined, op.operands[1]).value_or(0);
  if (constant <= 0 || constant > INT32_MAX) return 0;
  const int64_t modulus = op.code == Opcode::And ? constant + 1 : constant;
  return std::has_single_bit(static_cast<uint64_t>(modulus)) ? modulus : 0;
}

std::optional<Dividend> without_multiple(const Definitions& defined,
                                         const analysis::AccessAnalysis& facts, const Op& op,
                                         int64_t modulus) {
  Dividend dividend;
  const Op* sum = defined[op.operands[0].id];
  while (sum != nullptr && (sum->code == Opcode::Reshape || sum->code == Opcode::Broadcast)) {
    dividend.views.push_back(sum);
    sum = defined[sum->operands[0].id];
  }
  if (sum == nullptr || sum->code != Opcode::Add) return std::nullopt;
  for (size_t side = 0; side < 2; ++side) {
    dividend.rest = sum->operands[1 - side];
    // A signed remainder has its dividend's sign.
    const bool keeps_sign = op.code != Opcode::RemS || (facts[sum->result()].non_negative &&
                                                        facts[dividend.rest].non_negative);
    if (keeps_sign && facts[sum->operands[side]].divisibility() >= modulus) return dividend;
  }
  return std::nullopt;
}

class RemainderRewriter final : public Rewriter {
 public:
  RemainderRewriter(Function& function, Dividends dividends)
      : Rewriter(function), dividends_(std::move(dividends)) {}

 private:
  void rewrite(const Op& op) override {
    const auto found = dividends_.find(&op);
    if (found == dividends_.end()) return copy(op);
    Value dividend = renamed(found->second.rest);
    for (const Op* view : found->second.views | std::views::reverse) {
      dividend = out.make(view->code, function.type(view->result()), {dividend});
    }
    copy_with(op, {dividend, renamed(op.operands[1])});
  }

  const Dividends dividends_;
};

}  // namespace

void simplify_remainders(Function& function, const Context& /*context*/) {
  const Definitions defined = definitions(function);
  std::optional<analysis::AccessAnalysis> facts;
  Dividends dividends;
  walk(function.body, [&](const Op& loop) {
    if (loop.code != Opcode::For) return;
    for (const Op& op : loop.regions[0].ops) {
      const int64_t modulus = modulus_of(function, defined, op);
      if (modulus == 0 || !function.type(op.result()).is_tile()) continue;
      if (!facts) facts.emplace(function);
      if (auto found = without_multiple(defined, *facts, op, modulus)) dividends[&op] = *found;
    }
  });
  if (dividends.empty()) return;
  RemainderRewriter(function, std::move(dividends)).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
