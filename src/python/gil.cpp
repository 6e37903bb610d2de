#include "python/gil.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <thread>
#include <utility>

// The C library exports it, but its headers no longer declare it.
extern "C" void _pthread_cleanup_push(_pthread_cleanup_buffer*, void (*)(void*), void*);

namespace despina::python {
namespace {

namespace nb = nanobind;

/// Waits poll, since a mutex or a condition would itself have to survive a fork.
constexpr std::chrono::microseconds kNap{200};
constexpr std::chrono::seconds kPatienceAtExit{2};

std::atomic<int> threads_unlocked = 0;
std::atomic<int> threads_compiling = 0;
/// It changes only under the GIL.
std::atomic<int> forks_waiting = 0;

/// One object with no constructor, since each launch looks it up.
struct ThisThread {
  PyThreadState* released_state;
  bool parks_at_exit;
};
thread_local ThisThread this_thread;

void release_gil() {
  ++threads_unlocked;
  this_thread.released_state = PyEval_SaveThread();
}

void retake_gil() {
  --threads_unlocked;
  PyEval_RestoreThread(std::exchange(this_thread.released_state, nullptr));
}

/// Python marks itself uninitialised as it begins to end other threads. The stable ABI has no
/// Py_IsFinalizing before 3.13.
bool is_finalising() {
  return Py_IsInitialized() == 0;
}

void park_if_finalising(void* /*unused*/) {
  while (is_finalising()) ::pause();
}

void await_zero(const std::atomic<int>& count) {
  const Unlocked unlocked;
  while (count != 0) std::this_thread::sleep_for(kNap);
}

void before_fork() {
  ++forks_waiting;
  if (threads_compiling != 0) await_zero(threads_compiling);
}

void after_fork_in_parent() {
  --forks_waiting;
}

void after_fork_in_child() {
  forks_waiting = threads_unlocked = threads_compiling = 0;
}

/// The destructors of statics, LLVM's among them, must not run under a thread that still works.
/// Python has flushed and closed all that it will by now.
void outlast_threads(int status, void* /*unused*/) {
  const auto end = std::chrono::steady_clock::now() + kPatienceAtExit;
  while (threads_unlocked != 0 && std::chrono::steady_clock::now() < end) {
    std::this_thread::sleep_for(kNap);
  }
  if (threads_unlocked == 0) return;
  static_cast<void>(std::fflush(nullptr));
  ::_exit(status);
}

}  // namespace

void park_thread_at_exit() {
  if (std::exchange(this_thread.parks_at_exit, true)) return;
  // pthread_exit runs a handler whose record is not on the stack before it unwinds any frame.
  thread_local const auto record = std::make_unique<_pthread_cleanup_buffer>();
  _pthread_cleanup_push(record.get(), park_if_finalising, nullptr);
}

Unlocked::Unlocked() {
  park_thread_at_exit();
  release_gil();
}

Unlocked::~Unlocked() {
  retake_gil();
}

Compiling::Compiling() {
  while (forks_waiting != 0) await_zero(forks_waiting);
  ++threads_compiling;
  unlocked_.emplace();
}

Compiling::~Compiling() {
  --threads_compiling;
}

Locked::Locked() {
  if (this_thread.released_state != nullptr) {
    retake_gil();
  } else {
    park_thread_at_exit();
    as_stranger_.emplace();
  }
}

Locked::~Locked() {
  if (!as_stranger_) release_gil();
}

void poll_signals() {
  const Locked locked;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void watch_forks_and_exit() {
  using namespace nb::literals;
  nb::module_::import_("os").attr("register_at_fork")(
      "before"_a = nb::cpp_function(before_fork),
      "after_in_parent"_a = nb::cpp_function(after_fork_in_parent),
      "after_in_child"_a = nb::cpp_function(after_fork_in_child));
  // The handler that is registered last runs first.
  Py_AtExit([] { ::on_exit(outlast_threads, nullptr); });
}

}  // namespace despina::python
