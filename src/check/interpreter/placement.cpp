#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "check/interpreter/code.h"

namespace despina::check::interpreter {
namespace {

constexpr size_t kNever = std::numeric_limits<size_t>::max();

/// The positions of the first and last instructions during which a buffer must keep its place.
struct Lifetime {
  size_t first = kNever;
  size_t last = 0;
};

std::vector<Lifetime> lifetimes(const Code& code, size_t parameters) {
  const size_t count = code.instructions.size();
  std::vector<size_t> loop_end(count, 0);
  for (size_t position = 0; position < count; ++position) {
    const Instruction& instruction = code.instructions[position];
    const bool jumps =
        instruction.action == Action::Jump || instruction.action == Action::RepeatLoop;
    if (jumps && instruction.target <= position) loop_end[instruction.target] = position;
  }

  std::vector<Lifetime> result(code.buffers.size());
  std::fill_n(result.begin(), parameters, Lifetime{0, count});
  std::vector<size_t> open_loops;
  for (size_t position = 0; position < count; ++position) {
    if (loop_end[position] != 0) open_loops.push_back(position);
    const auto touch = [&](BufferId buffer) {
      Lifetime& lifetime = result[buffer];
      lifetime.first = std::min(lifetime.first, position);
      // What was made before a loop and is used in it must last through every iteration.
      const auto loop = std::ranges::upper_bound(open_loops, lifetime.first);
      lifetime.last =
          std::max(lifetime.last, loop == open_loops.end() ? position : loop_end[*loop]);
    };
    const Instruction& instruction = code.instructions[position];
    std::ranges::for_each(instruction.inputs, touch);
    if (instruction.output) touch(*instruction.output);
    if (!open_loops.empty() && loop_end[open_loops.back()] == position) open_loops.pop_back();
  }
  return result;
}

}  // namespace

void place_buffers(Code& code, size_t parameters) {
  const std::vector<Lifetime> lives = lifetimes(code, parameters);
  std::vector<std::vector<BufferId>> born(code.instructions.size() + 1);
  std::vector<std::vector<BufferId>> dead(code.instructions.size() + 1);
  for (BufferId id = 0; id < lives.size(); ++id) {
    if (lives[id].first == kNever) continue;
    born[lives[id].first].push_back(id);
    dead[lives[id].last].push_back(id);
  }

  std::array<std::vector<size_t>, ir::Type::kMaxIndexBits + 1> free_by_size;
  for (size_t position = 0; position < born.size(); ++position) {
    for (const BufferId id : born[position]) {
      Buffer& buffer = code.buffers[id];
      std::vector<size_t>& free = free_by_size[std::bit_width(buffer.size - 1)];
      if (free.empty()) {
        buffer.offset = code.arena_size;
        code.arena_size += std::bit_ceil(buffer.size);
      } else {
        buffer.offset = free.back();
        free.pop_back();
      }
    }
    for (const BufferId id : dead[position]) {
      const Buffer& buffer = code.buffers[id];
      free_by_size[std::bit_width(buffer.size - 1)].push_back(buffer.offset);
    }
  }
}

}  // namespace despina::check::interpreter
