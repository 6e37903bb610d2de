#include "gpu/plan/producer_plan.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "gpu/mma/mma.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;
using ir::kLoopBounds;

namespace {

/// Tells what fetchers can compute: what needs no other thread, and no wait of their own.
class Reach {
 public:
  explicit Reach(const PipelineContext& context) : context_(context) {}

  void exclude(std::span<const Value> values) {
    for (const Value value : values) excluded_.insert(value.id);
  }

  /// Goes through the operations. Fails if the kernel may end among them without the fetchers'
  /// knowing. With `avoided`, it takes no load that would need a meeting with those accesses.
  bool pass(const Op* begin, const Op* end, const analysis::Accesses& avoided = {}) {
    for (const Op* op = begin; op != end; ++op) {
      const analysis::Accesses own = context_.order.of(*op);
      if (includes(*op) && analysis::may_pass(own, avoided) && analysis::may_pass(avoided, own)) {
        computable_.push_back(op);
        continue;
      }
      if (may_exit(*op)) return false;
      exclude(op->results);
    }
    return true;
  }

  /// Whether fetchers can know the values. If so, they will.
  bool obtain(std::span<const Value> values) {
    if (!includes(values)) return false;
    wanted_.insert(values.begin(), values.end());
    return true;
  }

  bool obtain_bounds(const Op& loop) { return obtain(std::span(loop.operands).first(kLoopBounds)); }

  /// Whether fetchers can run the loop. Of its results they then know those that they carry.
  bool follow(const Op& loop, const LoopPlan& plan) {
    exclude(loop.results);
    Values inputs;
    for (const size_t i : plan.producer.carried) {
      inputs.insert(inputs.end(), {loop.operands[kLoopBounds + i], loop.regions[0].yielded()[i]});
      excluded_.erase(loop.results[i].id);
    }
    for (const PipelinedLoad& stream : plan.loads) {
      inputs.insert(inputs.end(), {stream.load->operands[0], stream.load->operands[1]});
    }
    const auto can_compute = [&](const Op* op) {
      want_operands(*op);
      // Nothing within the loop keeps a fetcher from falling behind with a scalar.
      return includes(*op) && analysis::may_pass(context_.order.of(loop), context_.order.of(*op));
    };
    return obtain_bounds(loop) && obtain(inputs) &&
           std::ranges::all_of(plan.producer.ops, can_compute);
  }

  /// Of the operations passed, those that the fetchers need.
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
        return !context_.function.type(op.result()).is_tile() && !context_.order.of(op).acquires;
      case Opcode::Iota:
      case Opcode::ProgramId:
      case Opcode::NumPrograms:
      case Opcode::If:
      case Opcode::Yield:
      case Opcode::Exit: return true;
      default: return has(op.code, Elementwise) || is_view(op.code);
    }
  }

  const PipelineContext& context_;
  std::unordered_set<uint32_t> excluded_;
  std::set<Value> wanted_;
  std::vector<const Op*> computable_;
};

/// Such assembly counts the threads, makes them all meet, ends them or needs registers for a call.
bool minds_other_threads(const Op& assembly) {
  return analysis::names_any(assembly,
                             {"ntid", "bar", "barrier", "exit", "ret", "call", "setmaxnreg"});
}

/// Fetchers would run on past a failed assertion. Calls, as for printing, need more registers than
/// they keep.
bool tolerates_fetchers(const Function& function) {
  bool tolerates = true;
  walk(function.body, [&](const Op& op) {
    tolerates &= op.code != Opcode::Assert && op.code != Opcode::Print &&
                 (op.code != Opcode::InlineAsm || !minds_other_threads(op));
  });
  return tolerates;
}

bool can_share_ring(const Function& function, const LoopPlan& a, const LoopPlan& b) {
  const auto are_alike = [&](const PipelinedLoad& x, const PipelinedLoad& y) {
    return function.type(x.load->result()) == function.type(y.load->result()) &&
           x.inner_axis == y.inner_axis && (x.stage == nullptr) == (y.stage == nullptr);
  };
  return std::ranges::equal(a.loads, b.loads, are_alike);
}

