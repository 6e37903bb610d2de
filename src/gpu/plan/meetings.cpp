// Fetchers run ahead of the other threads, and with a scalar they may also fall behind. Where the
// order of memory forbids either, the two meet.

#include <algorithm>

#include "gpu/plan/producer_plan.h"

namespace despina::gpu {

using namespace ir;
using analysis::Accesses;

namespace {

class MeetingPlacer {
 public:
  MeetingPlacer(const PipelineContext& context, const ProducerPlan& plan)
      : function_(context.function), order_(context.order), plan_(plan) {}

  std::unordered_set<const Op*> place() && {
    const std::vector<Op>& ops = function_.body.ops;
    const Op* const last = plan_.rounds != nullptr ? plan_.rounds : plan_.main_loops.back().loop;
    for (const Op* op = ops.data(); op <= last; ++op) visit(*op);
    // The others may exit at any later point, so this is the last chance.
    if (!analysis::may_pass(order_.after(*last), scalars_)) meetings_.insert(last + 1);
    return std::move(meetings_);
  }

 private:
  struct Reads {
    Accesses all;
    Accesses scalars;  ///< Nobody waits for these, as they do for boxes.
  };

  Reads fetchers_reads(const Op& op) const {
    if (plan_.computed.contains(&op)) return {order_.of(op), order_.of(op)};
    Reads reads;
    if (&op == plan_.rounds) {
      for (const Op& inner : op.regions[0].ops) {
        const Reads more = fetchers_reads(inner);
        reads = {reads.all | more.all, reads.scalars | more.scalars};
      }
    }
    const auto leg = std::ranges::find(plan_.main_loops, &op, &MainLoop::loop);
    if (leg == plan_.main_loops.end()) return reads;
    for (const Op* step : leg->plan.producer.ops) reads.scalars |= order_.of(*step);
    return {leg->plan.early_reads, reads.scalars};
  }

  void visit(const Op& op) {
    const Reads reads = fetchers_reads(op);
    const Accesses own = order_.of(op);
    if (!analysis::may_pass(reads.all, others_) || !analysis::may_pass(own, scalars_))
      meetings_.insert(&op);
    if (meetings_.contains(&op)) others_ = scalars_ = {};
    if (&op == plan_.rounds) visit_rounds(op.regions[0]);
    others_ |= own;
    scalars_ |= reads.scalars;
  }

  /// The second time round shows what one round leaves to the next, if they are one program's.
  void visit_rounds(const Region& round) {
    const Accesses scalars = scalars_;
    for (int turn = function_.is_persistent ? 1 : 2; turn > 0; --turn) {
      for (const Op& op : round.ops) visit(op);
    }
    scalars_ |= scalars;  // There may be no round at all.
  }

  const Function& function_;
  const analysis::MemoryOrder& order_;
  const ProducerPlan& plan_;
  std::unordered_set<const Op*> meetings_;
  // Since the last meeting: the other threads' accesses, and the fetchers' loads of scalars.
  Accesses others_;
  Accesses scalars_;
};

}  // namespace

std::unordered_set<const Op*> place_meetings(const PipelineContext& context,
                                             const ProducerPlan& plan) {
  return MeetingPlacer(context, plan).place();
}

}  // namespace despina::gpu
