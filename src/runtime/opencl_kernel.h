#pragma once

#include <memory>
#include <vector>

#include "runtime/kernel.h"

namespace despina::runtime {

/// Builds Thread IR for the OpenCL device. A launch copies the arguments' storage there, and back
/// for those that `writes` names. Throws OutOfResources if the kernel does not fit.
std::unique_ptr<Kernel> opencl_kernel(const ir::Function& threads, const Options& options,
                                      std::vector<bool> writes);

}  // namespace despina::runtime
