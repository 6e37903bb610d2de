#pragma once

#include <memory>

#include "backend/backend.h"

namespace despina::backend::nvidia {

/// Writes PTX, which NVIDIA's driver assembles and runs.
std::unique_ptr<Backend> make_backend();

/// Whether this machine has NVIDIA's driver. It loads nothing.
bool is_found();

}  // namespace despina::backend::nvidia
