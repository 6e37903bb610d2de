#include "gpu/plan/loop_plan.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "analysis/access_rules.h"
#include "gpu/mma/mma.h"
#include "gpu/plan/masked_tails.h"

namespace despina::gpu {

using namespace ir;

bool LoopPlan::has_boxes() const {
  return std::ranges::any_of(loads,
                             [](const PipelinedLoad& stream) { return stream.box.has_value(); });
}

bool LoopPlan::has_copies() const {
  return std::ranges::any_of(loads, [](const PipelinedLoad& stream) { return !stream.box; });
}

namespace {

/// Fetching a tile this small ahead costs next to no shared memory.
constexpr int64_t kSmallTileBytes = 2048;
/// All threads copy a tile this large in about the time that one takes to find its box.
constexpr int64_t kModestTileBytes = 8192;
/// The engine takes as long over a smaller box as over one of this size.
constexpr int64_t kLeastBoxBytes = 4096;

class Planner {
 public:
  Planner(const PipelineContext& context, const Op& loop)
      : in_(context), loop_(loop), body_(loop.regions[0]) {}

  LoopPlan plan() {
    plan_.stages = stated_stages() - (in_.options.is_frugal ? 1 : 0);
    if (plan_.stages < 2 || (!contains(body_, Opcode::Dot) && !is_requested())) return {};
    if (!is_plain()) return {.refusal = "it holds a loop of dots, an exit or a wait for others"};
    choose_streams();
    if (plan_.loads.empty()) {
      return {.refusal = "no load is aligned to 4 bytes and independent of the loop's results"};
    }
    if (in_.options.shares_stages) {
      const auto is_load = [](const Op* op) { return op->code == Opcode::Load; };
      plan_.stages /= 1 + static_cast<int>(std::ranges::count_if(plan_.producer.ops, is_load));
      if (plan_.stages < 2) return {.refusal = "its stages do not fit in shared memory"};
    }
    if (!in_.target.async_copy) return std::move(plan_);
    note_hazards();
    schedule();
    if (!in_.options.is_frugal) adjust_depth();
    plan_.occupancy = occupancy(plan_.stages);
    return std::move(plan_);
  }

  /// Without warp groups one stage waits in registers, or so users' configurations expect.
  int programs_implied() {
    if (stated_stages() > 1 && is_plain()) choose_streams();
    const bool has_groups = std::ranges::any_of(body_.ops, is_wgmma);
    return occupancy(std::max(stated_stages() - (has_groups ? 0 : 1), 1), 0);
  }

  /// Ragged or narrow loads would take a branch or a register for each element.
  LoopPlan plan_accumulation() {
    Needs needs;
    for (const Op& op : body_.ops) {
      if (op.code != Opcode::Load || !in_.function.type(op.result()).is_tile()) continue;
      const AccessShape shape = access_shape(in_.function, in_.facts, op);
      if (shape.vector_bytes() < kVectorBytes || !may_run_early(op)) return {};
      if (!trace({op.operands[0], op.operands[1]}, needs)) return {};
      plan_.loads.push_back(plain_stream(op, shape));
    }
    const auto gives_addresses = [&](const PipelinedLoad& each) {
      return needs.ops.contains(each.load);
    };
    if (std::ranges::any_of(plan_.loads, gives_addresses)) return {};
    plan_.producer = needs.slice();
    return std::move(plan_);
  }

  /// Those that lead to other loads already run ahead with them.
  LoopPlan plan_scalars() {
    if (!contains(body_, Opcode::Dot) || !is_plain()) return {};
    const auto is_scalar_load = [&](const Op& op) {
      return op.code == Opcode::Load && !in_.function.type(op.result()).is_tile();
    };
    Needs addressing;
    for (const Op& op : body_.ops) {
      if (op.code == Opcode::Load) trace({op.operands[0], op.operands[1]}, addressing);
    }
    Needs needs;
    for (const Op& op : body_.ops) {
      if (!is_scalar_load(op) || !may_run_early(op) || addressing.ops.contains(&op)) continue;
      Needs more = needs;
      if (!trace({op.operands[0], op.operands[1]}, more)) continue;
      needs = std::move(more);
      plan_.loads.push_back(plain_stream(op, {}));
    }
    plan_.producer = needs.slice();
    return std::move(plan_);
  }

 private:
  /// Operations of the body, ordered as they stand since they share one array, and carried values.
  struct Needs {
    std::set<const Op*> ops;
    std::set<size_t> carried;

    Slice slice() const { return {{ops.begin(), ops.end()}, {carried.begin(), carried.end()}}; }
  };

  bool is_in_body(const Op* op) const {
    return op != nullptr && !std::less()(op, body_.ops.data()) &&
           std::less()(op, body_.ops.data() + body_.ops.size());
  }

