#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "backend/gpu.h"
#include "backend/gpu_module.h"

namespace despina::backend {

struct LaunchFlags {
  bool cooperative = false;  ///< All programs are resident together.
  bool dependent = false;    ///< It may start before the stream's previous kernel has ended.
};

/// What the kernels of both vendors share: each loads itself into every context that launches it.
class GpuKernel : public Kernel {
 public:
  ~GpuKernel() override;

  struct Loaded {
    Context context = nullptr;
    Module module = nullptr;
    Function function = nullptr;
    int registers = 0;
    int spilled_words = 0;
    int max_threads = 0;
    // For the hidden arguments of ir/hidden_arguments.h, if the kernel takes them.
    int resident_programs = 0;
    Address anchor = 0;
    std::unique_ptr<OwnedModule> owner;
    const Loaded* next = nullptr;
  };

  void load(int device) const final;
  /// As `load`, from a thread on which the context need not be current. Throws ToolError if the
  /// code is for another kind of GPU.
  const Loaded& load_into(Context context, Gpu gpu) const;

  bool runs_on_gpu() const final { return true; }

 protected:
  GpuKernel(std::string entry, std::string target, int threads);

  const std::string& entry() const { return entry_; }
  const std::string& built_for() const { return target_; }
  int threads() const { return threads_; }

  /// The context is the GPU's, and current.
  const Loaded& loaded_in(Context context, Gpu gpu) const {
    for (const Loaded* loaded = loaded_; loaded != nullptr; loaded = loaded->next) {
      if (loaded->context == context) return *loaded;
    }
    return add_context(context, gpu);
  }

  /// The address of each argument. They last until this thread's next call.
  static std::vector<void*>& addresses_of(std::span<const uint64_t> arguments);
  [[noreturn]] void explain_failure(Result result, const Grid& grid) const;

 private:
  virtual const GpuDriver& own_driver() const = 0;
  /// Whether the code may run on a GPU with that target.
  virtual bool suits(const std::string& target) const = 0;
  // These two run with one of the device's contexts current.
  virtual Module load_module(int device) const = 0;
  /// Readies a function that fits the device for its launches.
  virtual void prepare(Loaded& /*loaded*/, int /*device*/) const {}

  void require_suitable(Gpu gpu) const;
  const Loaded& add_context(Context context, Gpu gpu) const;
  Loaded load_function(Context context, Gpu gpu) const;

  std::string entry_;
  std::string target_;
  int threads_;
  /// A list that only grows, so that launches read it without a lock.
  mutable std::atomic<const Loaded*> loaded_ = nullptr;
};

}  // namespace despina::backend
