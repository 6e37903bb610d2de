#pragma once

#include <string>

namespace despina::support {

/// The variable's value, or an empty string if it is not set.
std::string environment(const char* name);

/// Whether the variable is 1, on, true, y or yes, in any case.
bool environment_flag(const char* name);

}  // namespace despina::support
