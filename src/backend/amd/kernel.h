#pragma once

#include <string>

#include "backend/amd/code.h"
#include "backend/amd/driver.h"
#include "backend/gpu_kernel.h"

namespace despina::backend::amd {

class HipKernel final : public GpuKernel {
 public:
  /// `flags.dependent` only gives leave to start early, which HIP does not take.
  HipKernel(const Code& code, LaunchFlags flags, std::string object);

  void launch(const Launch& launch) const override;

 private:
  const GpuDriver& own_driver() const override { return driver(); }
  /// A code object suits one processor.
  bool suits(const std::string& target) const override { return target == built_for(); }
  Module load_module(int device) const override;

  std::string object_;
  Paths paths_;
  bool is_cooperative_;
};

}  // namespace despina::backend::amd
