#pragma once

#include <string>

#include "cpu/target.h"
#include "despina/ir/function.h"
#include "despina/options.h"

namespace despina::cpu {

/// Lowers optimised Tile IR to the text of an LLVM module, whose symbols abi.h describes. It needs
/// no LLVM. Throws CompileError for what a CPU cannot run.
std::string emit_llvm(const ir::Function& function, const Options& options, const Target& target);

}  // namespace despina::cpu