std::vector<MainLoop> legs_of(const PipelineContext& context, const Region& region, Reach& reach) {
  std::vector<MainLoop> main_loops;
  const Op* start = region.ops.data();
  for (const Op* loop : loops_of_dots(region)) {
    LoopPlan plan = plan_pipeline(context, *loop);
    if (!plan.has_boxes() || plan.has_copies()) return {};
    if (!reach.pass(start, loop) || !reach.follow(*loop, plan)) return {};
    if (!main_loops.empty() && !can_share_ring(context.function, main_loops[0].plan, plan))
      return {};
    main_loops.push_back({loop, std::move(plan)});
    start = loop + 1;
  }
  return main_loops;
}

/// A prefetch changes no value, so only a wait in the round keeps it from going early.
void plan_prefetches(const PipelineContext& context, ProducerPlan& plan, Reach& reach) {
  constexpr int64_t kFewestBytes = 8192;
  const analysis::Accesses rounds = context.order.of(*plan.rounds);
  if (rounds.acquires) return;
  const std::span rest(plan.main_loops.back().loop + 1, &plan.rounds->regions[0].ops.back());
  reach.pass(rest.data(), rest.data() + rest.size(), rounds);
  for (const Op& op : rest) {
    if (op.code != Opcode::Load || context.function.type(op.result()).bytes() < kFewestBytes) {
      continue;
    }
    TmaSearch search = find_tma_tile(context.function, context.definitions, context.facts, op);
    if (search.box && reach.obtain(std::span(op.operands).first(2))) {
      plan.prefetched.emplace(&op, std::move(*search.box));
    }
  }
}

/// Nothing if the multiprocessor is so full that workers would lose many registers to fetchers.
std::optional<RegisterSplit> crew_for(Block block, int programs) {
  // Each quarter of a multiprocessor takes every fourth warp, and has 512 registers in each lane.
  constexpr int kQuarters = 4;
  constexpr int kRegisters = 512;
  const int warps = 1 << block.warp_bits();
  const int lanes = 1 << block.lane_bits;
  if (programs * (warps + 1) <= 2 * kQuarters) return RegisterSplit{.producer_threads = lanes};
  if (warps < kQuarters || programs * warps > 2 * kQuarters) return std::nullopt;

  // A third warp in a quarter must pass its registers on, which only a whole warp group can.
  const auto in_eights = [](int registers) { return registers / 8 * 8; };
  const int groups = warps / kQuarters;
  const int first = in_eights(kRegisters / (programs * (groups + 1)));
  return RegisterSplit{kQuarters * lanes, first,
                       in_eights(first + (first - kFetchersRegisters) / groups)};
}

/// A program that is alone on its multiprocessor has nothing but its ring to hide latency with.
int stages_of_rounds(const PipelineContext& context, const MainLoop& leg) {
  constexpr int kEnoughStages = 4;
  constexpr int kMostStages = 12;
  constexpr int64_t kResultBytes = 2 * kPartBytes + 1024;
  int64_t stage_bytes = 0;
  for (const PipelinedLoad& stream : leg.plan.loads) {
    stage_bytes += context.function.type(stream.load->result()).bytes();
  }
  const int stated = leg.loop->attribute<int>(kLoopStages);
  const bool is_greedy =
      context.options.is_greedy && fills_tensor_cores(context.function, *leg.loop, leg.plan);
  const int least = is_greedy ? kMostStages : kEnoughStages;
  const int wanted = std::max(stated != 0 ? stated : context.options.stages, least);
  const auto fitting = static_cast<int>((context.target.shared_limit - kResultBytes) / stage_bytes);
  return std::max(std::min(wanted, fitting), 2);
}

/// The assembler gives up on a dot that does not fit, wherever it stands.
int64_t registers_for_any_dot(const PipelineContext& context) {
  constexpr int kBesideItsResult = 26;
  int64_t most = 0;
  walk(context.function.body, [&](const Op& op) {
    if (op.code != Opcode::Dot) return;
    const bool keeps_operand = op.attribute<bool>(kDotKeepsA);
    const int64_t operand =
        keeps_operand ? registers_of(context.function.type(op.operands[0]), context.block) : 0;
    most =
        std::max(most, operand + registers_of(context.function.type(op.result()), context.block));
  });
  return most + kBesideItsResult;
}

