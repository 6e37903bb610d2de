#include "gpu/fetch_plan.h"

#include <algorithm>
#include <unordered_set>

#include "gpu/dot_plan.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;
using opt::kLoopBounds;

namespace {

/// Tells what fetchers can compute: what needs no other thread and nothing that is stored.
class Reach {
 public:
  explicit Reach(const PipelineContext& context) : context_(context) {}

  void exclude(std::span<const Value> values) {
    for (const Value value : values) excluded_.insert(value.id);
  }

  /// Nothing if the kernel may end among the operations without the fetchers' knowing.
  std::optional<std::vector<const Op*>> select(const Op* begin, const Op* end) {
    std::vector<const Op*> selected;
    for (const Op* op = begin; op != end; ++op) {
      if (includes(*op)) {
        selected.push_back(op);
        continue;
      }
      const auto exits = [](const Region& region) { return contains(region, Opcode::Exit); };
      if (std::ranges::any_of(op->regions, exits)) return std::nullopt;
      exclude(op->results);
    }
    return selected;
  }

  bool includes(std::span<const Value> values) const {
    return std::ranges::none_of(values, [&](Value value) { return excluded_.contains(value.id); });
  }

  bool includes_bounds(const Op& loop) const {
    return includes(std::span(loop.operands).first(kLoopBounds));
  }

  /// Whether fetchers can run the loop. Of its results they then know those that they carry.
  bool follow(const Op& loop, const PipelinePlan& plan) {
    exclude(loop.results);
    Values inputs;
    for (const size_t i : plan.producer.carried) {
      inputs.insert(inputs.end(), {loop.operands[kLoopBounds + i], loop.regions[0].yielded()[i]});
      excluded_.erase(loop.results[i].id);
    }
    for (const Stream& stream : plan.streams) {
      inputs.insert(inputs.end(), {stream.load->operands[0], stream.load->operands[1]});
    }
    return includes_bounds(loop) && includes(inputs) &&
           std::ranges::all_of(plan.producer.ops, [&](const Op* op) { return includes(*op); });
  }

