#pragma once

#include <string_view>

#include "despina/ir/function.h"

namespace despina::ir {

/// Why an operation's types or attributes break its comment in ops.def; empty if they do not. Its
/// values must exist, its counts must match its row, and its regions must end in Yield.
std::string_view type_violation(const Function& function, const Op& op);

}  // namespace despina::ir
