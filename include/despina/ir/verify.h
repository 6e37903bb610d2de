#pragma once

#include <string_view>

#include "despina/ir/function.h"

namespace despina::ir {

/// Throws InternalError, quoting the operation, unless the function obeys ops.def:
///
/// - each value is defined once, and used only where its definition is in scope;
/// - each region ends in its only Yield, with the types that its operation expects;
/// - counts, types, shapes and attributes are those of the operation's row and comment;
/// - operations and types belong to the function's level, and Thread IR has no tiles;
/// - in Scheduled IR, layouts agree, every wait has its arrival, and no buffer is read before it is
///   full or refilled before it is free.
///
/// The error names the pass, if one is given.
void verify(const Function& function, std::string_view after_pass = {});

}  // namespace despina::ir
