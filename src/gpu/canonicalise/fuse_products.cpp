// The emitter fuses a product with the one sum that takes it, if the two are still together by
// then. These passes fuse earlier, where a result must not be left to that.

#include "gpu/canonicalise/fuse_products.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool has_half_result(const Function& function, const Op& op) {
  return bit_width(function.scalar(op.result())) == 16;
}

bool is_sum(const Op& op) {
  return op.code == Opcode::FAdd || op.code == Opcode::FSub;
}

class ProductFuser final : public Rewriter {
 public:
  /// Which operand of a sum is a product to fuse it with, if either is.
  using Choice = std::function<std::optional<size_t>(const Op& sum)>;

  ProductFuser(Function& function, Choice choice)
      : Rewriter(function), choice_(std::move(choice)) {}

 private:
  void rewrite(const Op& op) override {
    const std::optional<size_t> side = is_sum(op) ? choice_(op) : std::nullopt;
    if (!side) return copy(op);
    Values operands = renamed(definitions[op.operands[*side].id]->operands);
    operands.push_back(renamed(op.operands[1 - *side]));
    const Type type = function.type(op.result());
    if (op.code == Opcode::FSub) {
      Value& subtracted = *side == 0 ? operands[2] : operands[0];
      subtracted = out.make(Opcode::FNeg, type, {subtracted});
    }
    bind(op.result(), out.make(Opcode::Fma, type, std::move(operands)));
  }

  const Choice choice_;
};

void fuse(Function& function, const ProductFuser::Choice& choice) {
  if (!contains(function.body, [&](const Op& op) { return is_sum(op) && choice(op); })) return;
  ProductFuser(function, choice).run();
  opt::remove_dead_code(function);
}

/// As `use_counts`, but zero for all that is no product.
std::vector<int> uses_of_products(const Function& function) {
  const std::vector<int> all = use_counts(function);
  std::vector<int> uses(all.size());
  walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::FMul) uses[op.result().id] = all[op.result().id];
  });
  return uses;
}

}  // namespace

// Triton fuses these too: with so few bits, kernels come to rely on the one rounding.
void fuse_shared_products(Function& function, const Context& context) {
  if (!context.options.fp_fusion) return;
  const std::vector<int> uses = uses_of_products(function);
  fuse(function, [&](const Op& sum) -> std::optional<size_t> {
    const int left = uses[sum.operands[0].id];
    const int right = uses[sum.operands[1].id];
    if (left == 1 || right == 1 || left + right == 0 || !has_half_result(function, sum)) return {};
    return left != 0 && (right == 0 || left <= right) ? 0 : 1;
  });
}

// A loop of tiles or parts may leave a product outside, and a thread's equal elements share theirs.
// Both follow from what the launch chooses, and either would hide the pair from the emitter.
void fuse_into_sums(Function& function, const std::function<bool(const Op& sum)>& is_wanted) {
  const std::vector<int> uses = uses_of_products(function);
  const std::vector<int> depths = loop_depths(function);
  fuse(function, [&](const Op& sum) -> std::optional<size_t> {
    for (size_t side = 0; side < 2 && is_wanted(sum); ++side) {
      const Value term = sum.operands[side];
      if (uses[term.id] == 1 && depths[term.id] == depths[sum.result().id]) return side;
    }
    return {};
  });
}

void fuse_lone_products(Function& function, const Context& context) {
  const bool has_choices = context.target.capability >= 90 && contains_products(function.body);
  if (!context.options.fp_fusion || !has_choices) return;
  // Within a loop, only splitting changes what a thread holds. Chained dots do without that: fused
  // early, their other terms are read before the wait for the first, which is a tenth slower.
  const Definitions defined = definitions(function);
  const auto is_dot = [](const Op& op) { return op.code == Opcode::Dot; };
  const auto stays_whole = [&](const Op& op) {
    return op.code == Opcode::Reduce ||
           (is_dot(op) && derives_from(defined, op.operands[0], is_dot));
  };
  const bool may_split = context.target.wgmma && !contains(function.body, stays_whole);
  const std::vector<int> depths = loop_depths(function);
  fuse_into_sums(function, [&](const Op& sum) {
    // A negation would keep 16-bit floats from going in pairs.
    const bool would_unpair = sum.code == Opcode::FSub && has_half_result(function, sum);
    return !would_unpair && (may_split || depths[sum.result().id] == 0);
  });
}

bool has_unfused_products(const Function& function) {
  std::vector<bool> holds_product(function.types.size());
  bool is_found = false;
  walk(function.body, [&](const Op& op) {
    const bool takes_product =
        std::ranges::any_of(op.operands, [&](Value operand) { return holds_product[operand.id]; });
    is_found |= is_sum(op) && takes_product;
    const bool passes_on = is_view(op.code) || op.code == Opcode::FNeg;
    for (const Value result : op.results) {
      holds_product[result.id] = op.code == Opcode::FMul || (passes_on && takes_product);
    }
  });
  return is_found;
}

}  // namespace despina::gpu
