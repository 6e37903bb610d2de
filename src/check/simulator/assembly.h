#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "despina/ir/function.h"

// AMD's inline assembly: the instructions on registers that kernels commonly hold.

namespace despina::check::simulator {

/// What one lane gives an instruction.
struct LaneInputs {
  std::array<uint64_t, 3> in;
  uint64_t old;  ///< Of its destination.
  int lane;
  int op_sel;  ///< The first choice is the lowest bit.
};

struct Meaning {
  enum class Reach : uint8_t {
    Own,
    Ballot,     ///< Each lane gives one bit of a result that all share.
    FirstLane,  ///< All get the first lane's result.
    NamedLane,  ///< All get the result of the lane that the second input names.
    Permute,    ///< The first input is four times the lane whose result to take.
    Nothing,
    Trap,
  };

  std::string_view name;
  size_t inputs;
  uint64_t (*apply)(const LaneInputs&);
  Reach reach = Reach::Own;
  bool takes_op_sel = false;
};

/// Null if the simulator does not know the instruction.
const Meaning* meaning_of(std::string_view mnemonic);

struct Assembly {
  struct Statement {
    const Meaning* meaning = nullptr;
    /// The destination and the inputs. Registers count outputs, then inputs, then literals.
    std::vector<size_t> registers;
    int op_sel = 0;
    /// With DPP, where in its row of 16 each lane finds its first input; -1 for nowhere.
    std::vector<int> sources;
    bool has_bound_ctrl = false;
  };

  std::vector<Statement> statements;
  std::vector<uint64_t> literals;
  std::vector<size_t> homes;     ///< Of each input: its own register, or an output's.
  std::vector<bool> is_uniform;  ///< Of each input: whether it lies in a scalar register.
};

/// Throws CompileError for whatever it cannot run exactly.
Assembly read_assembly(const ir::Function& function, const ir::Op& op, std::string_view processor);

}  // namespace despina::check::simulator
