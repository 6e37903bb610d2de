// Registers cannot be indexed at run time. To read one row of a tile, or change one, a thread
// selects among all that it holds. With a constant index that is only a change of names.

#include <algorithm>
#include <set>

#include "analysis/access_rules.h"
#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"
#include "ir/views.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

class IndexingUnroller final : public Rewriter {
 public:
  IndexingUnroller(Function& function, const Tuning& tuning)
      : Rewriter(function), tuning_(tuning), budget_(tuning.most_indexed_work) {}

  /// Zero for a loop that should stay.
  int64_t trips_to_unroll(const Op& loop) const {
    if (loop.code != Opcode::For || loop.attribute(kLoopUnroll) == 1) return 0;
    const int64_t trips = trips_of(function, definitions, loop).value_or(0);
    if (trips == 0 || !indexes_by_counter(loop.regions[0])) return 0;
    return trips <= budget_ / work_of(loop.regions[0]) ? trips : 0;
  }

 private:
  /// Only for a body of straight code with no products, which the pipelines would want.
  bool indexes_by_counter(const Region& body) const {
    std::set<Value> counted = {body.arguments[0]};
    const auto is_known = [&](Value value) {
      return counted.contains(value) || defined_by(value, Opcode::Constant) != nullptr;
    };
    bool indexes = false;
    for (const Op& op : body.ops) {
      if (op.code == Opcode::Dot || (has(op.code, Control) && op.code != Opcode::Yield))
        return false;
      if (has(op.code, Elementwise) && std::ranges::all_of(op.operands, is_known))
        counted.insert(op.result());
      indexes |= op.code == Opcode::Extract && counted.contains(op.operands[1]) &&
                 function.type(op.operands[0]).size() > function.block.threads();
    }
    return indexes;
  }

  int64_t work_of(const Region& body) const {
    int64_t work = 1;
    for (const Op& op : body.ops) {
      if (op.operands.empty() || is_view(op.code) || op.code == Opcode::Extract) continue;
      const int64_t share = function.type(op.operands[0]).size() / function.block.threads();
      work += std::max<int64_t>(share, 1) *
              (has(op.code, Elementwise) && !has(op.code, Costly) ? 1 : tuning_.costly_work);
    }
    return work;
  }

  void rewrite(const Op& op) override {
    const int64_t trips = trips_to_unroll(op);
    if (trips == 0) return copy(op);
    budget_ -= trips * work_of(op.regions[0]);
    const Values operands = renamed(op.operands);
    Values carried(operands.begin() + kLoopBounds, operands.end());
    for (int64_t trip = 0; trip < trips; ++trip) {
      const Value ahead = out.binary(Opcode::Mul, operands[2], trip);
      carried.insert(carried.begin(), out.binary(Opcode::Add, operands[0], ahead));
      carried = inline_region(op.regions[0], carried);
    }
    bind(op.results, carried);
  }

  const Tuning& tuning_;
  int64_t budget_;
};

}  // namespace

void unroll_indexing_loops(Function& function, const Context& context) {
  if (!contains(function.body, Opcode::Extract)) return;
  IndexingUnroller unroller(function, context.tuning());
  if (!contains(function.body, [&](const Op& op) { return unroller.trips_to_unroll(op) != 0; }))
    return;
  unroller.run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
