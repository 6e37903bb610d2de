#pragma once

#include <string>

#include "despina/ir/function.h"
#include "despina/launch.h"

namespace despina::check {

/// Interprets a launch and holds every value against what the analyses of accesses, ranges and
/// strides claim of it. Returns the first claim that is false, in words, or nothing.
std::string false_fact(const ir::Function& function, const HostLaunch& launch);

}  // namespace despina::check
