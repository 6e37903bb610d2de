#pragma once

#include <optional>
#include <string_view>

#include "backend/amd/code.h"
#include "backend/self_tests.h"

namespace despina::backend::amd {

/// Despina has run on none of AMD's GPUs, so all of their paths need one.
SelfTests& hip_self_tests();

/// A GPU of this machine that has that processor.
std::optional<int> device_to_test(std::string_view processor);

/// Those of `paths` that fail on this machine's GPU with that processor; none if it has no such
/// GPU.
Paths failing_paths(std::string_view processor, Paths paths);

Code code_of_trial(const Trial& trial, Path path, const Target& target);

}  // namespace despina::backend::amd
