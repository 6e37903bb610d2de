#include "backend/libllvm.h"

#include <dlfcn.h>

#include <cstdio>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

#include "despina/error.h"

namespace despina::backend {
namespace {

using Handle = void*;
using Flag = int;

// The values of LLVM's enumerators, which its C interface never changes.
constexpr int kReturnStatus = 2;
constexpr int kDefaultEffort = 2;
constexpr int kPositionIndependent = 2;
constexpr int kDefaultCodeModel = 0;
constexpr int kSeverityError = 0;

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
  X(CreateMemoryBufferWithContentsOfFile, Flag, const char*, Handle*, char**)                  \
  X(GetBufferStart, const char*, Handle)                                                       \
  X(GetBufferSize, size_t, Handle)                                                             \
  X(DisposeMemoryBuffer, void, Handle)                                                         \
  X(ParseIRInContext, Flag, Handle, Handle, Handle*, char**)                                   \
  X(VerifyModule, Flag, Handle, int, char**)                                                   \
  X(GetBitcodeModuleInContext2, Flag, Handle, Handle, Handle*)                                 \
  X(LinkModules2, Flag, Handle, Handle)                                                        \
  X(CreateTargetDataLayout, Handle, Handle)                                                    \
  X(SetModuleDataLayout, void, Handle, Handle)                                                 \
  X(DisposeTargetData, void, Handle)                                                           \
  X(CreatePassBuilderOptions, Handle)                                                          \
  X(DisposePassBuilderOptions, void, Handle)                                                   \
  X(RunPasses, Handle, Handle, const char*, Handle, Handle)                                    \
  X(GetErrorMessage, char*, Handle)                                                            \
  X(DisposeErrorMessage, void, char*)                                                          \
  X(GetTargetFromTriple, Flag, const char*, Handle*, char**)                                   \
  X(CreateTargetMachine, Handle, Handle, const char*, const char*, const char*, int, int, int) \
  X(DisposeTargetMachine, void, Handle)                                                        \
  X(TargetMachineEmitToMemoryBuffer, Flag, Handle, Handle, int, char**, Handle*)

std::vector<std::string> initialisers(std::string_view backend) {
  const std::string prefix = "LLVMInitialize" + std::string(backend);
  return {prefix + "TargetInfo", prefix + "Target", prefix + "TargetMC", prefix + "AsmPrinter",
          prefix + "AsmParser"};
}

thread_local bool compiling = false;

/// LLVM ends the process if this returns, which is left to happen for its other users only.
void on_fatal_error(const char* reason) {
  if (compiling) throw ToolError(std::string("LLVM could not compile the kernel: ") + reason);
  static_cast<void>(std::fprintf(stderr, "LLVM ERROR: %s\n", reason));
}

class Library {
 public:
  static Library& at(const std::string& path) {
    static std::mutex mutex;
    // By handle, since a file may have several names and takes one handler.
    static std::map<void*, Library> loaded;
    const std::lock_guard lock(mutex);
    void* const handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle == nullptr) throw ToolError("cannot load LLVM: " + std::string(dlerror()));
    return loaded.try_emplace(handle, path, handle).first->second;
  }

  Library(std::string path, void* handle) : path(std::move(path)), handle_(handle) {
#define DESPINA_BIND(name, ...) name = reinterpret_cast<decltype(name)>(symbol("LLVM" #name));
    DESPINA_LLVM_FUNCTIONS(DESPINA_BIND)
#undef DESPINA_BIND
    InstallFatalErrorHandler(on_fatal_error);
  }

  std::string take(char*& message) const {
    std::string text = message == nullptr ? "" : message;
    DisposeMessage(std::exchange(message, nullptr));
    return text;
  }

  Handle new_machine(const LlvmJob& job) {
    const std::lock_guard lock(registry_);
    // Registering a target again is harmless to LLVM, but not to threads that are using it.
    if (registered_.emplace(job.backend).second) {
      for (const std::string& name : initialisers(job.backend)) {
        reinterpret_cast<void (*)()>(symbol(name))();
      }
    }
    Handle backend = nullptr;
    char* message = nullptr;
    if (GetTargetFromTriple(job.triple.c_str(), &backend, &message) != 0) {
      throw ToolError(path + ": " + take(message));
    }
    return CreateTargetMachine(backend, job.triple.c_str(), job.processor.c_str(), "",
                               kDefaultEffort, kPositionIndependent, kDefaultCodeModel);
  }

  const std::string path;
#define DESPINA_DECLARE(name, result, ...) result (*name)(__VA_ARGS__) = nullptr;
  DESPINA_LLVM_FUNCTIONS(DESPINA_DECLARE)
#undef DESPINA_DECLARE

