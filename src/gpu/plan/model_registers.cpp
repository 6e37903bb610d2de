#include <algorithm>

#include "gpu/mma/mma.h"
#include "gpu/plan/model.h"
#include "ir/continued.h"

namespace despina::gpu {

using namespace ir;

namespace {

// Each quarter of a multiprocessor takes every fourth warp, and has 512 registers in each lane.
constexpr int kQuarters = 4;
constexpr int kRegisters = 512;

int in_eights(int registers) {
  return registers / 8 * 8;
}

/// Nothing if the multiprocessor is so full that consumers would lose many registers.
std::optional<RegisterSplit> split_among(Block block, const Tuning& tuning, int programs) {
  const int warps = block.warps();
  if (programs * (warps + 1) <= 2 * kQuarters) return RegisterSplit{block.lanes()};
  if (warps < kQuarters || programs * warps > 2 * kQuarters) return std::nullopt;

  // A third warp in a quarter must pass its registers on, which only a whole warp group can.
  const int groups = warps / kQuarters;
  const int initial = in_eights(kRegisters / (programs * (groups + 1)));
  const int kept = tuning.producer_registers;
  return RegisterSplit{kQuarters * block.lanes(), initial, kept,
                       in_eights(initial + (initial - kept) / groups)};
}

/// The assembler gives up on a product that does not fit, wherever it stands.
int64_t registers_for_any_mma(const Function& function, const Tuning& tuning) {
  int64_t most = 0;
  walk(function.body, [&](const Op& op) {
    if (!is_mma(op)) return;
    const int64_t operand =
        op.attribute<bool>(kMmaKeepsA) ? registers_of(function, op.operands[0]) : 0;
    most = std::max(most, operand + registers_of(function, op.result()));
  });
  return most + tuning.overhead_registers;
}

int64_t consumer_registers(const Survey& survey, std::span<const LoopPlan> main_loops) {
  int64_t needed = registers_for_any_mma(survey.function, survey.tuning);
  for (const LoopPlan& plan : main_loops) {
    const int64_t in_loop = loop_registers(survey.function, survey.tuning, *plan.loop);
    needed = std::max(needed, in_loop + survey.tuning.spare_registers);
  }
  return needed;
}

}  // namespace

int64_t registers_of(const Function& function, Value tile) {
  return function.type(tile).bytes() / 4 / function.block.threads();
}

int64_t loop_registers(const Function& function, const Tuning& tuning, const Op& loop) {
  const Region& body = loop.regions[0];
  int64_t registers = tuning.overhead_registers;
  for (const Value carried : loop.results) registers += registers_of(function, carried);
  for (const Op& op : body.ops) {
    if (!is_mma(op) || std::ranges::count(body.yielded(), op.result()) != 0) continue;
    const auto takes_over = [&](const Op& next) {
      return is_mma(next) && next.operands[2] == op.result();
    };
    if (is_continued(op) && std::ranges::any_of(body.ops, takes_over)) continue;
    // A product that is used at once is usually narrowed for another.
    registers += registers_of(function, op.result()) * 3 / 2;
  }
  return registers;
}

int64_t registers_to_defer(const Function& function, const Definitions& definitions,
                           const Tuning& tuning, const Op& tile_loop, const Op& store) {
  const Region& body = tile_loop.regions[0];
  const Op* const main_loop = loops_of_products(body).front();
  const Value tile = store.operands[2];
  int64_t registers = loop_registers(function, tuning, *main_loop) + registers_of(function, tile);
  for (const Value carried : tile_loop.results) registers += registers_of(function, carried);
  // A bias that is loaded before the loop waits through it, a value for each column of sums.
  const auto is_early_load = [&](const Op& load) {
    const auto is_it = [&](const Op& op) { return &op == &load; };
    return load.code == Opcode::Load && function.type(load.result()).is_tile() &&
           std::none_of(main_loop, body.ops.data() + body.ops.size(), is_it);
  };
  if (!derives_from(definitions, tile, is_early_load)) return registers;
  return registers + function.type(tile).size() / function.block.threads() / 2;
}

std::optional<RegisterSplit> split_registers(const Survey& survey,
                                             std::span<const LoopPlan> main_loops, int programs) {
  const Function& function = survey.function;
  const std::optional<RegisterSplit> split = split_among(function.block, survey.tuning, programs);
  if (!split || split->consumers == 0) return split;
  return consumer_registers(survey, main_loops) <= split->consumers ? split : std::nullopt;
}

std::optional<RegisterSplit> share_registers(const Survey& survey,
                                             std::span<const LoopPlan> main_loops, int programs) {
  const Block block = survey.function.block;
  const int in_quarter = (programs * (block.warps() + 1) + kQuarters - 1) / kQuarters;
  if (in_quarter <= 2) return RegisterSplit{block.lanes()};
  const int each = in_eights(kRegisters / in_quarter);
  if (consumer_registers(survey, main_loops) + survey.tuning.spare_registers > each)
    return std::nullopt;
  return RegisterSplit{block.lanes(), each};
}

/// The assembler goes by the registers that a thread starts with, whatever `setmaxnreg` gives it.
uint32_t widest_wgmma(const Function& threads, const Tuning& tuning) {
  int registers = kRegisterFile / threads.threads;
  if (threads.registers != 0) registers = std::min(registers, threads.registers);
  const int columns = 2 * (registers - tuning.registers_beside_sums);
  return std::bit_floor(static_cast<uint32_t>(std::clamp(columns, 8, 256)));
}

}  // namespace despina::gpu
