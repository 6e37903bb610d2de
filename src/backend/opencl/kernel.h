#pragma once

#include <memory>
#include <vector>

#include "backend/backend.h"
#include "despina/ir/function.h"
#include "despina/options.h"

namespace despina::backend::opencl {

/// Builds Thread IR for the OpenCL device. A launch copies the arguments' storage there, and back
/// for those that `writes` names. Throws OutOfResources if the kernel does not fit.
std::unique_ptr<Kernel> kernel_of(const ir::Function& threads, const Options& options,
                                  std::vector<bool> writes);

}  // namespace despina::backend::opencl
