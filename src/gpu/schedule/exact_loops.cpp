#include <algorithm>
#include <set>

#include "gpu/schedule/run_ahead.h"
#include "gpu/schedule/schedule.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Those that may turn into the result once threads have simplified what they can. A selection
/// folds where its condition is the same in a register, and a load where its mask is.
std::span<const Value> sources_of(const Op& op) {
  if (op.code == Opcode::Cmp || op.code == Opcode::FCmp) return {};
  const size_t first = op.code == Opcode::Load ? 2 : op.code == Opcode::Select ? 1 : 0;
  return std::span(op.operands).subspan(first);
}

/// Terms made of loaded values may overflow, and yet add up to a small offset.
bool addresses_exactly(const Function& function, const analysis::RangeAnalysis& ranges,
                       const Region& body) {
  std::set<Value> terms;
  for (auto op = body.ops.rbegin(); op != body.ops.rend(); ++op) {
    if (op->code == Opcode::Load && function.type(op->result()).is_tile()) {
      terms.insert(op->operands[0]);
    }
    if (std::ranges::none_of(op->results, [&](Value value) { return terms.contains(value); }))
      continue;
    // Threads write a combiner's sums out, and nothing bounds those.
    if (op->code == Opcode::Reduce || op->code == Opcode::Scan) return false;
    const bool grows =
        op->code == Opcode::Add || op->code == Opcode::Sub || op->code == Opcode::Mul;
    if (grows && function.scalar(op->result()) == Scalar::I32 && !ranges.fits(op->result()) &&
        !is_marked(*op, Arithmetic::Bounded)) {
      return false;
    }
    for (const Value source : sources_of(*op)) terms.insert(source);
  }
  return true;
}

}  // namespace

void mark_exact_loops(Function& function, const Context& context) {
  if (!context.target.async_copy || context.target.capability == 0 ||
      !contains_products(function.body))
    return;
  const analysis::RangeAnalysis ranges(function);
  walk(function.body, [&](Op& op) {
    if (op.code != Opcode::For) return;
    op.attributes = with_role(op.attributes, role_of(op));
    op.attributes[kLoopIsExact] = addresses_exactly(function, ranges, op.regions[0]) ? 1 : 0;
  });
}

}  // namespace despina::gpu
