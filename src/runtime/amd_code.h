#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/program.h"

namespace despina::runtime {

/// What launching a kernel on an AMD GPU takes, beside its arguments. Those are the kernel's own
/// parameters, each at its natural alignment, an i1 as one byte.
struct AmdCode {
  std::string processor;
  std::string llvm;
  std::string object;  ///< The code object, or hsaco.
  std::string entry;
  int threads = 0;
  int shared_bytes = 0;     ///< The object reserves them itself: a launch passes no dynamic bytes.
  std::string shared_uses;  ///< As in GpuCode.
  std::vector<ir::Scalar> parameter_types;
};

/// All but the object, for which it needs no LLVM. Throws CompileError.
AmdCode amd_source(const Program& program, std::string_view processor);
AmdCode amd_source_of(ir::Function threads, const Target& target, const Options& options);

/// Also throws OutOfResources, and ToolError if nothing here can assemble it.
AmdCode amd_code(const Program& program, std::string_view processor);

/// The object of `source.llvm`, and its assembly as text. They throw as `amd_code` does.
std::string amd_object(const AmdCode& source);
std::string amd_assembly(const AmdCode& source);

}  // namespace despina::runtime
