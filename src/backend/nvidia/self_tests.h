#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/nvidia/code.h"
#include "backend/self_tests.h"

namespace despina::backend::nvidia {

/// Those that DESPINA_DISABLE names, and those that this process has seen fail on such a GPU.
Paths withheld_paths(int capability);

/// None in a forked process, which cannot ask.
std::optional<int> device_to_test(int capability);

/// Those of `paths` that fail on this machine's GPU of that capability; none if it has no such GPU.
/// The first to hear of each failure tells the user.
Paths failing_paths(int capability, Paths paths);

/// Throws ToolError if code that was compiled elsewhere takes a path that fails on the device.
void require_working_paths(const Code& code, int device);

/// Tests anew all paths of that capability that the device can run, tried before or not. Those of
/// the device's own become the verdicts that later kernels go by.
std::vector<Verdict> run_self_tests(int device, int capability);

}  // namespace despina::backend::nvidia
