#pragma once

#include <span>
#include <string_view>

#include "despina/ir/ops.h"

namespace despina::ir {

/// The names of the values that an operation's attribute may have, in order; none for a number.
std::span<const std::string_view> attribute_names(Opcode code, size_t position);

/// The names of the kinds of step in a LaunchValue, in order.
std::span<const std::string_view> launch_step_names();

}  // namespace despina::ir
