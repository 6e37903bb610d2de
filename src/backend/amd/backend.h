#pragma once

#include <memory>

#include "backend/backend.h"

namespace despina::backend::amd {

/// Writes LLVM IR, which ROCm's comgr or a libLLVM compiles and HIP runs.
std::unique_ptr<Backend> make_backend();

/// Whether this machine has HIP, or the user has named one. It loads nothing.
bool is_found();

/// Whether this process has loaded HIP already, as PyTorch for ROCm does.
bool is_in_use();

}  // namespace despina::backend::amd
