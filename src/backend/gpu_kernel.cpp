#include "backend/gpu_kernel.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "despina/error.h"

namespace despina::backend {

GpuKernel::GpuKernel(std::string entry, std::string target, int threads)
    : entry_(std::move(entry)), target_(std::move(target)), threads_(threads) {}

GpuKernel::~GpuKernel() {
  for (const Loaded* loaded = loaded_; loaded != nullptr;) {
    delete std::exchange(loaded, loaded->next);
  }
}

void GpuKernel::load(int device) const {
  const Gpu gpu{own_driver(), device};
  const ContextScope scope(gpu);
  loaded_in(scope.context(), gpu);
}

const GpuKernel::Loaded& GpuKernel::load_into(Context context, Gpu gpu) const {
  const ContextScope scope(gpu.driver, context);
  return loaded_in(context, gpu);
}

void GpuKernel::require_suitable(Gpu gpu) const {
  const std::string present = gpu.driver.target(gpu.ordinal);
  if (suits(present)) return;
  throw ToolError(entry_ + " was compiled for " + target_ + ", but the target of GPU " +
                  std::to_string(gpu.ordinal) + " is " + present);
}

const GpuKernel::Loaded& GpuKernel::add_context(Context context, Gpu gpu) const {
  require_suitable(gpu);
  auto* fresh = new Loaded(load_function(context, gpu));
  fresh->next = loaded_;
  while (!loaded_.compare_exchange_weak(fresh->next, fresh)) {
  }
  return *fresh;
}

GpuKernel::Loaded GpuKernel::load_function(Context context, Gpu gpu) const {
  const GpuDriver& driver = gpu.driver;
  Loaded loaded{.context = context, .module = load_module(gpu.ordinal)};
  loaded.owner = std::make_unique<OwnedModule>(driver, context, loaded.module);
  unload_retired_modules(driver, context);
  driver.check(driver.calls().find_function(&loaded.function, loaded.module, entry_.c_str()),
               "find the kernel " + entry_);
  const auto attribute = [&](FunctionAttribute which) {
    int value = 0;
    driver.check(driver.calls().function_attribute(&value, which, loaded.function),
                 "inspect a kernel");
    return value;
  };
  loaded.registers = attribute(FunctionAttribute::Registers);
  loaded.spilled_words = attribute(FunctionAttribute::LocalBytes) / 4;
  loaded.max_threads = attribute(FunctionAttribute::MaxThreads);
  if (threads_ > loaded.max_threads) {
    throw OutOfResources("threads", threads_, loaded.max_threads,
                         "Each needs " + std::to_string(loaded.registers) +
                             " registers. Use fewer num_warps, or a lower maxnreg.");
  }
  prepare(loaded, gpu.ordinal);
  return loaded;
}

std::vector<void*>& GpuKernel::addresses_of(std::span<const uint64_t> arguments) {
  // A driver reads as many bytes as each parameter has: the low ones of its word.
  thread_local std::vector<void*> of_this_thread(1);  // So that `data` is never null.
  std::vector<void*>& addresses = of_this_thread;
  addresses.clear();
  for (const uint64_t& word : arguments) addresses.push_back(const_cast<uint64_t*>(&word));
  return addresses;
}

void GpuKernel::explain_failure(Result result, const Grid& grid) const {
  constexpr int kMaxGridHeight = 65535;
  const int tallest = std::max(grid[1], grid[2]);
  if (tallest > kMaxGridHeight) {
    throw std::invalid_argument("a GPU's grid has at most 65535 programs along axes 1 and 2, but " +
                                entry_ + " was given " + std::to_string(tallest) +
                                "; put the long axis first");
  }
  own_driver().fail(result, "launch " + entry_);
}

}  // namespace despina::backend
