#include "backend/cpu/fibers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

namespace despina::backend::cpu {

thread_local Fibers::Fiber* Fibers::entered_ = nullptr;

bool Fibers::add(size_t stack_bytes, size_t scratch_bytes, Body body) {
  // From the lowest address: a page that stops an overflow, the stack and the scratch memory.
  const auto page = static_cast<size_t>(::getpagesize());
  const size_t stack_end = page + (stack_bytes + page - 1) / page * page;
  Fiber& fiber = fibers_.emplace_back();
  fiber.body = std::move(body);
  fiber.bytes = stack_end + scratch_bytes;
  fiber.memory = ::mmap(nullptr, fiber.bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (fiber.memory == MAP_FAILED) {
    fibers_.pop_back();
    return false;
  }
  ::mprotect(fiber.memory, page, PROT_NONE);
  fiber.scratch = static_cast<char*>(fiber.memory) + stack_end;
  ::getcontext(&fiber.context);
  fiber.context.uc_stack.ss_sp = fiber.memory;
  fiber.context.uc_stack.ss_size = stack_end;
  fiber.context.uc_link = &fiber.home;
  ::makecontext(&fiber.context, start, 0);
  return true;
}

void Fibers::start() {
  Fiber& fiber = *entered_;
  fiber.body(fiber.scratch);
  fiber.has_ended = true;
}

void Fibers::take_turns() {
  for (Fiber& fiber : fibers_) {
    entered_ = running_ = &fiber;
    ::swapcontext(&fiber.home, &fiber.context);
    if (fiber.has_ended) ::munmap(fiber.memory, fiber.bytes);
  }
  fibers_.remove_if([](const Fiber& fiber) { return fiber.has_ended; });
}

void Fibers::pause() {
  ::swapcontext(&running_->context, &running_->home);
}

}  // namespace despina::backend::cpu
