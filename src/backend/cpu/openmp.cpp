#include "backend/cpu/openmp.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <charconv>
#include <string>

#include "support/files.h"
#include "toolchain/text.h"

namespace despina::backend::cpu::openmp {
namespace {

/// GNU's interface, which LLVM's and Intel's runtimes offer too.
struct Runtime {
  void (*parallel_start)(void (*)(void*), void*, unsigned);
  void (*parallel_end)();
  int (*max_threads)();
  int (*thread_number)();
  int (*in_parallel)();
  int (*pause_all)(int);
};

constexpr int kSoftPause = 1;

std::atomic<const Runtime*> runtime = nullptr;
std::atomic<bool> forked = false;

template <typename Function>
bool bind(Function& function, void* library, const char* name) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  return function != nullptr;
}

/// Whether this process was forked and has not run a new program since, or may have been.
bool was_forked() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  constexpr size_t kFieldsBeforeFlags = 6;
  const std::string line = support::read_system_file("/proc/self/stat");
  const auto fields = toolchain::split(std::string_view(line).substr(line.rfind(')') + 1), " ");
  unsigned flags = kForkedWithoutExec;
  if (fields.size() > kFieldsBeforeFlags) {
    const std::string_view field = fields[kFieldsBeforeFlags];
    std::from_chars(field.data(), field.data() + field.size(), flags);
  }
  return (flags & kForkedWithoutExec) != 0;
}

const Runtime* open_runtime(void* pytorch) {
  static Runtime found{};
  const bool whole = bind(found.parallel_start, pytorch, "GOMP_parallel_start") &&
                     bind(found.parallel_end, pytorch, "GOMP_parallel_end") &&
                     bind(found.max_threads, pytorch, "omp_get_max_threads") &&
                     bind(found.thread_number, pytorch, "omp_get_thread_num") &&
                     bind(found.in_parallel, pytorch, "omp_in_parallel") &&
                     bind(found.pause_all, pytorch, "omp_pause_resource_all");
  // A forked child would wait for ever on the team that it inherits. So no child borrows, and a
  // team is dismissed before a fork, lest one that we started should hang the child's operators.
  if (!whole || was_forked()) return nullptr;
  pthread_atfork([] { found.pause_all(kSoftPause); }, nullptr, [] { forked = true; });
  return &found;
}

}  // namespace

void look_for_pytorch() {
  if (runtime != nullptr) return;
  if (void* pytorch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD)) {
    static const Runtime* const found = open_runtime(pytorch);
    runtime = found;
  }
}

int start(void (*task)(void*), void* argument) {
  const Runtime* team = runtime;
  if (team == nullptr || forked || team->in_parallel() != 0) return 0;
  // A team of any other size would end or start threads.
  const int size = team->max_threads();
  if (size > 1) team->parallel_start(task, argument, size);
  return size - 1;
}

int thread_number() {
  return runtime.load()->thread_number();
}

void finish() {
  runtime.load()->parallel_end();
}

}  // namespace despina::backend::cpu::openmp