  /// Whether it runs to its end without waiting for others, and holds no loop with a ring.
  bool is_plain() const {
    bool is_plain = !in_.order.of(loop_).acquires;
    walk(body_, [&](const Op& op) {
      is_plain &= op.code != Opcode::Exit && op.code != Opcode::While;
      if (op.code != Opcode::For) return;
      is_plain &= op.attribute(kLoopStages) == 1 || !contains(op.regions[0], Opcode::Dot);
    });
    return is_plain;
  }

  bool is_requested() const { return loop_.attribute(kLoopStages) > 1; }

  int stated_stages() const {
    const int own = loop_.attribute<int>(kLoopStages);
    return own != 0 ? own : in_.options.stages;
  }

  bool may_run_early(const Op& load) const {
    return analysis::may_pass(in_.order.of(load), in_.order.of(loop_));
  }

  void note_hazards() {
    const auto is_threads_dot = [](const Op& op) {
      return op.code == Opcode::Dot && !is_wgmma(op);
    };
    bool threads_multiply = false;
    walk(body_, [&](const Op& op) { threads_multiply |= is_threads_dot(op); });
    for (const Op* op : plan_.producer.ops) plan_.early_reads |= in_.order.of(*op);
    for (const PipelinedLoad& stream : plan_.loads) {
      const analysis::Accesses read = in_.order.of(*stream.load);
      plan_.early_reads |= read;
      if (!stream.box) continue;
      plan_.needs_global_fence |= !analysis::may_pass(read, in_.order.before(loop_));
      plan_.threads_read_boxes |=
          threads_multiply || stream.stage == nullptr || in_.uses[stream.load->result().id] > 1;
    }
  }

