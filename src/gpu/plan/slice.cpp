#include "gpu/plan/slice.h"

#include <algorithm>

namespace despina::gpu {

using namespace ir;

namespace {

/// Whether it may also run for iterations past the loop's end.
bool is_harmless(const Op& op) {
  return (has(op.code, Pure) && !is_product(op.code)) || op.code == Opcode::If ||
         op.code == Opcode::Yield;
}

}  // namespace

bool is_in(const Region& region, const Op* op) {
  return op != nullptr && !std::less()(op, region.ops.data()) &&
         std::less()(op, region.ops.data() + region.ops.size());
}

bool may_run_early(const Survey& survey, const Op& loop, const Op& load) {
  return analysis::may_pass(survey.order.of(load), survey.order.of(loop));
}

bool Slice::add_address_of(const Survey& survey, const Op& loop, const Op& load) {
  const Region& body = loop.regions[0];
  for (Values open = {load.operands[0], load.operands[1]}; !open.empty();) {
    const Value value = open.back();
    open.pop_back();
    const auto argument = std::find(body.arguments.begin() + 1, body.arguments.end(), value);
    if (argument != body.arguments.end()) {
      const size_t position = argument - body.arguments.begin() - 1;
      if (carried.insert(position).second) open.push_back(body.yielded()[position]);
    }
    const Op* op = survey.definitions[value.id];
    if (!is_in(body, op) || !ops.insert(op).second) continue;
    bool is_repeatable =
        op->code == Opcode::Load ? may_run_early(survey, loop, *op) : is_harmless(*op);
    open.insert(open.end(), op->operands.begin(), op->operands.end());
    for (const Region& region : op->regions) {
      walk(region, [&](const Op& inner) {
        is_repeatable &= is_harmless(inner);
        open.insert(open.end(), inner.operands.begin(), inner.operands.end());
      });
    }
    if (!is_repeatable) return false;
  }
  return true;
}

}  // namespace despina::gpu
