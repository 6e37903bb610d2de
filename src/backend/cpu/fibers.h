#pragma once

#include <ucontext.h>

#include <cstddef>
#include <functional>
#include <list>

namespace despina::backend::cpu {

/// Stacks that take turns on one thread, so that programs can wait for each other however few
/// threads there are. All must have ended before it is destroyed.
class Fibers {
 public:
  /// It is given its scratch memory, and does not throw.
  using Body = std::function<void(void* scratch)>;

  /// Returns false if there is no memory for it.
  bool add(size_t stack_bytes, size_t scratch_bytes, Body body);
  /// Runs each until it pauses or ends. Only the thread's own stack calls this.
  void take_turns();
  /// Only a fiber calls this.
  void pause();

  size_t size() const { return fibers_.size(); }

 private:
  struct Fiber {
    Body body;
    void* memory = nullptr;
    size_t bytes = 0;
    void* scratch = nullptr;
    bool has_ended = false;
    ucontext_t context{};
    ucontext_t home{};
  };

  static void start();

  static thread_local Fiber* entered_;
  std::list<Fiber> fibers_;
  Fiber* running_ = nullptr;
};

}  // namespace despina::backend::cpu
