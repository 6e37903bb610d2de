#pragma once

#include <memory>
#include <string>

#include "backend/backend.h"
#include "check/interpret.h"

// The two back ends that need neither a device nor a tool. Their engines are in src/check.

namespace despina::backend::simulator {

/// Runs the Thread IR of a GPU such as "sm_90" or "gfx90a" on host memory. Compiling throws
/// OutOfResources where that GPU would. `poisons` is as for check::simulate.
std::unique_ptr<Backend> make_backend(std::string gpu, bool poisons = false);

/// Runs Tile IR as it was written.
std::unique_ptr<Backend> make_interpreter(check::InterpretOptions options = {});

}  // namespace despina::backend::simulator
