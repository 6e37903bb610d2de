#include "gpu/plan/choose_loads.h"

#include <algorithm>
#include <utility>

#include "analysis/access_rules.h"
#include "gpu/mma/mma.h"
#include "gpu/plan/masked_tails.h"

namespace despina::gpu {

using namespace ir;

namespace {

PipelinedLoad plain_load(const Survey& survey, const Op& load, const AccessShape& shape) {
  const auto other = analysis::constant_of(survey.function, survey.definitions, load.operands[2]);
  return {
      .op = &load, .inner_axis = shape.axis, .vector = shape.vector, .fills_with_zero = other == 0};
}

bool loads_tile(const Survey& survey, const Op& op) {
  return op.code == Opcode::Load && survey.function.type(op.result()).is_tile();
}

class LoadChooser {
 public:
  LoadChooser(const Survey& survey, LoopPlan& plan)
      : in_(survey), loop_(*plan.loop), body_(loop_.regions[0]), plan_(plan) {}

  void choose() {
    std::vector<PipelinedLoad>& loads = plan_.loads;
    Slice addressing;
    for (const Op& op : body_.ops) {
      std::optional<PipelinedLoad> load = loads_tile(in_, op) ? candidate(op) : std::nullopt;
      if (!load) continue;
      Slice larger = addressing;
      if (!larger.add_address_of(in_, loop_, op)) continue;
      addressing = std::move(larger);
      loads.push_back(std::move(*load));
    }
    // The values of loads that give addresses are needed at once.
    std::erase_if(loads, [&](const auto& load) { return addressing.ops.contains(load.op); });
    if (plan_.has_tma() && is_faster_without_tma()) {
      for (PipelinedLoad& load : loads) {
        if (std::exchange(load.tma, std::nullopt)) {
          load.refusal = "cp.async is faster for a loop like this, with tiles of 8 KB or less";
        }
      }
    }
    if (plan_.has_tma() &&
        std::ranges::none_of(loads, [&](const auto& load) { return repays_barrier(load); })) {
      std::erase_if(loads, [](const PipelinedLoad& load) { return !load.tma; });
    }
    for (const PipelinedLoad& load : loads) plan_.addressing.add_address_of(in_, loop_, *load.op);
  }

 private:
  int64_t bytes_of(const Op& load) const { return in_.function.type(load.result()).bytes(); }
  bool is_small(const Op& load) const { return bytes_of(load) <= in_.tuning.small_tile_bytes; }

  /// Copies by all threads need a barrier in each iteration. A small tile is not worth that, unless
  /// the tensor cores would wait for it.
  bool repays_barrier(const PipelinedLoad& load) const {
    if (load.tma) return false;
    return load.store != nullptr || !is_small(*load.op) || feeds_mma(*load.op);
  }

  bool feeds_mma(const Op& load) const {
    const auto is_load = [&](const Op& op) { return &op == &load; };
    return contains(body_, [&](const Op& op) {
      const auto comes_from_it = [&](Value tile) {
        return derives_from(in_.definitions, tile, is_load);
      };
      if (!is_mma(op)) return op.code == Opcode::SharedStore && comes_from_it(op.operands[0]);
      return comes_from_it(op.operands[0]) ||
             std::ranges::any_of(std::span(op.operands).subspan(kMmaOperands), comes_from_it);
    });
  }

  TmaSearch search_tma(const Op& load) const {
    if (in_.target.capability == 0) return {};
    if (!in_.target.tma)
      return {.refusal = "that takes sm_90 or later, and the option tensor_maps"};
    return find_tma_tile(in_.function, in_.definitions, in_.facts, load);
  }

  std::optional<PipelinedLoad> candidate(const Op& op) const {
    const bool is_requested = loop_.attribute(kLoopStages) > 1;
    if (!may_run_early(in_, loop_, op)) return std::nullopt;
    if (!is_requested && !is_small(op) && !feeds_mma(op)) return std::nullopt;
    const AccessShape shape = access_shape(in_.function, in_.facts, op);
    PipelinedLoad load = plain_load(in_, op, shape);
    TmaSearch search = search_tma(op);
    load.tma = std::move(search.tile);
    load.refusal = search.refusal;
    load.has_tail = in_.target.async_copy && !in_.target.amd.copies_by_waves &&
                    shape_with_tail(in_.function, in_.definitions, in_.facts, op);
    if (in_.target.async_copy && !suits_copies(in_, op, shape)) return std::nullopt;
    if (!load.tma && !load.has_tail && shape.vector_bytes() < 4) return std::nullopt;
    for (const Op& store : body_.ops) {
      if (store.code != Opcode::SharedStore || store.operands[0] != op.result()) continue;
      const bool takes_it_as_copied =
          load.fills_with_zero && in_.function.type(store.operands[1]).inner_axis() == shape.axis;
      if (takes_it_as_copied || !in_.target.async_copy) load.store = &store;
    }
    return load;
  }

