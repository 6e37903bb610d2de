// Compiles LLVM IR with whichever libLLVM is installed.

#include <string>

#include "cpu/kernel.h"
#include "emit/libllvm.h"
#include "toolchain/find.h"

namespace despina::cpu {
namespace {

std::string_view backend_of(const Target& target) {
  return target.is_x86() ? "X86" : "AArch64";
}

const toolchain::Search& search() {
  static const toolchain::Search outcome = toolchain::find_llvm(llvm_needs());
  return outcome;
}

std::string compile(std::string_view text, const Target& target, emit::LlvmOutput output) {
  return emit::compile_with_llvm(search().require().path,
                                 {.text = text,
                                  .backend = backend_of(target),
                                  .triple = std::string(target.triple),
                                  .processor = std::string(target.processor),
                                  .output = output});
}

}  // namespace

toolchain::LlvmNeeds llvm_needs() {
  return {.symbols = emit::llvm_symbols(backend_of(host_target()))};
}

std::string unavailable_reason() {
  try {
    // A variable that names an unfit library is an error, which compiling reports.
    return search().winner() != nullptr || search().bad_override ? "" : search().explain();
  } catch (const ToolError& error) {
    return error.what();
  }
}

std::string host_key() {
  const toolchain::Candidate* llvm = search().winner();
  const std::string version = llvm == nullptr ? "none" : llvm->version.str();
  return std::string(host_target().name) + ", LLVM " + version;
}

std::string assemble(std::string_view llvm, const Target& target) {
  return compile(llvm, target, emit::LlvmOutput::Object);
}

std::string assembly_listing(std::string_view llvm, const Target& target) {
  return compile(llvm, target, emit::LlvmOutput::Listing);
}

}  // namespace despina::cpu
