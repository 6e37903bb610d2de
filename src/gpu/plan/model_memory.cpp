#include <algorithm>
#include <climits>
#include <set>

#include "gpu/buffers.h"
#include "gpu/mma/mma.h"
#include "gpu/plan/model.h"
#include "gpu/tensor_memory.h"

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

int occupancy_by_tensor_memory(const Function& function, const Op& loop) {
  int64_t columns = 0;
  walk(loop.regions[0], [&](const Op& op) {
    if (!is_tcgen05(op)) return;
    columns += columns_of(function.type(op.result()).tmem(1));
    if (op.attribute<bool>(kMmaKeepsA))
      columns += columns_of(function.type(op.operands[0]).tmem(1));
  });
  return columns == 0 ? INT_MAX : std::max(kTmemColumns / granted_columns(columns), 1);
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
  const int64_t registers = loop_registers(function, survey.tuning, *plan.loop);
  return std::min(survey.target.occupancy(function.block.threads(), registers, bytes),
                  occupancy_by_tensor_memory(function, *plan.loop));
}

int fitted_stages(const Survey& survey, const LoopPlan& plan) {
  const Tuning& tuning = survey.tuning;
  const auto occupancy = [&](int stages) {
    return occupancy_with(survey, plan, stages, tuning.other_shared_bytes);
  };
  const int asked = plan.stages;
  const int programs = occupancy(asked);
  if (std::ranges::none_of(plan.loop->regions[0].ops, is_async_mma)) {
    // Triton keeps one of these stages in registers, and users tune to the room that is left.
    const bool gains =
        asked > tuning.useful_stages
            ? programs < tuning.enough_small_programs
            : asked > 2 && programs * survey.function.block.warps() < tuning.enough_warps;
    return gains && occupancy(asked - 1) > programs ? asked - 1 : asked;
  }
  if (plan.running_at_refill == 0) {
    // Such a loop frees each stage early, so two keep it fed.
    const bool gains = asked > 2 && programs < tuning.enough_programs;
    return gains && occupancy(asked - 1) > programs ? asked - 1 : asked;
  }
  if (asked > tuning.useful_stages) {
    return programs == 1 && occupancy(asked - 1) > 1 ? asked - 1 : asked;
  }
  // A stage that displaces no program that matters is free.
  const int wanted =
      std::max(std::min(programs, tuning.enough_programs), survey.function.least_occupancy);
  const bool has_room = programs > 0 && occupancy(asked + 1) >= wanted;
  return !plan.crossing.empty() && has_room ? asked + 1 : asked;
}

bool runs_alone(const Function& tiles, const Context& context) {
  const auto has_many_sums = [&](const Op& loop) {
    if (loop.code != Opcode::For) return false;
    int64_t sums = 0;
    for (const Op& op : loop.regions[0].ops) {
      if (op.code == Opcode::Dot) sums += tiles.type(op.result()).size();
    }
    return sums >= context.tuning().crowding_sums;
  };
  return context.target.wgmma && context.options.num_warps >= 8 &&
         context.options.max_registers == 0 && contains(tiles.body, has_many_sums);
}

int programs_among_few(const Survey& survey, int occupancy) {
  // A grid is split only if each half then has a multiprocessor to itself.
  const int most = survey.function.is_split ? 1 : kFewPrograms;
  return std::max(std::min(occupancy, most), survey.function.least_occupancy);
}

int deepened_stages(const Survey& survey, const LoopPlan& plan) {
  const Tuning& tuning = survey.tuning;
  const int programs = programs_among_few(survey, plan.occupancy);
  const auto fits = [&](int stages) {
    return occupancy_with(survey, plan, stages, tuning.other_shared_bytes) >= programs;
  };
  int stages = plan.stages;
  while (stages < tuning.deepest_stages && fits(stages + 1)) ++stages;
  return stages;
}

int stages_in_tile_loop(const Survey& survey, const LoopPlan& plan, Depth depth) {
  const Tuning& tuning = survey.tuning;
  int64_t each = 0;
  for (const PipelinedLoad& load : plan.loads) each += tile_bytes(survey, load);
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
  room.after_pipes = std::min<int64_t>(room.after_pipes, budget);
  return room;
}

int exchange_limit(const Function& function, const Target& target) {
  const Tuning& tuning = target.tuning();
  if (function.round_bytes != 0) return function.round_bytes;
  if (contains(function.body, is_tile_loop)) return tuning.epilogue_part_bytes;
  return std::min(function.block.threads() * tuning.exchange_bytes_per_thread,
                  shared_budget(function, target) / 2);
}

}  // namespace despina::gpu
