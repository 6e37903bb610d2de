#pragma once

#include <string>

#include "backend/trial_kernels.h"

namespace despina::backend::nvidia {

/// Runs a trial on the device, and compares its result with the interpreter's. Returns what went
/// wrong, or nothing. It returns within seconds, whatever the GPU does. Throws ToolError if the
/// trial could not be started for a reason that says nothing of the path.
std::string run_trial(const Trial& trial, Path path, Target target, int device);

}  // namespace despina::backend::nvidia
