#pragma once

#include "gpu/context.h"

namespace despina::gpu {

/// Says what each index, slice and concatenation costs. It reads that off the Thread IR that stands
/// at their positions, so it holds whichever passes made it.
Remarks describe_indexing(const ir::Function& source, const ir::Function& optimised,
                          const ir::Function& threads);

}  // namespace despina::gpu
