#pragma once

#include "despina/ir/function.h"

namespace despina::emit {

/// Rewrites Thread IR into the part of it that any GPU has. Afterwards:
///
/// - floats of 8 and 16 bits are only moved, selected and bitcast;
/// - an i1 meets no arithmetic but And, Or and Xor;
/// - atomics act on single integers of 32 or 64 bits;
/// - nothing packs, unpacks or works on pairs, and there is no Elect.
void expand_to_portable(ir::Function& threads, int lanes);

}  // namespace despina::emit
