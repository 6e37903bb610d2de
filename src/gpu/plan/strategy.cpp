#include "gpu/plan/strategy.h"

#include <algorithm>
#include <array>

#include "gpu/plan/grid_plan.h"
#include "gpu/plan/model.h"
#include "gpu/plan/producer_plan.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool may_have_producers(const Function& function, const Context& context) {
  return context.target.tma && context.options.max_registers == 0 &&
         !loops_of_products(function.body).empty();
}

bool may_persist(const Survey& survey) {
  return survey.options.persistent != false && !contains(survey.function.body, Opcode::Exit) &&
         !minds_its_place(survey.function, survey.order);
}

/// Those that add producer warps to the plain one.
std::vector<Strategy> specialised_strategies(const Survey& survey, const Profile& profile) {
  std::vector<Strategy> strategies;
  const auto add_tile_loops = [&](bool is_persistent) {
    for (const Depth depth : {Depth::Deepest, Depth::Fitted}) {
      for (const bool may_ping_pong : {true, false}) {
        if (may_ping_pong && !profile.has_short_turns) continue;
        strategies.push_back({is_persistent, true, may_ping_pong, depth});
      }
    }
  };
  if (profile.is_fed_by_tma && may_persist(survey)) add_tile_loops(true);
  if (!profile.can_be_followed) return strategies;
  if (profile.has_tile_loop) {
    add_tile_loops(false);
  } else {
    for (const bool may_ping_pong : {true, false})
      strategies.push_back({false, true, may_ping_pong});
  }
  return strategies;
}

}  // namespace

std::string Strategy::text() const {
  constexpr std::array kDepths = {"deepest", "fitted", "one fewer", "divided"};
  std::string text = is_persistent ? "persistent, " : "";
  if (has_producers) text += "producer warps, ";
  if (may_ping_pong) text += "ping-pong allowed, ";
  return text + "stages " + kDepths.at(static_cast<size_t>(depth)) +
         (is_deepened ? ", deepened" : "");
}

std::vector<Strategy> rank_strategies(const Function& function, const Context& context) {
  const Strategy plain{.may_ping_pong = context.target.tma};
  std::vector<Strategy> strategies = {plain};
  if (plain.may_ping_pong) strategies.emplace_back();
  for (const Depth depth : {Depth::OneFewer, Depth::Divided})
    strategies.push_back({.depth = depth});
  if (!may_have_producers(function, context)) return strategies;

  const Survey survey(function, context);
  const Profile profile = profile_of(survey);
  const auto time = [&](const Strategy& strategy) {
    const bool is_asked_for = strategy.is_persistent && context.options.persistent == true;
    return is_asked_for ? 0 : estimated_time(profile, strategy, context.tuning().stalls);
  };
  // One that is slower than the plain one would need no less shared memory either.
  for (const Strategy& strategy : specialised_strategies(survey, profile)) {
    if (time(strategy) < time(plain)) strategies.push_back(strategy);
  }
  std::ranges::stable_sort(strategies, {}, time);
  return strategies;
}

std::vector<Strategy> strategies_for_few(const Function& function, const Context& context,
                                         Strategy usual) {
  usual.is_deepened = true;
  if (usual.has_producers || !context.target.wgmma || !may_have_producers(function, context)) {
    return {usual};
  }
  // With no other program to fill the gaps, the tensor cores wait while a consumer works TMA.
  Strategy fed = usual;
  fed.has_producers = true;
  const std::optional<ProducerPlan> plan = plan_producers(Survey(function, context), fed);
  // A tile loop has layouts of its own.
  if (!plan || plan->tile_loop != nullptr || plan->registers.consumers != 0) return {usual};
  return {fed, usual};
}

}  // namespace despina::gpu
