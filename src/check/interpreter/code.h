#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "check/interpreter/tiles.h"
#include "despina/ir/function.h"
#include "ir/evaluate.h"
#include "ir/library.h"

// The form in which the interpreter runs a function: a flat list of instructions over buffers in
// one arena. A program is then only a position and an arena, and can be set aside while it waits.

namespace despina::check::interpreter {

/// An index into Code::buffers.
using BufferId = uint32_t;

/// Bit patterns in the arena. Those that may repeat number a power of two.
struct Buffer {
  size_t offset = 0;
  size_t size = 1;
};

/// Comments give (inputs). An input shorter than its tile repeats.
enum class Action : uint8_t {
  Map,         ///< (operands) through `scalar`.
  Call,        ///< (operands) through `library`.
  Move,        ///< (source) by `movement`.
  Copy,        ///< (source): a `box` of it into the output.
  Interleave,  ///< (low, high): the elements whose index has `bit` clear, and set.
  Extract,     ///< (tile, index)
  Insert,      ///< (element, index) into the output.
  Jump,
  JumpUnless,  ///< (condition)
  EnterLoop,   ///< (index, stop, step): jumps if there is no iteration.
  RepeatLoop,  ///< (index, stop, step): steps the index and jumps if there is another.
  BeginRound,  ///< Notes the state of memory at the top of a While.
  EndRound,    ///< (that note, then each carried value and its next): may wait for others.
  Tile,        ///< (operands) as `op` says.
  Observe,     ///< (the elements of `observed`)
};

struct Instruction {
  Action action;
  /// What it was made from; null for the interpreter's own bookkeeping.
  const ir::Op* op = nullptr;
  std::vector<BufferId> inputs;
  std::optional<BufferId> output;

  ir::ScalarOp scalar{};
  std::optional<ir::LibraryCall> library;
  Movement movement;
  Box box;
  int bit = 0;
  size_t target = 0;
  ir::Value observed;
};

struct Code {
  std::vector<Instruction> instructions;
  /// The first ones hold the parameters.
  std::vector<Buffer> buffers;
  size_t arena_size = 0;

  BufferId add_buffer(size_t size) {
    buffers.push_back({.size = size});
    return static_cast<BufferId>(buffers.size() - 1);
  }
};

/// The code points into `function`.
Code translate(const ir::Function& function, bool observed);

/// Sets every buffer's offset and the arena's size; buffers never live together share space.
void place_buffers(Code& code, size_t parameters);

}  // namespace despina::check::interpreter
