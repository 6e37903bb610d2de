#pragma once

#include <string_view>
#include <vector>

#include "despina/ir/function.h"

namespace despina::ir {

/// The parts of an InlineAsm for AMD's GPUs. They are views of its text.
struct AmdAssembly {
  std::string_view constraints;
  std::string_view code;
  std::vector<std::string_view> inputs;  ///< The constraint of each operand.
  /// The words of each statement: a mnemonic, and then operands and modifiers.
  std::vector<std::vector<std::string_view>> statements;
};

/// Of Thread IR. Throws CompileError if it is PTX, or if its constraints do not match its
/// registers.
AmdAssembly amd_assembly(const Op& op, std::string_view processor);

}  // namespace despina::ir
