#pragma once

#include "gpu/context.h"

namespace despina::gpu {

/// Turns Scheduled IR that has its layouts, scratch and offsets into Thread IR, by giving each
/// thread its share of every operation. It leaves barriers to be placed.
void distribute(ir::Function& function, const Context& context);

}  // namespace despina::gpu
