#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "backend/backend.h"
#include "backend/gpu.h"

// The one place that lists the back ends, and chooses among them.

namespace despina::compile {

struct Device {
  std::shared_ptr<const backend::Backend> backend;
  int ordinal = backend::kHost;

  /// Why kernels cannot run on it, or empty if they can.
  std::string unavailable_reason() const;
  /// Compiles and loads. Throws CompileError, OutOfResources or ToolError.
  std::unique_ptr<backend::Kernel> kernel_of(const backend::Program& program) const;
};

/// Takes "cpu", "interpreter", "opencl", "cuda" or "cuda:N" for a GPU of either vendor, and
/// simulated GPUs such as "sm_90" and "gfx90a". Throws Error for any other name.
Device device_named(std::string_view name);

/// A process drives the GPUs of one vendor: AMD's if it has loaded HIP already or NVIDIA's driver
/// is absent. The first call decides. It loads the library but does not start it.
const backend::GpuDriver& gpu_driver();

inline backend::Gpu gpu_at(int ordinal) {
  return {gpu_driver(), ordinal};
}

}  // namespace despina::compile