 private:
  void* symbol(const std::string& name) const {
    void* address = dlsym(handle_, name.c_str());
    if (address == nullptr) throw ToolError(path + " was built without " + name);
    return address;
  }

  void* handle_;
  std::mutex registry_;
  std::set<std::string> registered_;
};

/// One job. Each step says whether it went well, and leaves its complaints in `errors_`.
class Compilation {
 public:
  Compilation(Library& llvm, const LlvmJob& job)
      : llvm_(llvm), job_(job), machine_(llvm.new_machine(job)), context_(llvm.ContextCreate()) {
    llvm_.ContextSetDiagnosticHandler(context_, on_diagnostic, this);
  }

  std::string run() {
    compiling = true;
    const std::unique_ptr<bool, void (*)(bool*)> reset(&compiling,
                                                       [](bool* flag) { *flag = false; });
    std::string code = parse() && link() && optimise() ? generate() : "";
    // A fatal error skips this, since LLVM's objects may be half made.
    llvm_.ContextDispose(context_);
    llvm_.DisposeTargetMachine(machine_);
    if (!errors_.empty()) throw ToolError(llvm_.path + " could not compile the kernel: " + errors_);
    return code;
  }

 private:
  static void on_diagnostic(Handle diagnostic, void* compilation) {
    auto& self = *static_cast<Compilation*>(compilation);
    if (self.llvm_.GetDiagInfoSeverity(diagnostic) != kSeverityError) return;
    char* message = self.llvm_.GetDiagInfoDescription(diagnostic);
    self.errors_ += self.llvm_.take(message);
  }

  bool succeeded(Flag failed) {
    const std::string message = llvm_.take(message_);
    if (failed != 0) errors_ += message;
    return failed == 0;
  }

  bool parse() {
    // Parsing disposes of the source.
    Handle source =
        llvm_.CreateMemoryBufferWithMemoryRangeCopy(job_.text.data(), job_.text.size(), "kernel");
    if (!succeeded(llvm_.ParseIRInContext(context_, source, &module_, &message_))) return false;
    Handle layout = llvm_.CreateTargetDataLayout(machine_);
    llvm_.SetModuleDataLayout(module_, layout);
    llvm_.DisposeTargetData(layout);
    return succeeded(llvm_.VerifyModule(module_, kReturnStatus, &message_));
  }

  bool link() {
    for (const std::string& file : job_.libraries) {
      Handle bytes = nullptr;  // The library owns them, and linking disposes of the library.
      Handle library = nullptr;
      if (succeeded(llvm_.CreateMemoryBufferWithContentsOfFile(file.c_str(), &bytes, &message_)) &&
          llvm_.GetBitcodeModuleInContext2(context_, bytes, &library) == 0 &&
          llvm_.LinkModules2(module_, library) == 0) {
        continue;
      }
      errors_ = "it cannot read " + file + ", which a later LLVM may have made: " + errors_;
      return false;
    }
    return true;
  }

  bool optimise() {
    if (job_.passes.empty()) return true;
    Handle options = llvm_.CreatePassBuilderOptions();
    Handle error = llvm_.RunPasses(module_, job_.passes.c_str(), machine_, options);
    llvm_.DisposePassBuilderOptions(options);
    if (error == nullptr) return true;
    char* const message = llvm_.GetErrorMessage(error);
    errors_ += message;
    llvm_.DisposeErrorMessage(message);
    return false;
  }

  std::string generate() {
    Handle buffer = nullptr;
    succeeded(llvm_.TargetMachineEmitToMemoryBuffer(
        machine_, module_, static_cast<int>(job_.output), &message_, &buffer));
    if (buffer == nullptr) return {};
    std::string code(llvm_.GetBufferStart(buffer), llvm_.GetBufferSize(buffer));
    llvm_.DisposeMemoryBuffer(buffer);
    return code;
  }

  const Library& llvm_;
  const LlvmJob& job_;
  Handle machine_;
  Handle context_;
  Handle module_ = nullptr;  ///< The context owns it.
  char* message_ = nullptr;
  std::string errors_;
};

}  // namespace

std::vector<std::string> llvm_symbols(std::string_view backend) {
  std::vector<std::string> symbols = initialisers(backend);
#define DESPINA_NEED(name, ...) symbols.emplace_back("LLVM" #name);
  DESPINA_LLVM_FUNCTIONS(DESPINA_NEED)
#undef DESPINA_NEED
  return symbols;
}

std::string compile_with_llvm(const std::string& library, const LlvmJob& job) {
  return Compilation(Library::at(library), job).run();
}

}  // namespace despina::backend
