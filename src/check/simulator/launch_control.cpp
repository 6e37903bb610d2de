// A program that asks to take another's place always gets the next, if there is one.

#include <bit>

#include "check/simulator/program.h"

namespace despina::check::simulator {
namespace {

/// The id and then whether there is one, as CancelQuery numbers them.
using Answer = std::array<uint32_t, 4>;
constexpr size_t kHasOne = 3;

}  // namespace

std::optional<Grid> Launch::take_program() {
  Grid id{};
  int64_t rest = programs_taken;
  for (size_t axis = 0; axis < id.size(); ++axis) {
    if (host.grid[axis] == 0) return std::nullopt;
    id[axis] = static_cast<int32_t>(rest % host.grid[axis]);
    rest /= host.grid[axis];
  }
  if (rest != 0) return std::nullopt;
  ++programs_taken;
  return id;
}

std::array<uint8_t, SharedMemory::kChunk> cancel_program(Program& program) {
  if (program.known_failure != nullptr) {
    throw KernelFault("bad 'cancel.try': an earlier one has failed, as " +
                      describe(program.function, *program.known_failure) + " showed");
  }
  // Without a program the id means nothing, and reaches out of any array.
  constexpr uint32_t kNoId = 0x5a5a5a5a;
  Answer answer = {kNoId, kNoId, kNoId, 0};
  if (const std::optional<Grid> id = program.launch.take_program()) {
    std::ranges::copy(*id, answer.begin());
    answer[kHasOne] = 1;
  }
  return std::bit_cast<std::array<uint8_t, SharedMemory::kChunk>>(answer);
}

void run_cancel_query(Program& program, Warp& warp, const ir::Op& op) {
  const auto word = op.attribute<size_t>(0);
  for (const int lane : warp.active) {
    const std::array halves = {warp[op.operands[0]][lane], warp[op.operands[1]][lane]};
    warp[op.result()][lane] = std::bit_cast<Answer>(halves).at(word);
    if (word == kHasOne && warp[op.result()][lane] == 0) program.known_failure = &op;
  }
}

}  // namespace despina::check::simulator
