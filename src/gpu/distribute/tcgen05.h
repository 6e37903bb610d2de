#pragma once

#include "gpu/distribute/value_table.h"

// The instructions of tensor memory, and of the products that sum there.

namespace despina::gpu {

/// Returns false, and emits nothing, for any other operation. Commits are with the mbarriers.
bool lower_tensor_memory(ThreadBuilder& out, ValueTable& values, const ir::Op& op);

}  // namespace despina::gpu