int occupancy(const PipelineContext& context, const ProducerPlan& plan) {
  // A loop that starts at the program's own number shares the work among few programs.
  const Op* start = plan.rounds ? context.definitions[plan.rounds->operands[0].id] : nullptr;
  const int least = context.target.least_occupancy;
  if (start != nullptr && start->code == Opcode::ProgramId) return least;
  const auto fitting = [](const MainLoop& leg) { return leg.plan.occupancy; };
  return std::max(fitting(std::ranges::min(plan.main_loops, {}, fitting)), least);
}

/// Fetchers were measured to gain where a program is alone and stores between its loops, and where
/// threads rescale the sums, as in attention. Elsewhere the first warp fetches in idle time.
bool is_worthwhile(const ProducerPlan& plan, int programs) {
  if (plan.rounds != nullptr) return programs == 1;
  return std::ranges::all_of(plan.main_loops,
                             [](const MainLoop& leg) { return leg.plan.running_at_refill == 0; });
}

bool has_enough_registers(const PipelineContext& context, const ProducerPlan& plan) {
  constexpr int kMargin = 16;
  const int available = plan.crew.workers_registers;
  const auto fits = [&](const MainLoop& leg) {
    return loop_registers(context.function, *leg.loop, context.block) + kMargin <= available;
  };
  return available == 0 || (registers_for_any_dot(context) <= available &&
                            std::ranges::all_of(plan.main_loops, fits));
}

/// The main_loops were planned one by one.
void harmonise(const PipelineContext& context, ProducerPlan& plan) {
  int stages = plan.main_loops[0].plan.stages;
  for (const MainLoop& leg : plan.main_loops) stages = std::min(stages, leg.plan.stages);
  if (plan.rounds != nullptr) stages = stages_of_rounds(context, plan.main_loops[0]);
  for (MainLoop& leg : plan.main_loops) {
    leg.plan.stages = stages;
    // A leg's turns start from fresh mbarriers, and so cannot be repeated.
    if (plan.rounds != nullptr) leg.plan.turn_starts_at = nullptr;
  }
}

}  // namespace

bool fills_tensor_cores(const Function& function, const Op& loop, const LoopPlan& plan) {
  constexpr int64_t kFewestSums = 128 * 128;
  const std::vector<Op>& ops = loop.regions[0].ops;
  if (std::ranges::count(ops, Opcode::Dot, &Op::code) != 1 || plan.crossing.empty()) return false;
  const Op& dot = **plan.crossing.begin();
  return !dot.attribute<bool>(kDotKeepsA) && function.type(dot.result()).size() >= kFewestSums;
}

const Op* rounds_of(const Function& function) {
  if (function.producer_threads == 0) return nullptr;
  const std::vector<const Op*> loops = loops_of_dots(function.body);
  return loops.size() == 1 && !loops_of_dots(loops[0]->regions[0]).empty() ? loops[0] : nullptr;
}

std::optional<ProducerPlan> plan_producers(const PipelineContext& context) {
  const Region* region = &context.function.body;
  if (!context.options.has_fetchers || !tolerates_fetchers(context.function)) return std::nullopt;
  ProducerPlan plan;
  Reach reach(context);
  const std::vector<const Op*> loops = loops_of_dots(*region);
  if (loops.size() == 1 && !loops_of_dots(loops[0]->regions[0]).empty()) {
    plan.rounds = loops[0];
    if (!reach.pass(region->ops.data(), plan.rounds)) return std::nullopt;
    region = plan.rounds->regions.data();
    if (!reach.obtain_bounds(*plan.rounds) || contains(*region, Opcode::Exit)) return std::nullopt;
    reach.exclude(std::span(region->arguments).subspan(1));
  }
  plan.main_loops = legs_of(context, *region, reach);
  if (plan.main_loops.empty()) return std::nullopt;
  const int programs = occupancy(context, plan);
  const std::optional<RegisterSplit> crew = crew_for(context.block, programs);
  if (!crew || !is_worthwhile(plan, programs)) return std::nullopt;
  plan.crew = *crew;
  if (!has_enough_registers(context, plan)) return std::nullopt;
  harmonise(context, plan);
  if (plan.rounds != nullptr) plan_prefetches(context, plan, reach);
  plan.computed = reach.needed();
  plan.meetings = place_meetings(context, plan);
  return plan;
}

}  // namespace despina::gpu
