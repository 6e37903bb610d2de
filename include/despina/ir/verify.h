#pragma once

#include "despina/ir/function.h"

namespace despina::ir {

/// Throws InternalError, quoting the operation, unless the function obeys ops.def:
///
/// - each value is defined once, and used only where its definition is in scope;
/// - each region ends in its only Yield, with the types that its operation expects;
/// - counts, types, shapes and attributes are those of the operation's row and comment;
/// - with `threads` zero it is Tile IR, and otherwise Thread IR, which has no tiles.
void verify(const Function& function);

/// The same for a function halfway through the GPU lowering, where all levels mix.
void verify_staged(const Function& function);

}  // namespace despina::ir
