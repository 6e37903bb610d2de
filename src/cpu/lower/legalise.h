#pragma once

#include "despina/ir/function.h"

namespace despina::cpu {

/// Widens the operands of each dot to a type that a CPU multiplies, and spells out the library's
/// common functions in operations that vectorise. Returns whether anything changed.
bool legalise(ir::Function& function);

}  // namespace despina::cpu
