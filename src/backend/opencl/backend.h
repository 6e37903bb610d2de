#pragma once

#include <memory>

#include "backend/backend.h"

namespace despina::backend::opencl {

/// Writes SPIR-V for one OpenCL device. Its kernels take host memory, and copy it.
std::unique_ptr<Backend> make_backend();

}  // namespace despina::backend::opencl
