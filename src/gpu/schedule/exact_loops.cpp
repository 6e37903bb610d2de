#include <set>

#include "analysis/exact_offsets.h"
#include "gpu/schedule/run_ahead.h"
#include "gpu/schedule/schedule.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Terms made of loaded values may overflow, and yet add up to a small offset.
bool addresses_exactly(const Function& function, const analysis::RangeAnalysis& ranges,
                       const Region& body) {
  std::set<Value> terms;
  for (auto op = body.ops.rbegin(); op != body.ops.rend(); ++op) {
    if (op->code == Opcode::Load && function.type(op->result()).is_tile()) {
      terms.insert(op->operands[0]);
    }
    if (op->results.empty() || !terms.contains(op->results[0])) continue;
    const bool grows =
        op->code == Opcode::Add || op->code == Opcode::Sub || op->code == Opcode::Mul;
    if (grows && function.scalar(op->result()) == Scalar::I32 && !ranges.fits(op->result()) &&
        !is_marked(*op, Arithmetic::Bounded)) {
      return false;
    }
    if (grows || analysis::rearranges(op->code) || op->code == Opcode::AddPtr ||
        op->code == Opcode::SExt) {
      terms.insert(op->operands.begin(), op->operands.end());
    }
  }
  return true;
}

}  // namespace

void mark_exact_loops(Function& function, const Context& context) {
  if (!context.target.async_copy || !contains_products(function.body)) return;
  const analysis::RangeAnalysis ranges(function);
  walk(function.body, [&](Op& op) {
    if (op.code != Opcode::For) return;
    op.attributes = with_role(op.attributes, role_of(op));
    op.attributes[kLoopIsExact] = addresses_exactly(function, ranges, op.regions[0]) ? 1 : 0;
  });
}

}  // namespace despina::gpu