  /// Adds all that `value` needs, unless some of it cannot run ahead.
  bool trace(Values open, Needs& needs) const {
    while (!open.empty()) {
      const Value value = open.back();
      open.pop_back();
      const auto argument = std::find(body_.arguments.begin() + 1, body_.arguments.end(), value);
      if (argument != body_.arguments.end()) {
        const size_t position = argument - body_.arguments.begin() - 1;
        if (needs.carried.insert(position).second) open.push_back(body_.yielded()[position]);
      }
      const Op* op = in_.definitions[value.id];
      if (!is_in_body(op) || !needs.ops.insert(op).second) continue;
      bool is_repeatable = op->code == Opcode::Load ? may_run_early(*op) : is_harmless(*op);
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

  /// Whether it may also run for iterations past the loop's end.
  static bool is_harmless(const Op& op) {
    return (has(op.code, Pure) && op.code != Opcode::Dot) || op.code == Opcode::If ||
           op.code == Opcode::Yield;
  }

  bool feeds_dot(const Op& load) const {
    const auto is_load = [&](const Op& op) { return &op == &load; };
    bool found = false;
    walk(body_, [&](const Op& op) {
      const bool takes_operand = op.code == Opcode::Stage || op.code == Opcode::Dot;
      found = found || (takes_operand && derives_from(in_.definitions, op.operands[0], is_load));
    });
    return found;
  }

  int64_t bytes_of(const Op& load) const { return in_.function.type(load.result()).bytes(); }

  bool is_small(const Op& load) const { return bytes_of(load) <= kSmallTileBytes; }

  /// One warp finds the boxes in turn, while the others wait for it. That delays a loop that stores
  /// in each iteration, as a recurrence does, or that has many tiles and no chain of dots to hide
  /// it. Tiny tiles keep the engine busier than they would the threads.
  bool is_faster_without_boxes() const {
    int boxes = 0;
    int64_t bytes = 0;
    for (const PipelinedLoad& stream : plan_.loads) {
      if (!stream.box) continue;
      const AccessShape shape = access_shape(in_.function, in_.facts, *stream.load);
      const bool is_wide = stream.has_tail || shape.vector_bytes() == kVectorBytes;
      if (!is_wide || bytes_of(*stream.load) > kModestTileBytes) return false;
      ++boxes;
      bytes += bytes_of(*stream.load);
    }
    const auto is_chained = [](const Op& op) {
      return op.code == Opcode::Dot && op.attribute<bool>(kDotChained);
    };
    if (std::ranges::count(body_.ops, Opcode::Store, &Op::code) != 0) return true;
    const bool has_chain = std::ranges::any_of(body_.ops, is_chained);
    if (boxes >= 3 && !has_chain) return true;
    return bytes < boxes * (has_chain ? kLeastBoxBytes / 2 : kLeastBoxBytes) &&
           !plan_.has_copies() && std::ranges::none_of(plan_.loads, &PipelinedLoad::has_tail);
  }

  TmaSearch search_box(const Op& load) const {
    if (!in_.target.tma) return {.refusal = "that takes sm_90 and the option tensor_maps"};
    return find_tma_tile(in_.function, in_.definitions, in_.facts, load);
  }

  PipelinedLoad plain_stream(const Op& load, const AccessShape& shape) const {
    const auto other = analysis::constant_of(in_.function, in_.definitions, load.operands[2]);
    return {.load = &load,
            .inner_axis = shape.axis,
            .vector = shape.vector,
            .fills_with_zero = other == 0};
  }

  std::optional<PipelinedLoad> stream_of(const Op& load) const {
    if (!in_.function.type(load.result()).is_tile() || !may_run_early(load)) return std::nullopt;
    if (!is_requested() && !is_small(load) && !feeds_dot(load)) return std::nullopt;
    const AccessShape shape = access_shape(in_.function, in_.facts, load);
    PipelinedLoad stream = plain_stream(load, shape);
    TmaSearch search = search_box(load);
    stream.box = std::move(search.box);
    stream.refusal = search.refusal;
    stream.has_tail =
        in_.target.async_copy && shape_with_tail(in_.function, in_.definitions, in_.facts, load);
    if (!stream.box && !stream.has_tail && shape.vector_bytes() < 4) return std::nullopt;
    for (const Op& op : body_.ops) {
      if (op.code != Opcode::Stage || op.operands[0] != load.result()) continue;
      const bool can_be_ring =
          stream.fills_with_zero && in_.staging[op.attribute(0)].inner_axis == shape.axis;
      if (can_be_ring || !in_.target.async_copy) stream.stage = &op;
    }
    return stream;
  }

  void choose_streams() {
    std::vector<PipelinedLoad>& loads = plan_.loads;
    Needs addressing;
    for (const Op& op : body_.ops) {
      auto stream = op.code == Opcode::Load ? stream_of(op) : std::nullopt;
      Needs needs = addressing;
      if (!stream || !trace({op.operands[0], op.operands[1]}, needs)) continue;
      addressing = std::move(needs);
      loads.push_back(std::move(*stream));
    }
    // The producer needs the values of loads that give it addresses at once.
    std::erase_if(
        loads, [&](const PipelinedLoad& stream) { return addressing.ops.contains(stream.load); });
    if (plan_.has_boxes() && is_faster_without_boxes()) {
      for (PipelinedLoad& stream : loads) {
        if (std::exchange(stream.box, std::nullopt))
          stream.refusal = "cp.async is faster for a loop like this, with tiles of 8 KB or less";
      }
    }
    // Copies by all threads need a barrier in each iteration; a small tile is not worth that.
    if (plan_.has_boxes()) {
      std::erase_if(
          loads, [&](const PipelinedLoad& s) { return !s.box && !s.stage && is_small(*s.load); });
    }
    Needs needs;
    for (const PipelinedLoad& stream : loads) {
      trace({stream.load->operands[0], stream.load->operands[1]}, needs);
    }
    plan_.producer = needs.slice();
  }

  void schedule() {
    const auto first_dot = std::ranges::find(body_.ops, Opcode::Dot, &Op::code);
    const auto first_group = std::ranges::find_if(body_.ops, is_wgmma);
    if (first_group != body_.ops.end()) {
      plan_.refill_after = &*first_group;
      for (const Op& op : body_.ops) {
        if (is_wgmma(op) && may_cross(op, *first_group)) plan_.crossing.insert(&op);
      }
      const auto accumulates = [&](const Op* dot) { return only_accumulates(*dot); };
      plan_.running_at_refill = std::ranges::all_of(plan_.crossing, accumulates) ? 1 : 0;
      if (plan_.running_at_refill == 0 && in_.block.warp_bits() == 3 && in_.options.takes_turns) {
        plan_.turn_starts_at = &*std::find_if(first_group + 1, body_.ops.end(), is_wgmma);
      }
    } else if (first_dot != body_.ops.end() && plan_.stages > 2) {
      plan_.refill_after = &*first_dot;
    }
  }

  /// Those that the loop's dots read, wherever they are filled.
  std::set<int> operand_buffers() const {
    std::set<int> buffers;
    walk(body_, [&](const Op& op) {
      if (op.code == Opcode::Stage) buffers.insert(op.attribute<int>(0));
      if (op.code != Opcode::Dot) return;
      for (const Value operand : std::span(op.operands).first(2)) {
        const Op* source =
            in_.definitions[matrix_source(in_.function, in_.definitions, operand).value.id];
        if (source != nullptr && source->code == Opcode::Staged)
          buffers.insert(source->attribute<int>(0));
      }
    });
    return buffers;
  }

  int occupancy(int stages, int64_t other_bytes = 1024) const {
    int64_t bytes = other_bytes;
    for (const PipelinedLoad& stream : plan_.loads) {
      bytes += (stream.stage != nullptr ? stages - 1 : stages) * bytes_of(*stream.load);
    }
    for (const int buffer : operand_buffers()) bytes += in_.staging[buffer].slot_bytes();
    return in_.target.occupancy(in_.block.threads(), loop_registers(in_.function, loop_, in_.block),
                                bytes);
  }

  /// A second program on the multiprocessor hides more than a fourth stage does, and a stage that
  /// displaces no program that matters is free.
  void adjust_depth() {
    constexpr int kEnoughPrograms = 4;
    int& stages = plan_.stages;
    const int resident = occupancy(stages);
    const int wanted = std::max(std::min(resident, kEnoughPrograms), in_.target.least_occupancy);
    if (plan_.running_at_refill == 0) {
      // Such a loop frees each slot early, so two stages keep it fed.
      if (stages > 2 && resident < kEnoughPrograms && occupancy(stages - 1) > resident) --stages;
    } else if (resident == 1 && stages > 3 && occupancy(stages - 1) > 1) {
      --stages;
    } else if (!plan_.crossing.empty() && resident > 0 && stages < 4 &&
               occupancy(stages + 1) >= wanted) {
      ++stages;
    }
  }

  /// Whether nothing that the dot reads can change before the next iteration waits for it.
  bool may_cross(const Op& dot, const Op& first) const {
    const auto yielded = std::ranges::find(body_.yielded(), dot.result());
    if (yielded == body_.yielded().end() || in_.uses[dot.result().id] != 1 ||
        dot.attribute(kDotCoarseLimit) != 0) {
      return false;
    }
    // Otherwise the next iteration waits for all dots just after starting its first. That is free
    // only if its second needs the first anyway, and if it takes no further barrier.
    const bool is_second = std::ranges::count_if(body_.ops, is_wgmma) == 2 && &dot != &first;
    if (!only_accumulates(dot) && (plan_.has_copies() || !is_second)) return false;
    const auto is_first = [&](const Op& op) { return &op == &first; };
    const bool a_is_steady = dot.attribute<bool>(kDotKeepsA)
                                 ? derives_from(in_.definitions, dot.operands[0], is_first)
                                 : is_steady(dot.operands[0]);
    return a_is_steady && is_steady(dot.operands[1]);
  }

  bool only_accumulates(const Op& dot) const {
    const auto yielded = std::ranges::find(body_.yielded(), dot.result());
    const Value carried = body_.arguments[yielded - body_.yielded().begin() + 1];
    return dot.operands[2] == carried && in_.uses[carried.id] == 1;
  }

  bool is_steady(Value operand) const {
    const Op* staged =
        in_.definitions[matrix_source(in_.function, in_.definitions, operand).value.id];
    return !is_in_body(staged) ||
           std::ranges::any_of(plan_.loads, [&](const PipelinedLoad& stream) {
             return stream.stage != nullptr && stream.stage->attributes == staged->attributes;
           });
  }

  const PipelineContext& in_;
  const Op& loop_;
  const Region& body_;
  LoopPlan plan_;
};

}  // namespace

LoopPlan plan_pipeline(const PipelineContext& context, const Op& loop) {
  return Planner(context, loop).plan();
}

int programs_to_fit(const Function& function, const Staging& staging, const Target& target,
                    Block block, const PipelineOptions& options) {
  const analysis::MemoryOrder order(function);
  if (target.capability == 0 || !order.may_wait()) return 1;
  const std::vector<const Op*> defined = definitions(function);
  const std::vector<int> uses = use_counts(function);
  const analysis::AccessAnalysis facts(function);
  const PipelineContext context{function, defined, uses,  facts,  order,
                                staging,  target,  block, options};
  int64_t largest = 0;
  for (const StagedBuffer& buffer : staging) largest = std::max(largest, buffer.slot_bytes());
  int programs = target.occupancy(block.threads(), 1, largest);
  walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::For || !loops_of_dots(op.regions[0]).empty()) return;
    if (!contains(op.regions[0], Opcode::Dot) && op.attribute(kLoopStages) <= 1) return;
    programs = std::min(programs, Planner(context, op).programs_implied());
  });
  return std::max(programs, 1);
}

LoopPlan plan_scalars(const PipelineContext& context, const Op& loop) {
  return Planner(context, loop).plan_scalars();
}

LoopPlan plan_accumulation(const PipelineContext& context, const Op& loop) {
  return Planner(context, loop).plan_accumulation();
}

}  // namespace despina::gpu
