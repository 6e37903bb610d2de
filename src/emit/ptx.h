#pragma once

#include <string>

#include "despina/ir/function.h"
#include "despina/options.h"
#include "target/target.h"

namespace despina::emit {

struct Ptx {
  std::string text;
  /// The kernel's symbol: the function's name, with what PTX does not allow in one replaced.
  std::string entry;
  /// What the text declares, such as "sm_80" or "sm_90a". Assemble it for that or for the device.
  std::string architecture;
  /// The lowest PTX version that has every instruction used, times ten.
  int version = 0;
};

/// Writes Thread IR as a PTX module with one kernel. It is launched with `threads.threads` threads
/// and `threads.shared_bytes()` of dynamic shared memory. Each parameter has its type's width, an
/// i1 one byte.
///
/// Throws CompileError for what the target lacks, and ToolError if the kernel calls libdevice and
/// no copy of it can be found.
Ptx ptx(const ir::Function& threads, const Target& target, const Options& options);

}  // namespace despina::emit
