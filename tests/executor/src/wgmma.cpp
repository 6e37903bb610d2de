// Hopper's tensor cores. Each warp computes its 16 rows at once, and the rules on registers and on
// shared memory make up for that.

#include "matrices.h"

namespace executor {
namespace {

constexpr int kRowsOfWarp = 16;

/// Marks the registers as in use until the current group is waited for.
void claim(Step& step, const Operand& registers, bool are_sums, bool are_read) {
  Warp& warp = step.warp;
  const uint32_t group = warp.last_wgmma_group = warp.epoch(Queue::Wgmma);
  for (const Operand& each : registers.items) {
    if (each.kind != Operand::Kind::Register) continue;
    Warp::RegisterState& state = warp.states[each.index];
    if (are_read) {
      if (state.fences_before_write == warp.wgmma_fences) {
        fail("missing wgmma.fence: a register was computed since the last one");
      }
      if (!are_sums && state.summing_group > warp.finished(Queue::Wgmma)) {
        fail("missing wgmma.wait: A is the result of a wgmma that is in flight");
      }
    }
    (are_sums ? state.summing_group : state.reading_group) = group;
  }
}

Behaviour group_product(Mnemonic& mnemonic) {
  const std::array<int, 3> shape = mnemonic.take_shape();
  const bool saturates = mnemonic.take("satfinite");
  const Type d = mnemonic.take_type();
  const Type a = mnemonic.take_type();
  const Type b = mnemonic.take_type();
  if (shape[0] != 64 || shape[1] % 8 != 0 || shape[2] * a.bits != 256) mnemonic.refuse();
  const auto run = [=](Step& step) {
    if (step.launch.threads() < aligned(step.warp.index + 1, 4) * kLanes) {
      fail("divergent warp: it is not one of a whole warp group");
    }
    const bool a_is_in_registers = step.operands[1].is_list();
    const bool accumulates = (step.uniform(3) & 1) != 0;
    const auto flag = [&](size_t index) {
      return index < step.operands.size() ? step.uniform(index) : 0;
    };
    const auto read = [&](size_t operand, const Packing& packing, int first, int lines) {
      step.uniform(operand);
      return read_matrix(step, step.block, Descriptor::of_wgmma(step.in(operand)[0]), packing,
                         first, lines, shape[2],
                         step.access(Access::Kind::Read, Access::kWholeWarp, Queue::Wgmma));
    };
    claim(step, step.operands[1], false, true);
    claim(step, step.operands[0], true, accumulates);
    const int first_row = static_cast<int>(step.warp.index % 4) * kRowsOfWarp;
    Matrix left = a_is_in_registers ? read_fragment_of_a(step, 1, a, a.bits, kRowsOfWarp, shape[2])
                                    : read(1, {a, false, flag(6) != 0}, first_row, kRowsOfWarp);
    const Matrix right = read(2, {b, false, flag(a_is_in_registers ? 6 : 7) != 0}, 0, shape[1]);
    if (flag(4) != flag(5)) left.negate();
    multiply_into_fragment(step, left, right, d, d,
                           step.elements(0).first(accumulates ? step.elements(0).size() : 0),
                           saturates);
  };
  return {run, 4, Behaviour::Meeting::WholeWarp, Behaviour::Role::Wgmma};
}

void wait(Step& step) {
  Warp& warp = step.warp;
  const uint32_t committed = warp.epoch(Queue::Wgmma) - 1;
  const uint32_t pending = step.uniform(0);
  if (committed > pending) warp.knowledge.seen.raise(warp.agent(Queue::Wgmma), committed - pending);
  if (warp.last_wgmma_group <= warp.finished(Queue::Wgmma)) warp.last_wgmma_group = 0;
}

}  // namespace

Decoded decode_wgmma(Mnemonic& mnemonic) {
  constexpr auto kWholeWarp = Behaviour::Meeting::WholeWarp;
  if (mnemonic.name() != "wgmma") return std::nullopt;
  mnemonic.require({"sync", "aligned"});
  if (mnemonic.take("mma_async")) return group_product(mnemonic);
  if (mnemonic.take("wait_group")) return Behaviour{wait, 1, kWholeWarp};
  if (mnemonic.take("fence"))
    return Behaviour{[](Step& step) { ++step.warp.wgmma_fences; }, 0, kWholeWarp};
  mnemonic.require({"commit_group"});
  return Behaviour{[](Step& step) { ++step.warp.epoch(Queue::Wgmma); }, 0, kWholeWarp};
}

}  // namespace executor
