#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backend/program.h"
#include "target/paths.h"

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
  Paths paths = 0;  ///< Those that it takes.
};

/// Without the paths that the user has turned off, or that have failed their self-test.
Target usable_target(std::string_view processor);

/// They need no LLVM, and throw CompileError. The first comes from the disk cache when it can. If
/// this machine has such a GPU, it takes only paths that pass their self-test there. Unless
/// `may_try_paths`, it takes none that needs one, but for those that a Gluon kernel names.
Code code_of(const Program& program, std::string_view processor, bool may_try_paths);
Code code_of_threads(ir::Function threads, const Target& target, const Options& options);

/// The code object, or hsaco, and its assembly as text. They throw OutOfResources, and ToolError if
/// nothing here can compile LLVM IR for the processor.
std::string object_of(const Code& source);
std::string assembly_of(const Code& source);

/// These change when the tool is replaced, which its version alone need not show.
std::string identity_of(const std::string& path);
std::string identity_of_compiler(std::string_view processor);

}  // namespace despina::backend::amd
