#pragma once

#include "despina/ir/function.h"

namespace despina::opt {

/// Runs the passes over Tile IR that every compiled target wants.
void optimise(ir::Function& function);

}  // namespace despina::opt
