#include <algorithm>

#include "gpu/mma/mma.h"
#include "gpu/plan/model.h"
#include "gpu/plan/multicast_plan.h"
#include "gpu/plan/producer_plan.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool has_one_mma(const Op& loop) {
  return products_of(loop.regions[0], is_mma).size() == 1;
}

/// A persistent kernel deals its work out in turn, which suits only programs that have as much.
bool is_even(const Survey& survey, const Op& loop) {
  const auto may_differ = [](const Op& op) {
    return !has(op.code, Elementwise) && op.code != Opcode::NumPrograms;
  };
  return std::ranges::none_of(std::span(loop.operands).first(kLoopBounds), [&](Value bound) {
    return derives_from(survey.definitions, bound, may_differ);
  });
}

/// Whether so little follows the loop that no other program's products are needed to hide it.
bool ends_briskly(const Survey& survey, const Op& loop) {
  const Function& function = survey.function;
  const auto is_large = [&](Value value) {
    return function.type(value).size() >= survey.tuning.large_epilogue_elements;
  };
  // Products of bytes end in half the time, and nothing hides the wait for their scales.
  const bool is_short = contains(loop.regions[0], [&](const Op& op) {
    return is_mma(op) && byte_width(function.scalar(op.operands[0])) == 1;
  });
  const auto is_brisk = [&](const Op& op) {
    if (op.code == Opcode::Load && is_short && function.type(op.result()).is_tile()) return false;
    if (op.code == Opcode::Store && is_large(op.operands[2])) {
      return find_tma_tile(function, survey.definitions, survey.facts, op).tile.has_value();
    }
    const bool is_cheap = has(op.code, Elementwise) && !has(op.code, Costly);
    return op.regions.empty() &&
           (is_cheap || is_view(op.code) || std::ranges::none_of(op.operands, is_large));
  };
  return std::all_of(&loop + 1, &function.body.ops.back(), is_brisk);
}

Profile::Loop loop_profile(const Survey& survey, const LoopPlan& plan) {
  const Op& loop = *plan.loop;
  const bool is_alone = plan.occupancy == 1;
  const bool fills = fills_tensor_cores(survey, plan);
  // A multiplier goes on to the next tile, whatever the consumers do with the last.
  const bool has_multiplier = !accumulations_of(survey, plan).empty();
  const bool hides_its_own = is_alone || (fills && (has_multiplier || ends_briskly(survey, loop)));
  const bool is_simple = has_multiplier || has_one_mma(loop);
  return {is_alone, fills, !is_simple || !is_even(survey, loop) || !hides_its_own};
}

double stall_in(const Profile::Loop& loop, bool is_persistent, const Tuning::Stalls& stalls) {
  if (is_persistent) return loop.needs_other_programs ? stalls.lost_overlap : 0;
  if (loop.is_alone) return stalls.ramp;
  return loop.fills_tensor_cores ? stalls.shared_pipes : 0;
}

}  // namespace

bool fills_tensor_cores(const Survey& survey, const LoopPlan& plan) {
  if (!has_one_mma(*plan.loop) || plan.crossing.empty()) return false;
  int64_t sums = 0;
  for (const Op* mma : plan.crossing) {
    if (!mma->attribute<bool>(kMmaKeepsA)) sums += survey.function.type(mma->result()).size();
  }
  return sums >= survey.tuning.filling_sums;
}

Profile profile_of(const Survey& survey) {
  Profile profile{.is_fed_by_tma = true};
  for (const Op* loop : loops_of_products(survey.function.body)) {
    const LoopPlan plan = plan_pipeline(survey, {}, *loop);
    profile.loops.push_back(loop_profile(survey, plan));
    profile.is_fed_by_tma &= plan.has_tma() && !plan.has_copies();
  }
  const std::optional<ProducerPlan> producers = plan_producers(survey, {.may_ping_pong = true});
  if (!producers) return profile;
  profile.has_short_turns = producers->main_loops[0].has_short_turns;
  profile.can_be_followed = true;
  profile.has_tile_loop = producers->tile_loop != nullptr;
  // Otherwise the first warp works TMA in idle time: beside other programs, or under its own wgmma.
  const auto rescales_sums = [](const LoopPlan& plan) { return plan.running_at_refill == 0; };
  profile.stalls_to_issue = profile.has_tile_loop
                                ? producers->occupancy == 1
                                : std::ranges::all_of(producers->main_loops, rescales_sums);
  profile.stalls_to_issue |= producers->has_multiplier();
  // Each block would fetch all of its tiles for itself.
  profile.stalls_to_issue |= wants_multicast(survey.function, survey.target, survey.options);
  return profile;
}

double estimated_time(const Profile& profile, const Strategy& strategy,
                      const Tuning::Stalls& stalls) {
  double worst_loop = 0;
  for (const Profile::Loop& loop : profile.loops) {
    worst_loop = std::max(worst_loop, stall_in(loop, strategy.is_persistent, stalls));
  }
  double time = 1 + worst_loop;
  if (strategy.has_producers) {
    time += stalls.producers;
  } else if (profile.stalls_to_issue) {
    time += stalls.issue;
  }
  if (strategy.is_persistent || (strategy.has_producers && profile.has_tile_loop)) {
    return time + (strategy.depth == Depth::Deepest ? 0 : stalls.short_pipe);
  }
  if (!strategy.may_ping_pong) time += stalls.contention;
  const int lost_stages = static_cast<int>(strategy.depth) - static_cast<int>(Depth::Fitted);
  return time + lost_stages * stalls.lost_stage;
}

}  // namespace despina::gpu
