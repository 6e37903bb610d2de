// The producer runs ahead of the consumers, and with a scalar it may also fall behind. Where the
// order of memory forbids either, the two meet.

#include <algorithm>

#include "gpu/plan/producer_plan.h"

namespace despina::gpu {

using namespace ir;
using analysis::Accesses;

namespace {

class MeetingPlacer {
 public:
  MeetingPlacer(const Survey& survey, const ProducerPlan& plan)
      : function_(survey.function), order_(survey.order), plan_(plan) {}

  std::unordered_set<const Op*> place() && {
    const std::vector<Op>& ops = function_.body.ops;
    const Op* const last =
        plan_.tile_loop != nullptr ? plan_.tile_loop : plan_.main_loops.back().loop;
    for (const Op* op = ops.data(); op <= last; ++op) visit(*op);
    // The consumers may exit at any later point, so this is the last chance.
    if (!analysis::may_pass(order_.after(*last), scalars_)) meetings_.insert(last + 1);
    return std::move(meetings_);
  }

 private:
  struct Reads {
    Accesses all;
    Accesses scalars;  ///< Nobody waits for these, as they do for tiles.
  };

  Reads producers_reads(const Op& op) const {
    if (plan_.computed.contains(&op)) return {order_.of(op), order_.of(op)};
    Reads reads;
    if (&op == plan_.tile_loop) {
      for (const Op& inner : op.regions[0].ops) {
        const Reads more = producers_reads(inner);
        reads = {reads.all | more.all, reads.scalars | more.scalars};
      }
    }
    const auto fed = std::ranges::find(plan_.main_loops, &op, &LoopPlan::loop);
    if (fed == plan_.main_loops.end()) return reads;
    for (const Op* step : fed->addressing.ops) reads.scalars |= order_.of(*step);
    return {fed->early_reads, reads.scalars};
  }

  void visit(const Op& op) {
    const Reads reads = producers_reads(op);
    const Accesses own = order_.of(op);
    if (!analysis::may_pass(reads.all, consumers_) || !analysis::may_pass(own, scalars_))
      meetings_.insert(&op);
    if (meetings_.contains(&op)) consumers_ = scalars_ = {};
    if (&op == plan_.tile_loop) visit_tile_loop(op.regions[0]);
    consumers_ |= own;
    scalars_ |= reads.scalars;
  }

  /// The second turn shows what one tile leaves to the next, if they are one program's.
  void visit_tile_loop(const Region& body) {
    const Accesses scalars = scalars_;
    for (int turn = function_.is_persistent ? 1 : 2; turn > 0; --turn) {
      for (const Op& op : body.ops) visit(op);
    }
    scalars_ |= scalars;  // There may be no tile at all.
  }

  const Function& function_;
  const analysis::MemoryOrder& order_;
  const ProducerPlan& plan_;
  std::unordered_set<const Op*> meetings_;
  // Since the last meeting: the consumers' accesses, and the producer's loads of scalars.
  Accesses consumers_;
  Accesses scalars_;
};

}  // namespace

std::unordered_set<const Op*> place_meetings(const Survey& survey, const ProducerPlan& plan) {
  return MeetingPlacer(survey, plan).place();
}

}  // namespace despina::gpu
