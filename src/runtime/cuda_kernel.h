#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "runtime/amd_code.h"
#include "runtime/cuda_driver.h"
#include "runtime/cuda_module.h"
#include "runtime/kernel.h"

namespace despina::runtime {

struct LaunchFlags {
  bool cooperative = false;  ///< All programs are resident together.
  bool dependent = false;    ///< It may start before the stream's previous kernel has ended.
};

/// A kernel for GPUs of either vendor. It loads itself into each context that launches it.
class CudaKernel final : public Kernel {
 public:
  /// With no `image`, the code's PTX is assembled.
  explicit CudaKernel(GpuCode code, LaunchFlags flags = {}, std::string image = {});
  explicit CudaKernel(const AmdCode& code, LaunchFlags flags = {});
  ~CudaKernel() override;

  struct Loaded {
    cuda::Context context = nullptr;
    cuda::Module module = nullptr;
    cuda::Function function = nullptr;
    int registers = 0;
    int spilled_words = 0;
    int max_threads = 0;
    int occupancy = 0;         ///< On the whole device, if the kernel is persistent.
    cuda::Address anchor = 0;  ///< If the kernel takes one.
    std::unique_ptr<cuda::OwnedModule> owner;
    const Loaded* next = nullptr;
  };

  /// Throws OutOfResources if the kernel does not fit the device.
  const Loaded& load(int device, cuda::Context context) const;

  void launch(const Launch& given) const override;
  void rehearse(const Launch& given) const override;
  bool runs_on_gpu() const override { return true; }

 private:
  const Loaded& loaded_in(cuda::Context context, int device) const;
  Loaded load_module(cuda::Context context, int device) const;
  /// Adds the hidden arguments, and returns the address of each. They last until this thread's
  /// next.
  std::vector<void*>& complete(Launch& launch, const Loaded& loaded) const;
  cuda::Result launch_with_flags(cuda::Function function, const Launch& launch,
                                 void** parameters) const;
  [[noreturn]] void explain_failure(cuda::Result result, const Launch& launch) const;

  GpuCode code_;
  LaunchFlags flags_;
  std::string image_;
  /// A list that only grows, so that launches read it without a lock.
  mutable std::atomic<const Loaded*> loaded_ = nullptr;
};

}  // namespace despina::runtime
