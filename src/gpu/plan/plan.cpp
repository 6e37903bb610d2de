#include "gpu/plan/plan.h"

#include <algorithm>

namespace despina::gpu {

using namespace ir;

namespace {

bool is_followed(const std::optional<ProducerPlan>& producers, const Op& loop) {
  return producers && (&loop == producers->tile_loop ||
                       std::ranges::count(producers->main_loops, &loop, &LoopPlan::loop) != 0);
}

void describe_loop(const LoopPlan& plan, Remarks& remarks) {
  const Location location = plan.loop->location;
  if (plan.loads.empty()) {
    if (plan.refusal.empty()) return;
    return remarks.push_back({location, "loop: not pipelined, as " + std::string(plan.refusal)});
  }
  std::string text = "loop: " + std::to_string(plan.stages) + " stages";
  if (plan.turn_starts_at != nullptr) text += ", two warp groups in ping-pong";
  remarks.push_back({location, text});
  for (const PipelinedLoad& load : plan.loads) {
    std::string how = load.tma ? " by TMA" : "";
    if (!load.tma && !load.refusal.empty())
      how = ", but not by TMA, as " + std::string(load.refusal);
    remarks.push_back({load.op->location, "load: fetched ahead" + how});
  }
}

void describe_producers(const ProducerPlan& plan, Remarks& remarks) {
  const std::string threads = std::to_string(plan.registers.producer_threads);
  for (const LoopPlan& each : plan.main_loops) {
    describe_loop(each, remarks);
    remarks.push_back(
        {each.loop->location, "loop: fed by producer warps, " + threads + " threads"});
  }
  for (const auto& [load, tile] : plan.prefetched) {
    remarks.push_back({load->location, "load: brought into L2 ahead by TMA"});
  }
  const Location first = plan.main_loops[0].loop->location;
  if (plan.has_multiplier()) {
    const bool overlaps = plan.sum_stages > 1;
    remarks.push_back({first, std::string("loop: run by a multiplier warp") +
                                  (overlaps ? ", beside the last tile's epilogue" : "")});
  }
  if (!plan.meetings.empty()) {
    remarks.push_back(
        {first, "loop: its producer keeps in order with the kernel's waits and stores"});
  }
  if (plan.tile_loop != nullptr && role_of(*plan.tile_loop) == LoopRole::Grid) {
    remarks.push_back({first, "loop: persistent, so each program does the work of later ones too"});
  }
}

}  // namespace

std::optional<Plan> make_plan(const Function& function, const Context& context,
                              const Strategy& strategy) {
  Plan plan{strategy};
  if (!strategy.has_producers && !contains(function.body, wants_pipeline)) return plan;
  const Survey survey(function, context);
  if (strategy.has_producers) {
    plan.producers = plan_producers(survey, strategy);
    if (!plan.producers) return std::nullopt;
  }
  walk(function.body, [&](const Op& op) {
    if (!wants_pipeline(op) || is_followed(plan.producers, op)) return;
    plan.loops.push_back(plan_pipeline(survey, strategy, op));
  });
  return plan;
}

Remarks describe(const Plan& plan) {
  Remarks remarks;
  if (plan.producers) describe_producers(*plan.producers, remarks);
  for (const LoopPlan& each : plan.loops) describe_loop(each, remarks);
  return remarks;
}

std::string print(const Function& function, const Plan& plan) {
  std::string text = "; " + plan.strategy.text() + "\n";
  for (const Remark& remark : describe(plan)) {
    const std::vector<SourceFrame> frames = function.frames(remark.location);
    text += frames.empty() ? "; " : "; line " + std::to_string(frames[0].line) + ": ";
    text += remark.text + "\n";
  }
  return text;
}

}  // namespace despina::gpu