 private:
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
        return !context_.function.type(op.result()).is_tile() && !has_effects(op) &&
               (context_.facts[op.operands[0]].origins & context_.written_anywhere) == 0;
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
};

/// Fetchers would run on past a failed assertion, and assembly may count the threads. Calls, as for
/// printing, need more registers than they keep.
bool tolerates_fetchers(const Function& function) {
  return std::ranges::none_of(std::array{Opcode::Assert, Opcode::Print, Opcode::InlineAsm},
                              [&](Opcode code) { return contains(function.body, code); });
}

bool can_share_ring(const Function& function, const PipelinePlan& a, const PipelinePlan& b) {
  const auto are_alike = [&](const Stream& x, const Stream& y) {
    return function.type(x.load->result()) == function.type(y.load->result()) &&
           x.inner_axis == y.inner_axis && (x.stage == nullptr) == (y.stage == nullptr);
  };
  return std::ranges::equal(a.streams, b.streams, are_alike);
}

std::vector<Leg> legs_of(const PipelineContext& context, const Region& region, Reach& reach) {
  std::vector<Leg> legs;
  const Op* start = region.ops.data();
  for (const Op* loop : loops_of_dots(region)) {
    PipelinePlan plan = plan_pipeline(context, *loop);
    auto head = reach.select(start, loop);
    if (!plan.has_boxes() || plan.has_copies() || !head || !reach.follow(*loop, plan)) return {};
    if (!legs.empty() && !can_share_ring(context.function, legs[0].plan, plan)) return {};
    legs.push_back({std::move(*head), loop, std::move(plan)});
    start = loop + 1;
  }
  return legs;
}

Epilogue epilogue_of(const PipelineContext& context, const Region& round, const Op& last_leg,
                     Reach& reach) {
  constexpr int64_t kFewestBytes = 8192;
  const std::span rest(&last_leg + 1, &round.ops.back());
  Epilogue epilogue{reach.select(rest.data(), rest.data() + rest.size()).value()};
  for (const Op& op : rest) {
    if (op.code != Opcode::Load || !reach.includes(std::span(op.operands).first(2))) continue;
    if (context.function.type(op.result()).bytes() < kFewestBytes) continue;
    BoxSearch search = find_box(context.function, context.definitions, context.facts, op);
    if (search.box) epilogue.loads.emplace_back(&op, std::move(*search.box));
  }
  return epilogue.loads.empty() ? Epilogue{} : epilogue;
}

/// Nothing if the multiprocessor is so full that workers would lose many registers to fetchers.
std::optional<Crew> crew_for(Block block, int programs) {
  // Each quarter of a multiprocessor takes every fourth warp, and has 512 registers in each lane.
  constexpr int kQuarters = 4;
  constexpr int kRegisters = 512;
  const int warps = 1 << block.warp_bits();
  const int lanes = 1 << block.lane_bits;
  if (programs * (warps + 1) <= 2 * kQuarters) return Crew{.fetching_threads = lanes};
  if (warps < kQuarters || programs * warps > 2 * kQuarters) return std::nullopt;

  // A third warp in a quarter must pass its registers on, which only a whole warp group can.
  const auto in_eights = [](int registers) { return registers / 8 * 8; };
  const int groups = warps / kQuarters;
  const int first = in_eights(kRegisters / (programs * (groups + 1)));
  return Crew{kQuarters * lanes, first, in_eights(first + (first - kFetchersRegisters) / groups)};
}

/// A program that is alone on its multiprocessor has nothing but its ring to hide latency with.
int stages_of_rounds(const PipelineContext& context, const Leg& leg) {
  constexpr int kEnoughStages = 4;
  constexpr int kMostStages = 12;
  constexpr int64_t kResultBytes = 2 * kPartBytes + 1024;
  int64_t stage_bytes = 0;
  for (const Stream& stream : leg.plan.streams) {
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

int resident_programs(const PipelineContext& context, const FetchPlan& plan) {
  // A loop that starts at the program's own number shares the work among few programs.
  const Op* start = plan.rounds ? context.definitions[plan.rounds->operands[0].id] : nullptr;
  if (start != nullptr && start->code == Opcode::ProgramId) return 1;
  const auto fitting = [](const Leg& leg) { return leg.plan.resident_programs; };
  return std::max(fitting(std::ranges::min(plan.legs, {}, fitting)), 1);
}

/// Fetchers were measured to gain where a program is alone and stores between its loops, and where
/// threads rescale the sums, as in attention. Elsewhere the first warp fetches in idle time.
bool is_worthwhile(const FetchPlan& plan, int programs) {
  if (plan.rounds != nullptr) return programs == 1;
  return std::ranges::all_of(plan.legs,
                             [](const Leg& leg) { return leg.plan.running_at_refill == 0; });
}

bool has_enough_registers(const PipelineContext& context, const FetchPlan& plan) {
  constexpr int kMargin = 16;
  const int available = plan.crew.workers_registers;
  const auto fits = [&](const Leg& leg) {
    return loop_registers(context.function, *leg.loop, context.block) + kMargin <= available;
  };
  return available == 0 ||
         (registers_for_any_dot(context) <= available && std::ranges::all_of(plan.legs, fits));
}

/// The legs were planned one by one.
void harmonise(const PipelineContext& context, FetchPlan& plan) {
  int stages = plan.legs[0].plan.stages;
  for (const Leg& leg : plan.legs) stages = std::min(stages, leg.plan.stages);
  if (plan.rounds != nullptr) stages = stages_of_rounds(context, plan.legs[0]);
  for (Leg& leg : plan.legs) {
    leg.plan.stages = stages;
    // A leg's turns start from fresh mbarriers, and so cannot be repeated.
    if (plan.rounds != nullptr) leg.plan.turn_starts_at = nullptr;
  }
}

}  // namespace

bool fills_tensor_cores(const Function& function, const Op& loop, const PipelinePlan& plan) {
  constexpr int64_t kFewestSums = 128 * 128;
  const std::vector<Op>& ops = loop.regions[0].ops;
  if (std::ranges::count(ops, Opcode::Dot, &Op::code) != 1 || plan.crossing.empty()) return false;
  const Op& dot = **plan.crossing.begin();
  return !dot.attribute<bool>(kDotKeepsA) && function.type(dot.result()).size() >= kFewestSums;
}

std::vector<const Op*> loops_of_dots(const Region& region) {
  const auto holds_dots = [](const Region& inner) { return contains(inner, Opcode::Dot); };
  std::vector<const Op*> loops;
  for (const Op& op : region.ops) {
    if (std::ranges::none_of(op.regions, holds_dots)) continue;
    if (op.code != Opcode::For) return {};
    loops.push_back(&op);
  }
  return loops;
}

const Op* rounds_of(const Function& function) {
  if (function.fetching_threads == 0) return nullptr;
  const std::vector<const Op*> loops = loops_of_dots(function.body);
  return loops.size() == 1 && !loops_of_dots(loops[0]->regions[0]).empty() ? loops[0] : nullptr;
}

std::optional<FetchPlan> plan_fetchers(const PipelineContext& context) {
  const Region* region = &context.function.body;
  if (!context.options.has_fetchers || !tolerates_fetchers(context.function)) return std::nullopt;
  FetchPlan plan;
  Reach reach(context);
  const std::vector<const Op*> loops = loops_of_dots(*region);
  if (loops.size() == 1 && !loops_of_dots(loops[0]->regions[0]).empty()) {
    plan.rounds = loops[0];
    auto preamble = reach.select(region->ops.data(), plan.rounds);
    region = plan.rounds->regions.data();
    if (!preamble || !reach.includes_bounds(*plan.rounds) || contains(*region, Opcode::Exit)) {
      return std::nullopt;
    }
    plan.preamble = std::move(*preamble);
    reach.exclude(std::span(region->arguments).subspan(1));
  }
  plan.legs = legs_of(context, *region, reach);
  if (plan.legs.empty()) return std::nullopt;
  const int programs = resident_programs(context, plan);
  const std::optional<Crew> crew = crew_for(context.block, programs);
  if (!crew || !is_worthwhile(plan, programs)) return std::nullopt;
  plan.crew = *crew;
  if (!has_enough_registers(context, plan)) return std::nullopt;
  harmonise(context, plan);
  if (plan.rounds != nullptr) {
    plan.epilogue = epilogue_of(context, *region, *plan.legs.back().loop, reach);
  }
  return plan;
}

}  // namespace despina::gpu
