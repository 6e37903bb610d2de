#pragma once

#include "cpu/lower/lowering.h"

namespace despina::cpu {

/// Lowers a region whose arguments are bound already, and returns the scalars that it yields.
Operands lower_region(Lowering& k, const ir::Region& region);

}  // namespace despina::cpu
