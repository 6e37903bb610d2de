#pragma once

#include "gpu/distribute/threads.h"

namespace despina::gpu {

/// The elements at `place` along the axis that has these flat bits, in `layout` without those. The
/// place is the same in all threads.
ir::Values elements_at(ThreadBuilder& out, const ir::Values& tile, const Layout& layout,
                       uint32_t axis_bits, ir::Value place);

}  // namespace despina::gpu
