#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backend/program.h"

namespace despina::backend::amd {

/// A kernel's LLVM IR, and what launching it takes beside its arguments. Those are the kernel's own
/// parameters, each at its natural alignment, an i1 as one byte.
struct Code {
  std::string processor;
  std::string llvm;
  std::string entry;
  int threads = 0;
  int shared_bytes = 0;     ///< The object reserves them itself: a launch passes no dynamic bytes.
  std::string shared_uses;  ///< A line for each buffer, for the user who has run out.
  std::vector<ir::Scalar> parameter_types;
};

/// They need no LLVM, and throw CompileError. The first comes from the disk cache when it can.
Code code_of(const Program& program, std::string_view processor);
Code code_of_threads(ir::Function threads, const Target& target, const Options& options);

/// The code object, or hsaco, and its assembly as text. They throw OutOfResources, and ToolError if
/// nothing here can compile LLVM IR for the processor.
std::string object_of(const Code& source);
std::string assembly_of(const Code& source);

}  // namespace despina::backend::amd
