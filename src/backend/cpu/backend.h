#pragma once

#include <memory>

#include "backend/backend.h"

namespace despina::backend::cpu {

/// Writes LLVM IR for this processor, and runs it on a pool of threads.
std::unique_ptr<Backend> make_backend();

}  // namespace despina::backend::cpu
