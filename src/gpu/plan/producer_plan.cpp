#include "gpu/plan/producer_plan.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "gpu/mma/mma.h"
#include "gpu/plan/multicast_plan.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Tells what the producer can compute: what needs no other thread, and no wait of its own.
class Reach {
 public:
  explicit Reach(const Survey& survey) : survey_(survey) {}

  void exclude(std::span<const Value> values) {
    for (const Value value : values) excluded_.insert(value.id);
  }

  /// Goes through the operations. Fails if the kernel may end among them without the producer's
  /// knowing. With `avoided`, it takes no load that would need a meeting with those accesses.
  bool pass(const Op* begin, const Op* end, const analysis::Accesses& avoided = {}) {
    for (const Op* op = begin; op != end; ++op) {
      const analysis::Accesses own = survey_.order.of(*op);
      if (includes(*op) && analysis::may_pass(own, avoided) && analysis::may_pass(avoided, own)) {
        computable_.push_back(op);
        continue;
      }
      if (may_exit(*op)) return false;
      exclude(op->results);
    }
    return true;
  }

  /// Whether the producer can know the values. If so, it will.
  bool obtain(std::span<const Value> values) {
    if (!includes(values)) return false;
    wanted_.insert(values.begin(), values.end());
    return true;
  }

  bool obtain_bounds(const Op& loop) { return obtain(std::span(loop.operands).first(kLoopBounds)); }

  /// Whether it can run the loop. Of the loop's results it then knows those that it carries.
  bool follow(const LoopPlan& plan) {
    const Op& loop = *plan.loop;
    exclude(loop.results);
    Values inputs;
    for (const size_t i : plan.addressing.carried) {
      inputs.insert(inputs.end(), {loop.operands[kLoopBounds + i], loop.regions[0].yielded()[i]});
      excluded_.erase(loop.results[i].id);
    }
    for (const PipelinedLoad& load : plan.loads) {
      inputs.insert(inputs.end(), {load.op->operands[0], load.op->operands[1]});
    }
    const auto can_compute = [&](const Op* op) {
      want_operands(*op);
      // Nothing within the loop keeps the producer from falling behind with a scalar.
      return includes(*op) && analysis::may_pass(survey_.order.of(loop), survey_.order.of(*op));
    };
    return obtain_bounds(loop) && obtain(inputs) &&
           std::ranges::all_of(plan.addressing.ops, can_compute);
  }

  /// Of the operations passed, those that the producer needs.
  std::unordered_set<const Op*> needed() {
    std::unordered_set<const Op*> ops;
    const auto is_wanted = [&](Value value) { return wanted_.contains(value); };
    for (const Op* op : std::views::reverse(computable_)) {
      if (!may_exit(*op) && std::ranges::none_of(op->results, is_wanted)) continue;
      ops.insert(op);
      want_operands(*op);
    }
    return ops;
  }

 private:
  static bool may_exit(const Op& op) {
    const auto exits = [](const Region& region) { return contains(region, Opcode::Exit); };
    return op.code == Opcode::Exit || std::ranges::any_of(op.regions, exits);
  }

  void want_operands(const Op& op) {
    wanted_.insert(op.operands.begin(), op.operands.end());
    for (const Region& region : op.regions) {
      for (const Op& inner : region.ops) want_operands(inner);
    }
  }

  bool includes(std::span<const Value> values) const {
    return std::ranges::none_of(values, [&](Value value) { return excluded_.contains(value.id); });
  }

  bool includes(const Op& op) const {
    const auto includes_all = [&](const Region& region) {
      return std::ranges::all_of(region.ops, [&](const Op& inner) { return includes(inner); });
    };
    return is_solitary(op) && includes(op.operands) &&
           std::ranges::all_of(op.regions, includes_all);
  }

  bool is_solitary(const Op& op) const {
    switch (op.code) {
      case Opcode::Load:
        return !survey_.function.type(op.result()).is_tile() && !survey_.order.of(op).acquires;
      case Opcode::Iota:
      case Opcode::ClusterRank:
      case Opcode::ProgramId:
      case Opcode::NumPrograms:
      case Opcode::If:
      case Opcode::Yield:
      case Opcode::Exit: return true;
      default: return has(op.code, Elementwise) || is_view(op.code);
    }
  }

  const Survey& survey_;
  std::unordered_set<uint32_t> excluded_;
  std::set<Value> wanted_;
  std::vector<const Op*> computable_;
};

/// Such assembly counts the threads, makes them all meet, ends them or needs registers for a call.
bool minds_other_threads(const Op& assembly) {
  return analysis::names_any(assembly,
                             {"ntid", "bar", "barrier", "exit", "ret", "call", "setmaxnreg"});
}

/// The producer would run on past a failed assertion. Calls, as for printing, need more registers
/// than it keeps.
bool forbids_producers(const Op& op) {
  return op.code == Opcode::Assert || is_print(op.code) ||
         (op.code == Opcode::InlineAsm && minds_other_threads(op));
}

bool can_share_pipe(const Function& function, const LoopPlan& a, const LoopPlan& b) {
  const auto are_alike = [&](const PipelinedLoad& x, const PipelinedLoad& y) {
    return function.type(x.op->result()) == function.type(y.op->result()) &&
           x.inner_axis == y.inner_axis && (x.store == nullptr) == (y.store == nullptr);
  };
  return std::ranges::equal(a.loads, b.loads, are_alike);
}

std::vector<LoopPlan> main_loops_of(const Survey& survey, const Strategy& strategy,
                                    const Region& region, Reach& reach) {
  std::vector<LoopPlan> plans;
  const Op* start = region.ops.data();
  for (const Op* loop : loops_of_products(region)) {
    LoopPlan plan = plan_pipeline(survey, strategy, *loop);
    if (!plan.has_tma() || plan.has_copies()) return {};
    if (!reach.pass(start, loop) || !reach.follow(plan)) return {};
    if (!plans.empty() && !can_share_pipe(survey.function, plans[0], plan)) return {};
    plans.push_back(std::move(plan));
    start = loop + 1;
  }
  return plans;
}

