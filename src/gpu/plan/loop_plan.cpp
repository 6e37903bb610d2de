#include "gpu/plan/loop_plan.h"

#include <algorithm>

#include "gpu/buffers.h"
#include "gpu/mma/mma.h"
#include "gpu/plan/choose_loads.h"
#include "gpu/plan/model.h"
#include "ir/continued.h"

namespace despina::gpu {

using namespace ir;

namespace {

void note_hazards(const Survey& survey, LoopPlan& plan) {
  const bool threads_multiply =
      contains(plan.loop->regions[0], [](const Op& op) { return is_mma(op) && !is_async_mma(op); });
  for (const Op* op : plan.addressing.ops) plan.early_reads |= survey.order.of(*op);
  for (const PipelinedLoad& load : plan.loads) {
    const analysis::Accesses read = survey.order.of(*load.op);
    plan.early_reads |= read;
    if (!load.tma) continue;
    plan.needs_global_fence |= !analysis::may_pass(read, survey.order.before(*plan.loop));
    plan.threads_read_tma |=
        threads_multiply || load.store == nullptr || survey.uses[load.op->result().id] > 1;
  }
}

/// Decides where in an iteration a stage is refilled, and what runs on meanwhile.
class OverlapPlanner {
 public:
  OverlapPlanner(const Survey& survey, LoopPlan& plan)
      : in_(survey),
        body_(plan.loop->regions[0]),
        plan_(plan),
        products_(products_of(body_, is_async_mma)) {}

  void plan(bool may_ping_pong) {
    if (products_.empty()) return;
    plan_.refill_after = products_[0].back();
    for (const Op& op : body_.ops) {
      if (is_async_mma(op) && may_cross(op)) plan_.crossing.push_back(&op);
    }
    const auto accumulates = [&](const Op* mma) { return only_accumulates(*mma); };
    plan_.running_at_refill = std::ranges::all_of(plan_.crossing, accumulates)
                                  ? static_cast<int>(products_[0].size())
                                  : 0;
    const bool has_two_groups = in_.function.block.warps() == 8 && is_wgmma(*products_[0][0]);
    if (!may_ping_pong || !has_two_groups || may_need_barrier()) return;
    if (plan_.running_at_refill == 0) {
      plan_.turn_starts_at = products_[1].front();
    } else if (works_on_each_product()) {
      plan_.turn_starts_at = products_[0].front();
      plan_.has_short_turns = true;
    }
  }

 private:
  /// As where each partial product is scaled. Left alone, both groups would multiply at once, and
  /// then both scale.
  bool works_on_each_product() const {
    const Op& mma = *products_[0].back();
    const bool is_used_at_once = std::ranges::count(body_.yielded(), mma.result()) == 0;
    // Copies by threads take a barrier.
    return products_.size() == 1 && is_used_at_once && mma.attribute(kMmaCoarseLimit) == 0 &&
           !plan_.has_copies();
  }

  /// Whether nothing that it reads can change before the next iteration waits for it.
  bool may_cross(const Op& mma) const {
    if (std::ranges::count(body_.yielded(), mma.result()) == 0 || in_.uses[mma.result().id] != 1 ||
        mma.attribute(kMmaCoarseLimit) != 0) {
      return false;
    }
    if (starts_from_plain_sums(mma)) return false;
    // Otherwise the next iteration waits for all just after starting its first. That is free only
    // if its second needs the first anyway, and if it takes no further barrier.
    const bool is_second = products_.size() == 2 && std::ranges::count(products_[1], &mma) != 0;
    if (!only_accumulates(mma) && (plan_.has_copies() || !is_second)) return false;
    return std::ranges::all_of(along_k(mma),
                               [&](const Op* piece) { return reads_steadily(*piece); });
  }

  /// ptxas makes every wgmma of a kernel wait for the one before, if sums that cross iterations
  /// come from an earlier loop that did not get them from the tensor cores.
  bool starts_from_plain_sums(const Op& mma) const {
    const auto place = std::ranges::find(body_.yielded(), mma.result()) - body_.yielded().begin();
    const Value initial = plan_.loop->operands[kLoopBounds + place];
    const Op* const earlier = in_.definitions[initial.id];
    if (earlier == nullptr || earlier->code != Opcode::For) return false;
    const auto index = std::ranges::find(earlier->results, initial) - earlier->results.begin();
    const Op* const last = in_.definitions[earlier->regions[0].yielded()[index].id];
    return last == nullptr || !is_mma(*last);
  }

  bool reads_steadily(const Op& mma) const {
    const auto is_first = [&](const Op& op) { return std::ranges::count(products_[0], &op) != 0; };
    // In tensor memory, the next iteration's left operand takes another stage.
    const bool a_is_steady =
        mma.attribute<bool>(kMmaKeepsA)
            ? is_tcgen05(mma) || derives_from(in_.definitions, mma.operands[0], is_first)
            : is_steady(mma.operands[0]);
    return a_is_steady && is_steady(mma.operands[1]);
  }

