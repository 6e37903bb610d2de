#pragma once

#include <string>
#include <string_view>

#include "despina/ir/function.h"
#include "despina/options.h"
#include "target/target.h"

namespace despina::emit {

constexpr const char* kAmdTriple = "amdgcn-amd-amdhsa";

struct Amdgpu {
  /// A module of LLVM IR with one kernel, for a code object of version 4. Functions that it only
  /// declares, and that are not LLVM's own, come from ROCm's device library.
  std::string text;
  std::string entry;
};

/// Each parameter has its type's width, an i1 one byte. `options.max_registers` is met by asking
/// for as many waves on a SIMD as leave each that many.
///
/// Throws CompileError for what the target lacks.
Amdgpu amdgpu(ir::Function threads, const Target& target, const Options& options);

bool calls_amd_device_library(std::string_view module);

/// The constants by which that library knows the GPU, and how exact to be. A module that calls it
/// must define them.
std::string amd_device_library_settings(const Target& target);

}  // namespace despina::emit
