#pragma once

#include <array>
#include <span>
#include <vector>

#include "emit/ptx/code.h"
#include "emit/ptx/liveness.h"

namespace despina::emit::nvptx {

/// Gives values their registers, as the operations are written in order.
///
/// The assembler does the real allocation, so most values get a new register. But it serialises
/// every wgmma of a kernel once a `mov` touches an accumulator in flight. A value therefore moves
/// into the register of the one that it comes from, or will turn into, whenever that is free.
class Registers {
 public:
  Registers(const ir::Function& function, std::span<const ir::Op* const> folded);

  /// Moves on to the next operation.
  void advance() { ++position_; }

  /// None until the value is defined.
  Operand operator[](ir::Value value) const { return operands_[value.id]; }
  int count(Width width) const { return counts_[static_cast<size_t>(width)]; }
  /// The most 32-bit words that are live at once, in the order written.
  int peak_words() const;

  Operand fresh(Width width);
  /// Puts a value in the given register, or makes it an immediate.
  void assign(ir::Value value, Operand operand);

  /// Whether an operation reads all of its operands before it writes any result.
  enum class Writes : uint8_t { Early, Last };
  Operand define(ir::Value value, Writes writes = Writes::Early);

  /// Gives `result` the register of `source` if nothing needs that any more. Otherwise it gets
  /// another, which the caller must fill.
  Operand inherit(ir::Value result, ir::Value source);

  /// Hardware reads this register after the operation ends: only `inherit` may pass it on.
  void pin(Operand operand);

  /// These bracket an If's first region, during which uses in the second do not count.
  void enter_first_branch(const ir::Op& op);
  void leave_first_branch();

 private:
  struct Slot {
    ir::Value occupant;
    Position taken_at = 0;
    bool pinned = false;
  };

  struct Eviction {
    Operand from;
    ir::Value occupant;
  };

  Slot& slot(Operand operand) { return slots_[static_cast<size_t>(operand.width)][operand.value]; }
  bool is_free(Operand operand, Writes writes);

  const ir::Function& function_;
  Liveness liveness_;
  Position position_ = 0;
  std::vector<Operand> operands_;
  std::array<int, kWidthCount> counts_{};
  std::array<std::vector<Slot>, kWidthCount> slots_;

  std::vector<Span> other_branches_;
  /// What the open first branches have changed, and where each one's changes start.
  std::vector<Eviction> evictions_;
  std::vector<size_t> branch_starts_;
};

}  // namespace despina::emit::nvptx