  /// It, and the earlier pieces of its product whose sums it alone takes on.
  ProductPieces along_k(const Op& mma) const {
    ProductPieces pieces = {&mma};
    for (;;) {
      const Value sums = pieces.back()->operands[2];
      const Op* earlier = in_.definitions[sums.id];
      const bool is_piece = earlier != nullptr && is_async_mma(*earlier) && is_continued(*earlier);
      if (!is_piece || !is_in(body_, earlier) || in_.uses[sums.id] != 1) return pieces;
      pieces.push_back(earlier);
    }
  }

  bool only_accumulates(const Op& mma) const {
    const auto yielded = std::ranges::find(body_.yielded(), mma.result());
    const Value carried = body_.arguments[yielded - body_.yielded().begin() + 1];
    return along_k(mma).back()->operands[2] == carried && in_.uses[carried.id] == 1;
  }

  bool is_replaced(const Op* store) const {
    return std::ranges::count(plan_.loads, store, &PipelinedLoad::store) != 0;
  }

  bool is_steady(Value view) const {
    const Op* store = view_source(in_.function, in_.definitions, view);
    return !is_in(body_, store) || is_replaced(store);
  }

  /// Exchanges need one too, but those show only once there are layouts.
  bool may_need_barrier() const {
    return in_.order.of(*plan_.loop).writes != 0 || contains(body_, [&](const Op& op) {
             return wants_pipeline(op) || (op.code == Opcode::SharedStore && !is_replaced(&op));
           });
  }

  const Survey& in_;
  const Region& body_;
  LoopPlan& plan_;
  const std::vector<ProductPieces> products_;
};

/// Without wgmma, copies are best started behind the first product, if another stage is on its way.
void place_refill_behind_mma(LoopPlan& plan) {
  const std::vector<Op>& ops = plan.loop->regions[0].ops;
  const auto mma = std::ranges::find_if(ops, is_mma);
  if (plan.refill_after == nullptr && mma != ops.end() && plan.stages > 2)
    plan.refill_after = &*mma;
}

}  // namespace

bool LoopPlan::has_tma() const {
  return std::ranges::any_of(loads, [](const PipelinedLoad& load) { return load.tma.has_value(); });
}

bool LoopPlan::has_copies() const {
  return std::ranges::any_of(loads, [](const PipelinedLoad& load) { return !load.tma; });
}

int stated_stages(const Survey& survey, const Op& loop) {
  const int own = loop.attribute<int>(kLoopStages);
  return own != 0 ? own : survey.options.num_stages;
}

bool wants_pipeline(const Op& op) {
  return op.code == Opcode::For &&
         (op.attribute(kLoopStages) > 1 || contains_products(op.regions[0]));
}

LoopPlan plan_pipeline(const Survey& survey, const Strategy& strategy, const Op& loop) {
  const auto refuse = [&](std::string_view why) { return LoopPlan{.loop = &loop, .refusal = why}; };
  const bool is_frugal = strategy.depth >= Depth::OneFewer;
  LoopPlan plan{&loop, stated_stages(survey, loop) - (is_frugal ? 1 : 0)};
  if (plan.stages < 2 || !wants_pipeline(loop)) return {&loop};
  if (!can_be_pipelined(survey, loop)) {
    return refuse("it holds a loop of dots, an exit or a wait for others");
  }
  choose_loads(survey, plan);
  if (plan.loads.empty()) {
    return refuse("no load is aligned to 4 bytes and independent of the loop's results");
  }
  if (strategy.depth == Depth::Divided) {
    const auto is_load = [](const Op* op) { return op->code == Opcode::Load; };
    plan.stages /= 1 + static_cast<int>(std::ranges::count_if(plan.addressing.ops, is_load));
    if (plan.stages < 2) return refuse("its stages do not fit in shared memory");
  }
  plan.index_runs_on = survey.target.capability == 0;
  // The rest rests on a model of NVIDIA's GPUs.
  if (survey.target.capability == 0) return plan;
  note_hazards(survey, plan);
  OverlapPlanner(survey, plan).plan(strategy.may_ping_pong);
  if (!is_frugal) plan.stages = fitted_stages(survey, plan);
  plan.occupancy = occupancy_with(survey, plan, plan.stages, survey.tuning.other_shared_bytes);
  if (strategy.is_deepened) plan.stages = deepened_stages(survey, plan);
  // All iterations are then on their way at once. A producer's pipe may serve other loops too.
  const std::optional<int64_t> trips = trips_of(survey.function, survey.definitions, loop);
  if (trips && *trips < plan.stages && !strategy.has_producers) {
    plan.stages = std::max(static_cast<int>(*trips) + 1, 2);
  }
  place_refill_behind_mma(plan);
  return plan;
}

/// Without wgmma one stage waits in registers, or so users' configurations expect.
int implied_occupancy(const Survey& survey, const Op& loop) {
  LoopPlan plan{&loop, stated_stages(survey, loop)};
  if (plan.stages > 1 && can_be_pipelined(survey, loop)) choose_loads(survey, plan);
  const bool runs_on = std::ranges::any_of(loop.regions[0].ops, is_async_mma);
  return occupancy_with(survey, plan, std::max(plan.stages - (runs_on ? 0 : 1), 1), 0);
}

}  // namespace despina::gpu
