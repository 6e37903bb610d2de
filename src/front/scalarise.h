#pragma once

#include "front/program.h"

namespace despina::front {

/// A copy of `region` that computes each element of its small tiles as a scalar. A reduction's
/// function may join its operands so, for arithmetic on pairs. What has no such form stays as it
/// is.
ir::Region with_small_tiles_as_scalars(Program& program, const ir::Region& region);

}  // namespace despina::front
