#pragma once

#include <string>
#include <vector>

#include "backend/gpu_kernel.h"
#include "backend/nvidia/code.h"
#include "backend/nvidia/driver.h"

namespace despina::backend::nvidia {

class CudaKernel final : public GpuKernel {
 public:
  /// With no `image`, the code's PTX is assembled.
  explicit CudaKernel(Code code, LaunchFlags flags = {}, std::string image = {});

  void launch(const Launch& given) const override;
  void rehearse(const Launch& given) const override;

 private:
  const GpuDriver& own_driver() const override { return driver(); }
  bool suits(const std::string& target) const override;
  Module load_module(int device) const override;
  void prepare(Loaded& loaded, int device) const override;

  /// Adds the hidden arguments, and returns the address of each. They last until this thread's
  /// next.
  std::vector<void*>& complete(Launch& launch, const Loaded& loaded) const;
  Result launch_with_flags(Function function, const Launch& launch, void** parameters) const;

  Code code_;
  LaunchFlags flags_;
  std::string image_;
};

}  // namespace despina::backend::nvidia