/// A prefetch changes no value, so only a wait in the tile loop keeps it from going early.
void plan_prefetches(const Survey& survey, const Op& tile_loop, ProducerPlan& plan, Reach& reach) {
  const analysis::Accesses whole = survey.order.of(tile_loop);
  if (whole.acquires) return;
  const std::span rest(plan.main_loops.back().loop + 1, &tile_loop.regions[0].ops.back());
  reach.pass(rest.data(), rest.data() + rest.size(), whole);
  for (const Op& op : rest) {
    if (op.code != Opcode::Load ||
        survey.function.type(op.result()).bytes() < survey.tuning.fewest_prefetched_bytes) {
      continue;
    }
    TmaSearch search = find_tma_tile(survey.function, survey.definitions, survey.facts, op);
    if (search.tile && reach.obtain(std::span(op.operands).first(2))) {
      plan.prefetched.emplace(&op, std::move(*search.tile));
    }
  }
}

int occupancy_of(const Survey& survey, const ProducerPlan& plan) {
  const int least = survey.function.least_occupancy;
  if (plan.tile_loop != nullptr) {
    // A loop that starts at the program's own number shares the work among few programs.
    const Op* start = survey.definitions[plan.tile_loop->operands[0].id];
    if (start != nullptr && start->code == Opcode::ProgramId) return least;
  }
  return std::max(std::ranges::min_element(plan.main_loops, {}, &LoopPlan::occupancy)->occupancy,
                  least);
}

std::optional<RegisterSplit> registers_for(const Survey& survey, const Strategy& strategy,
                                           const ProducerPlan& plan) {
  const std::optional<RegisterSplit> usual =
      split_registers(survey, plan.main_loops, plan.occupancy);
  if (!strategy.is_deepened || plan.tile_loop != nullptr || !survey.target.wgmma) return usual;
  const int programs = programs_among_few(survey, plan.occupancy);
  const std::optional<RegisterSplit> even = share_registers(survey, plan.main_loops, programs);
  return even ? even : usual;
}

/// The main loops were planned one by one.
void harmonise(const Survey& survey, Depth depth, ProducerPlan& plan) {
  const bool repeats = plan.tile_loop != nullptr;
  const int stages = repeats
                         ? stages_in_tile_loop(survey, plan.main_loops[0], depth)
                         : std::ranges::min_element(plan.main_loops, {}, &LoopPlan::stages)->stages;
  for (LoopPlan& each : plan.main_loops) {
    each.stages = stages;
    // Only short turns can go on from one tile to the next.
    if (repeats && (!each.has_short_turns || plan.main_loops.size() > 1)) {
      each.turn_starts_at = nullptr;
      each.has_short_turns = false;
    }
    // A short pipe has no stage to spare for a release that waits behind mma.sync.
    const bool is_synchronous = std::ranges::none_of(each.loop->regions[0].ops, is_async_mma);
    if (is_synchronous && !survey.target.wgmma) each.refill_after = nullptr;
  }
}

/// The multiplier comes to no meeting. It needs few registers, and the consumers then do too.
void add_multiplier(const Survey& survey, ProducerPlan& plan) {
  if (plan.main_loops.size() != 1 || !plan.meetings.empty()) return;
  plan.sums = accumulations_of(survey, plan.main_loops[0]);
  if (!plan.has_multiplier()) return;
  plan.registers = {2 * survey.function.block.lanes()};
  if (plan.tile_loop != nullptr) plan.sum_stages = stages_of_sums(survey.function, plan.sums);
}

}  // namespace

std::optional<ProducerPlan> plan_producers(const Survey& survey, const Strategy& strategy) {
  const Region* region = &survey.function.body;
  if (contains(*region, forbids_producers)) return std::nullopt;
  ProducerPlan plan;
  Reach reach(survey);
  const std::vector<const Op*> loops = loops_of_products(*region);
  if (loops.size() == 1 && !loops_of_products(loops[0]->regions[0]).empty()) {
    plan.tile_loop = loops[0];
    if (!reach.pass(region->ops.data(), loops[0])) return std::nullopt;
    region = loops[0]->regions.data();
    if (!reach.obtain_bounds(*loops[0]) || contains(*region, Opcode::Exit)) return std::nullopt;
    reach.exclude(std::span(region->arguments).subspan(1));
  }
  plan.main_loops = main_loops_of(survey, strategy, *region, reach);
  if (plan.main_loops.empty()) return std::nullopt;
  plan.occupancy = occupancy_of(survey, plan);
  std::optional<RegisterSplit> split = registers_for(survey, strategy, plan);
  // Only producers multicast, so that is worth fewer programs on a multiprocessor.
  const bool multicasts = wants_multicast(survey.function, survey.target, survey.options);
  while (!split && multicasts && plan.occupancy > survey.function.least_occupancy) {
    --plan.occupancy;
    split = registers_for(survey, strategy, plan);
  }
  if (!split && !survey.target.tensor_memory) return std::nullopt;
  plan.registers = split.value_or(RegisterSplit{});
  harmonise(survey, strategy.depth, plan);
  if (plan.tile_loop != nullptr) plan_prefetches(survey, *plan.tile_loop, plan, reach);
  plan.computed = reach.needed();
  plan.meetings = place_meetings(survey, plan);
  add_multiplier(survey, plan);
  if (!split && !plan.has_multiplier()) return std::nullopt;
  return plan;
}

}  // namespace despina::gpu
