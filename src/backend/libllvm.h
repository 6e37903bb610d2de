#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Compiles LLVM IR with an installed libLLVM, through its C interface, from any thread.

namespace despina::backend {

enum class LlvmOutput : uint8_t { Listing, Object };

struct LlvmJob {
  std::string_view text;
  std::string_view backend;  ///< As in "LLVMInitializeX86Target".
  std::string triple;
  std::string processor;
  LlvmOutput output = LlvmOutput::Object;
  std::vector<std::string> libraries;  ///< Files of bitcode, from which it takes what it calls.
  std::string passes;                  ///< As `opt -passes` takes them, or nothing.
};

/// What a library must export for jobs on that backend.
std::vector<std::string> llvm_symbols(std::string_view backend);

/// The library stays loaded. Throws ToolError, even where LLVM would end the process.
std::string compile_with_llvm(const std::string& library, const LlvmJob& job);

}  // namespace despina::backend
