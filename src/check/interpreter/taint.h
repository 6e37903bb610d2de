#pragma once

#include <cstdint>
#include <vector>

#include "check/interpreter/accesses.h"
#include "check/interpreter/code.h"

namespace despina::check::interpreter {

/// Follows the results of int32 overflow and of division by zero through one program. Neither is a
/// fault in itself: a hash wraps on purpose, and masked lanes divide by the zeros that they loaded.
/// An overflow is one when it reaches an address or a mask, a division when it has any effect.
/// A negative quotient that truncation rounds up is followed likewise, and earns only advice.
///
/// Until the first of them happens there is no shadow to keep.
class Taint {
 public:
  struct Context {
    const ir::Function& function;
    const Code& code;
    const Sites& sites;
    Faults& faults;
  };

  Taint(const Context& context, ProgramNumber program, const uint64_t* arena)
      : context_(context), program_(program), arena_(arena) {}

  /// Called before the instruction at `position` runs.
  void step(size_t position);

 private:
  ConstElements values(BufferId buffer) const;
  Elements marks(BufferId buffer);

  bool starts_taint(const Instruction& instruction) const;
  void spread_elementwise(size_t position);
  uint64_t inherited(const Instruction& instruction, size_t lane);
  void spread_over_tile(const Instruction& instruction);
  void spread_over_dot(const Instruction& instruction);
  void check_access(const Instruction& instruction);
  void check_effect(const Instruction& instruction);
  void report(uint64_t mark, const ir::Op& user, size_t lane, const std::string& part);

  Context context_;
  ProgramNumber program_;
  const uint64_t* arena_;
  /// Beside each element of the arena: zero, or the instruction that spoiled it.
  std::vector<uint64_t> shadow_;
};

}  // namespace despina::check::interpreter
