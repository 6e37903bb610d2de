#include "backend/cpu/llvm.h"

#include "backend/libllvm.h"
#include "cpu/lower.h"
#include "support/cache.h"

namespace despina::backend::cpu {
namespace {

std::string_view backend_of(const Family& family) {
  return family.is_x86() ? "X86" : "AArch64";
}

const toolchain::Search& search() {
  static const toolchain::Search outcome = toolchain::find_llvm(llvm_needs());
  return outcome;
}

std::string compile(std::string_view text, const Family& family, LlvmOutput output) {
  return compile_with_llvm(search().require().path, {.text = text,
                                                     .backend = backend_of(family),
                                                     .triple = std::string(family.triple),
                                                     .processor = std::string(family.processor),
                                                     .output = output});
}

}  // namespace

toolchain::LlvmNeeds llvm_needs() {
  return {.symbols = llvm_symbols(backend_of(despina::cpu::host_target()))};
}

std::string unavailable_reason() {
  try {
    // A variable that names an unfit library is an error, which compiling reports.
    return search().winner() != nullptr || search().bad_override ? "" : search().explain();
  } catch (const ToolError& error) {
    return error.what();
  }
}

std::string code_key(const Family& family) {
  const toolchain::Candidate* llvm = search().winner();
  const std::string version = llvm == nullptr ? "none" : llvm->version.str();
  return std::string(family.name) + ", LLVM " + version;
}

std::string llvm_of(const Program& program, const Family& family) {
  return despina::cpu::emit_llvm(program.optimised(), program.options(), family);
}

std::string assemble(std::string_view llvm, const Family& family) {
  return compile(llvm, family, LlvmOutput::Object);
}

std::string assembly_listing(std::string_view llvm, const Family& family) {
  return compile(llvm, family, LlvmOutput::Listing);
}

std::string object_of(const Program& program, const Family& family) {
  support::Hasher key;
  key.add("cpu").add(support::hex(program.digest())).add(code_key(family));
  return support::cache::load_or_make(key.finish(),
                                      [&] { return assemble(llvm_of(program, family), family); });
}

}  // namespace despina::backend::cpu
