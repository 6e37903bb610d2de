#pragma once

#include <functional>

#include "gpu/distribute/value_table.h"

// The instructions of pipes, mbarriers, TMA and the roles of warps.

namespace despina::gpu {

/// Returns false, and emits nothing, for any other operation. `lower_region` is for their regions.
bool lower_asynchronous(ThreadBuilder& out, ValueTable& values, const ir::Op& op,
                        const std::function<void(const ir::Region&)>& lower_region);

}  // namespace despina::gpu