  /// One warp finds the corners in turn, while the others wait for it. That delays a loop that
  /// stores in each iteration, as a recurrence does, or that has many tiles and no chain of
  /// products to hide it. Tiny tiles keep TMA busier than they would the threads.
  bool is_faster_without_tma() const {
    const Tuning& tuning = in_.tuning;
    int tiles = 0;
    int64_t bytes = 0;
    for (const PipelinedLoad& load : plan_.loads) {
      if (!load.tma) continue;
      const AccessShape shape = access_shape(in_.function, in_.facts, *load.op);
      const bool is_wide = load.has_tail || shape.vector_bytes() == kVectorBytes;
      if (!is_wide || bytes_of(*load.op) > tuning.modest_tile_bytes) return false;
      ++tiles;
      bytes += bytes_of(*load.op);
    }
    if (std::ranges::count(body_.ops, Opcode::Store, &Op::code) != 0) return true;
    // Threads that copy and meet anyway need fewer instructions for it than TMA's warp would.
    if (!in_.target.wgmma && plan_.has_copies()) return true;
    // Where a GPU has better tensor cores, mma.sync is left with the small products.
    const bool has_better = in_.target.wgmma || in_.target.tensor_memory;
    if (has_better && std::ranges::none_of(body_.ops, is_async_mma) && contains_products(body_)) {
      return true;
    }
    const bool has_chain = std::ranges::any_of(
        body_.ops, [](const Op& op) { return is_mma(op) && op.attribute<bool>(kMmaIsChained); });
    if (tiles >= tuning.many_tma_tiles && !has_chain) return true;
    return bytes < tiles * tuning.least_tma_bytes / (has_chain ? 2 : 1) && !plan_.has_copies() &&
           std::ranges::none_of(plan_.loads, &PipelinedLoad::has_tail);
  }

  const Survey& in_;
  const Op& loop_;
  const Region& body_;
  LoopPlan& plan_;
};

}  // namespace

bool suits_copies(const Survey& survey, const Op& load, const AccessShape& shape) {
  const Function& function = survey.function;
  return !survey.target.amd.copies_by_waves ||
         wave_copy_bytes(function.block, function.type(load.result()), shape.vector_bytes()) != 0;
}

bool can_be_pipelined(const Survey& survey, const Op& loop) {
  const auto hinders = [](const Op& op) {
    if (op.code != Opcode::For) return op.code == Opcode::Exit || op.code == Opcode::While;
    return op.attribute(kLoopStages) != 1 && contains_products(op.regions[0]);
  };
  return !survey.order.of(loop).acquires && !contains(loop.regions[0], hinders);
}

void choose_loads(const Survey& survey, LoopPlan& plan) {
  LoadChooser(survey, plan).choose();
}

/// Loads with tails, or narrow ones, would take a branch or a register for each element.
LoopPlan plan_accumulation(const Survey& survey, const Op& loop) {
  LoopPlan plan{&loop};
  for (const Op& op : loop.regions[0].ops) {
    if (!loads_tile(survey, op)) continue;
    const AccessShape shape = access_shape(survey.function, survey.facts, op);
    if (shape.vector_bytes() < kVectorBytes || !may_run_early(survey, loop, op)) return {&loop};
    if (!plan.addressing.add_address_of(survey, loop, op)) return {&loop};
    plan.loads.push_back(plain_load(survey, op, shape));
  }
  const auto gives_addresses = [&](const PipelinedLoad& load) {
    return plan.addressing.ops.contains(load.op);
  };
  return std::ranges::any_of(plan.loads, gives_addresses) ? LoopPlan{&loop} : plan;
}

/// A pipeline needs a gather's indices as soon as it has loaded them, unless they are carried.
LoopPlan plan_scalars(const Survey& survey, const Op& loop) {
  const Region& body = loop.regions[0];
  LoopPlan plan{&loop};
  if (!contains_products(body) || !can_be_pipelined(survey, loop)) return plan;
  Slice of_all;
  for (const Op& op : body.ops) {
    if (op.code == Opcode::Load) of_all.add_address_of(survey, loop, op);
  }
  const auto is_wanted = [&](const Op& op) {
    if (op.code != Opcode::Load || !may_run_early(survey, loop, op)) return false;
    const Type type = survey.function.type(op.result());
    if (!type.is_tile()) return true;
    const bool suits_no_copy = access_shape(survey.function, survey.facts, op).vector_bytes() < 4;
    return (of_all.ops.contains(&op) || suits_no_copy) &&
           type.size() <= survey.tuning.most_carried_indices;
  };
  Slice of_wanted;
  for (const Op& op : body.ops) {
    if (is_wanted(op)) of_wanted.add_address_of(survey, loop, op);
  }
  for (const Op& op : body.ops) {
    if (!is_wanted(op) || of_wanted.ops.contains(&op)) continue;
    Slice larger = plan.addressing;
    if (!larger.add_address_of(survey, loop, op)) continue;
    plan.addressing = std::move(larger);
    plan.loads.push_back(plain_load(survey, op, {}));
  }
  return plan;
}

}  // namespace despina::gpu
