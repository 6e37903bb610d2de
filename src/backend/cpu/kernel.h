#pragma once

#include <memory>
#include <string_view>

#include "backend/backend.h"

namespace despina::backend::cpu {

/// An object, loaded for running. It needs no LLVM.
class CpuKernel final : public Kernel {
 public:
  explicit CpuKernel(std::string_view object);
  ~CpuKernel() override;

  /// Runs every program and returns when all have ended; the caller's thread takes part. It calls
  /// `launch.poll` about every 50 ms. Throws KernelFault if an assertion fails.
  void launch(const Launch& launch) const override;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace despina::backend::cpu
