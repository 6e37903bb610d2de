#pragma once

#include "despina/ir/function.h"

namespace despina::gpu {

/// In Thread IR, works on two 16-bit floats at a time where they end up in one word, and widens two
/// 8-bit floats at a time where they come from one. The scalar operations are left behind, dead.
void pair_halves(ir::Function& threads);

}  // namespace despina::gpu
