#include "gpu/plan/multiplier_plan.h"

#include <algorithm>

#include "analysis/access_rules.h"
#include "gpu/buffers.h"
#include "gpu/tensor_memory.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool comes_by_tma(const LoopPlan& plan, const Op* store) {
  return store != nullptr && std::ranges::count(plan.loads, store, &PipelinedLoad::store) != 0;
}

bool suits_multiplier(const Survey& survey, const LoopPlan& plan, const Op& op) {
  if (op.code == Opcode::SharedStore) return comes_by_tma(plan, &op);
  if (!is_mma(op)) return !has_effects(op) && std::ranges::none_of(op.regions, contains_products);
  const auto is_piped = [&](Value operand) {
    return comes_by_tma(plan, view_source(survey.function, survey.definitions, operand));
  };
  return is_tcgen05(op) && !has_scales(op) && !op.attribute<bool>(kMmaKeepsA) &&
         std::ranges::all_of(std::span(op.operands).first(2), is_piped);
}

/// Empty unless the carried value is an Accumulation. Only products of one kind keep their order.
ProductPieces products_into(const Survey& survey, const Op& loop, size_t position) {
  const Function& function = survey.function;
  const Region& body = loop.regions[0];
  ProductPieces products;
  Value sums = body.yielded()[position];
  for (const Op* mma = survey.definitions[sums.id]; is_in(body, mma) && is_mma(*mma);
       mma = survey.definitions[sums.id]) {
    products.insert(products.begin(), mma);
    const bool is_alike =
        function.scalar(mma->operands[0]) == function.scalar(products.back()->operands[0]);
    if (survey.uses[sums.id] != 1 || !is_alike) return {};
    sums = mma->operands[2];
  }
  const Value first = loop.operands[kLoopBounds + position];
  const bool is_closed = sums == body.arguments[position + 1] && survey.uses[sums.id] == 1;
  return is_closed && analysis::constant_of(function, survey.definitions, first) == 0
             ? products
             : ProductPieces{};
}

}  // namespace

std::vector<Accumulation> accumulations_of(const Survey& survey, const LoopPlan& plan) {
  const std::vector<Op>& ops = plan.loop->regions[0].ops;
  const auto suits = [&](const Op& op) { return suits_multiplier(survey, plan, op); };
  if (!survey.target.tensor_memory || !plan.has_tma() || plan.has_copies() ||
      plan.threads_read_tma || !std::ranges::all_of(ops, suits)) {
    return {};
  }
  std::vector<Accumulation> sums;
  ptrdiff_t products = 0;
  for (size_t position = 0; position < plan.loop->results.size(); ++position) {
    ProductPieces own = products_into(survey, *plan.loop, position);
    products += std::ssize(own);
    if (!own.empty()) sums.push_back({position, std::move(own)});
  }
  if (products != std::ranges::count_if(ops, is_mma)) sums.clear();
  return sums;
}

int stages_of_sums(const Function& function, std::span<const Accumulation> sums) {
  int columns = 0;
  for (const Accumulation& each : sums) {
    columns += columns_of(function.type(each.products[0]->result()).tmem(2));
  }
  return granted_columns(columns) * function.least_occupancy <= kTmemColumns ? 2 : 1;
}

}  // namespace despina::gpu
