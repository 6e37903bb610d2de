#include <algorithm>
#include <set>

#include "gpu/buffers.h"
#include "gpu/mma/mma.h"
#include "gpu/plan/model.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Those that the loop's products read, wherever they are filled.
std::set<Value> operand_buffers(const Survey& survey, const Op& loop) {
  const Function& function = survey.function;
  std::set<Value> buffers;
  walk(loop.regions[0], [&](const Op& op) {
    if (op.code == Opcode::SharedStore) buffers.insert(*buffer_operand(function, op));
    if (!is_mma(op)) return;
    for (const Value operand : std::span(op.operands).first(2)) {
      const Op* source = view_source(function, survey.definitions, operand);
      if (source != nullptr) buffers.insert(*buffer_operand(function, *source));
    }
  });
  return buffers;
}

int64_t tile_bytes(const Survey& survey, const PipelinedLoad& load) {
  return survey.function.type(load.op->result()).bytes();
}

int64_t stage_bytes(const Survey& survey, const LoopPlan& plan) {
  int64_t bytes = 0;
  for (const PipelinedLoad& load : plan.loads) bytes += tile_bytes(survey, load);
  return bytes;
}

/// Small tiles take many stages to keep enough bytes in flight, if there are so many iterations.
int stages_for_small_tiles(const Survey& survey, const LoopPlan& plan) {
  const Op& loop = *plan.loop;
  if (!survey.target.async_copy || plan.loads.empty() || !contains_products(loop.regions[0]))
    return 0;
  const auto range = [&](size_t operand) { return survey.facts.ranges()[loop.operands[operand]]; };
  // In floats, since a range may span all 64 bits.
  const double span =
      std::max(static_cast<double>(range(1).high) - static_cast<double>(range(0).low),
               static_cast<double>(range(0).high) - static_cast<double>(range(1).low));
  const double iterations = span / static_cast<double>(std::max<int64_t>(range(2).low, 1));
  const int64_t stages = std::min<int64_t>(
      survey.tuning.small_pipe_bytes / stage_bytes(survey, plan), survey.tuning.small_pipe_stages);
  return static_cast<int>(std::clamp(iterations / 2, 0.0, static_cast<double>(stages)));
}

}  // namespace

int shared_budget(const Function& function, const Target& target) {
  return target.shared_budget(function.least_occupancy);
}

int occupancy_with(const Survey& survey, const LoopPlan& plan, int stages, int64_t other_bytes) {
  const Function& function = survey.function;
  int64_t bytes = other_bytes;
  for (const PipelinedLoad& load : plan.loads) {
    bytes += (load.store != nullptr ? stages - 1 : stages) * tile_bytes(survey, load);
  }
  for (const Value buffer : operand_buffers(survey, *plan.loop)) {
    bytes += bytes_of(function.type(buffer));
  }
  return survey.target.occupancy(function.block.threads(),
                                 loop_registers(function, survey.tuning, *plan.loop), bytes);
}

int fitted_stages(const Survey& survey, const LoopPlan& plan) {
  const Tuning& tuning = survey.tuning;
  const auto occupancy = [&](int stages) {
    return occupancy_with(survey, plan, stages, tuning.other_shared_bytes);
  };
  const int asked = plan.stages;
  const int programs = occupancy(asked);
  const int wanted =
      std::max(std::min(programs, tuning.enough_programs), survey.function.least_occupancy);
  int deepest = asked;
  const int worthwhile = programs > 0 ? stages_for_small_tiles(survey, plan) : 0;
  while (deepest < worthwhile && occupancy(deepest + 1) >= wanted) ++deepest;
  if (deepest > asked) return deepest;
  if (plan.running_at_refill == 0) {
    // Such a loop frees each stage early, so two keep it fed.
    const bool gains = asked > 2 && programs < tuning.enough_programs;
    return gains && occupancy(asked - 1) > programs ? asked - 1 : asked;
  }
  if (asked > tuning.useful_stages) {
    return programs == 1 && occupancy(asked - 1) > 1 ? asked - 1 : asked;
  }
  // A stage that displaces no program that matters is free.
  const bool has_room = programs > 0 && occupancy(asked + 1) >= wanted;
  return !plan.crossing.empty() && has_room ? asked + 1 : asked;
}

int stages_in_tile_loop(const Survey& survey, const LoopPlan& plan, Depth depth) {
  const Tuning& tuning = survey.tuning;
  const int64_t each = stage_bytes(survey, plan);
  const bool is_deep = depth == Depth::Deepest && fills_tensor_cores(survey, plan);
  const int wanted = std::max(stated_stages(survey, *plan.loop),
                              is_deep ? tuning.deepest_stages : tuning.tile_loop_stages);
  const int64_t epilogue = 2 * int64_t{tuning.epilogue_part_bytes} + tuning.other_shared_bytes;
  const auto fitting = static_cast<int>((survey.target.shared_limit - epilogue) / each);
  return std::max(std::min(wanted, fitting), 2);
}

EpilogueRoom epilogue_room(const Function& function, const Target& target) {
  const int budget = shared_budget(function, target);
  EpilogueRoom room{.beside_pipes = budget - target.tuning().other_shared_bytes};
  walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::PipeCreate) return;
    for (const Value buffer : op.operands) {
      const int64_t bytes = bytes_of(function.type(buffer));
      room.after_pipes = std::max(room.after_pipes, 2 * bytes);
      room.beside_pipes -= bytes;
    }
  });
  if (function.least_occupancy > 1) room.after_pipes = std::min<int64_t>(room.after_pipes, budget);
  return room;
}

int exchange_limit(const Function& function, const Target& target) {
  const Tuning& tuning = target.tuning();
  if (contains(function.body, is_tile_loop)) return tuning.epilogue_part_bytes;
  return std::min(function.block.threads() * tuning.exchange_bytes_per_thread,
                  shared_budget(function, target) / 2);
}

}  // namespace despina::gpu
