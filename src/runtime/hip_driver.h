#pragma once

#include <string>

#include "runtime/cuda_driver.h"

namespace despina::runtime::cuda {

/// Fills `driver` from AMD's HIP runtime, whose module interface follows NVIDIA's driver closely.
/// It links no PTX and makes no tensor maps. Returns the first symbol that is missing, if any.
std::string adapt_hip(void* library, Driver& driver);

}  // namespace despina::runtime::cuda
