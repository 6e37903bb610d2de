// Compiles LLVM IR with whichever libLLVM is installed, through its C interface.

#include <dlfcn.h>

#include <cstdio>
#include <memory>
#include <mutex>
#include <string>

#include "cpu/kernel.h"
#include "toolchain/find.h"

namespace despina::cpu {
namespace {

using Handle = void*;
using Flag = int;

// The values of LLVM's enumerators, which its C interface never changes.
constexpr int kReturnStatus = 2;
constexpr int kDefaultEffort = 2;
constexpr int kPositionIndependent = 2;
constexpr int kDefaultCodeModel = 0;
constexpr int kSeverityError = 0;
enum class Output : uint8_t { Listing, Object };

// (name without "LLVM", result, parameters...)
#define DESPINA_LLVM_FUNCTIONS(X)                                                              \
  X(InstallFatalErrorHandler, void, void (*)(const char*))                                     \
  X(DisposeMessage, void, char*)                                                               \
  X(ContextCreate, Handle)                                                                     \
  X(ContextDispose, void, Handle)                                                              \
  X(ContextSetDiagnosticHandler, void, Handle, void (*)(Handle, void*), void*)                 \
  X(GetDiagInfoSeverity, int, Handle)                                                          \
  X(GetDiagInfoDescription, char*, Handle)                                                     \
  X(CreateMemoryBufferWithMemoryRangeCopy, Handle, const char*, size_t, const char*)           \
  X(GetBufferStart, const char*, Handle)                                                       \
  X(GetBufferSize, size_t, Handle)                                                             \
  X(DisposeMemoryBuffer, void, Handle)                                                         \
  X(ParseIRInContext, Flag, Handle, Handle, Handle*, char**)                                   \
  X(VerifyModule, Flag, Handle, int, char**)                                                   \
  X(GetTargetFromTriple, Flag, const char*, Handle*, char**)                                   \
  X(CreateTargetMachine, Handle, Handle, const char*, const char*, const char*, int, int, int) \
  X(DisposeTargetMachine, void, Handle)                                                        \
  X(TargetMachineEmitToMemoryBuffer, Flag, Handle, Handle, int, char**, Handle*)

std::vector<std::string> initialisers(const Target& target) {
  const std::string prefix = target.is_x86() ? "LLVMInitializeX86" : "LLVMInitializeAArch64";
  return {prefix + "TargetInfo", prefix + "Target", prefix + "TargetMC", prefix + "AsmPrinter"};
}

const toolchain::Search& search() {
  static const toolchain::Search outcome = toolchain::find_llvm(llvm_needs());
  return outcome;
}

thread_local bool compiling = false;

/// LLVM ends the process if this returns, which is left to happen for its other users only.
void on_fatal_error(const char* reason) {
  if (compiling) throw ToolError(std::string("LLVM could not compile the kernel: ") + reason);
  static_cast<void>(std::fprintf(stderr, "LLVM ERROR: %s\n", reason));
}

class Llvm {
 public:
  static Llvm& get() {
    static Llvm llvm;
    return llvm;
  }

  std::string compile(std::string_view text, const Target& target, Output output) {
    Handle machine = new_machine(target);
    Handle context = ContextCreate();
    std::string errors;
    ContextSetDiagnosticHandler(context, on_diagnostic, &errors);
    // After a fatal error nothing is disposed of, since LLVM's objects may be half made.
    compiling = true;
    const std::unique_ptr<bool, void (*)(bool*)> reset(&compiling,
                                                       [](bool* flag) { *flag = false; });
    std::string code = translate(text, context, machine, output, errors);
    ContextDispose(context);
    DisposeTargetMachine(machine);
    if (!errors.empty()) throw ToolError(path_ + " could not compile the kernel: " + errors);
    return code;
  }

 private:
  Llvm() : path_(search().require().path), library_(dlopen(path_.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
    if (library_ == nullptr) throw ToolError("cannot load LLVM: " + std::string(dlerror()));
#define DESPINA_BIND(name, ...) name = reinterpret_cast<decltype(name)>(symbol("LLVM" #name));
    DESPINA_LLVM_FUNCTIONS(DESPINA_BIND)
#undef DESPINA_BIND
    InstallFatalErrorHandler(on_fatal_error);
  }

  void* symbol(const std::string& name) const {
    void* address = dlsym(library_, name.c_str());
    if (address == nullptr) throw ToolError(path_ + " was built without " + name);
    return address;
  }

  std::string take(char*& message) const {
    std::string text = message == nullptr ? "" : message;
    DisposeMessage(std::exchange(message, nullptr));
    return text;
  }

  static void on_diagnostic(Handle diagnostic, void* errors) {
    const Llvm& llvm = get();
    if (llvm.GetDiagInfoSeverity(diagnostic) != kSeverityError) return;
    char* message = llvm.GetDiagInfoDescription(diagnostic);
    *static_cast<std::string*>(errors) += llvm.take(message);
  }

  Handle new_machine(const Target& target) {
    const std::lock_guard lock(registry_);
    // Registering a target again is harmless to LLVM, but not to threads that are using it.
    if (!std::exchange(target.is_x86() ? has_x86_ : has_arm_, true)) {
      for (const std::string& name : initialisers(target)) {
        reinterpret_cast<void (*)()>(symbol(name))();
      }
    }
    const std::string triple(target.triple);
    Handle backend = nullptr;
    char* message = nullptr;
    if (GetTargetFromTriple(triple.c_str(), &backend, &message) != 0) {
      throw ToolError(path_ + ": " + take(message));
    }
    return CreateTargetMachine(backend, triple.c_str(), std::string(target.processor).c_str(), "",
                               kDefaultEffort, kPositionIndependent, kDefaultCodeModel);
  }

  std::string translate(std::string_view text, Handle context, Handle machine, Output output,
                        std::string& errors) const {
    Handle source = CreateMemoryBufferWithMemoryRangeCopy(text.data(), text.size(), "kernel");
    Handle module = nullptr;  // The context owns it, and parsing disposes of the source.
    Handle buffer = nullptr;
    char* message = nullptr;
    bool failed = ParseIRInContext(context, source, &module, &message) != 0 ||
                  VerifyModule(module, kReturnStatus, &message) != 0;
    if (!failed) {
      take(message);
      failed = TargetMachineEmitToMemoryBuffer(machine, module, static_cast<int>(output), &message,
                                               &buffer) != 0;
    }
    if (failed) errors += take(message);
    if (buffer == nullptr) return {};
    std::string code(GetBufferStart(buffer), GetBufferSize(buffer));
    DisposeMemoryBuffer(buffer);
    return code;
  }

  std::string path_;
  void* library_;
  std::mutex registry_;
  bool has_x86_ = false;
  bool has_arm_ = false;

#define DESPINA_DECLARE(name, result, ...) result (*name)(__VA_ARGS__) = nullptr;
  DESPINA_LLVM_FUNCTIONS(DESPINA_DECLARE)
#undef DESPINA_DECLARE
};

}  // namespace

toolchain::LlvmNeeds llvm_needs() {
  toolchain::LlvmNeeds needs{.symbols = initialisers(host_target())};
#define DESPINA_NEED(name, ...) needs.symbols.emplace_back("LLVM" #name);
  DESPINA_LLVM_FUNCTIONS(DESPINA_NEED)
#undef DESPINA_NEED
  return needs;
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
  return Llvm::get().compile(llvm, target, Output::Object);
}

std::string assembly_listing(std::string_view llvm, const Target& target) {
  return Llvm::get().compile(llvm, target, Output::Listing);
}

}  // namespace despina::cpu
