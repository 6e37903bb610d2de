#pragma once

#include <atomic>
#include <chrono>

namespace despina::backend::cpu {

/// Work that its own thread can finish alone, and that threads of the pool may join.
class Job {
 public:
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  /// Runs on a thread of the pool, and does not throw. `number` is positive, and a thread keeps
  /// it from job to job.
  virtual void help(int number) = 0;

 protected:
  Job() = default;
  ~Job() = default;

  /// Asks for helpers, once, and returns at once. They may come late, or never.
  void invite(int helpers);
  /// Withdraws the invitations. Returns whether every helper has left, waiting that long for it.
  bool dismiss(std::chrono::milliseconds patience);

 private:
  friend class Pool;

  static void help_as_borrowed(void* self);

  bool borrows_ = false;
  std::atomic<int> borrowed_seats_ = 0;
  int open_seats_ = 0;
  std::atomic<int> helpers_ = 0;
};

/// Makes the pool, with no threads yet. A launch would, but a fork may come in the middle of that.
void prepare_pool();

/// A hint to the processor inside a loop that waits.
inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace despina::backend::cpu
