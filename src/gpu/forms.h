#pragma once

#include <string_view>

#include "despina/ir/function.h"
#include "target/target.h"

namespace despina::gpu {

/// How far the lowering has come, and so what a pass takes.
enum class Form : uint8_t {
  Tiles,    ///< Tile IR.
  Dots,     ///< Scheduled IR that has its warps, but only Tile IR's operations.
  Mmas,     ///< Each product has its instruction.
  Pipes,    ///< Loops may be pipelined.
  Waits,    ///< Sums may be pending.
  Tmem,     ///< Those of tcgen05 are in tensor memory instead.
  Layouts,  ///< Tiles have layouts.
  Scratch,  ///< Operations have the scratch that they need.
  Offsets,  ///< Each Alloc has its place.
  Threads,  ///< Thread IR.
  Any,
};

/// Throws CompileError, which says what the pass takes, unless the function is in that form.
void require_form(std::string_view pass, const ir::Function& function, Form form);

/// Likewise unless what Scheduled IR has chosen so far suits the target.
void require_target(const ir::Function& function, const Target& target);

/// Likewise if the function has a type that the target lacks.
void require_types(const ir::Function& function, const Target& target);

}  // namespace despina::gpu
