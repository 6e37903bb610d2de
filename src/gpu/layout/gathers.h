#pragma once

#include "gpu/queries.h"

namespace despina::gpu {

/// The flat bits that each thread should keep for itself in a copy whose rows are gathered, so that
/// it needs few of their indices. None if no row is. The thread makes `copies` of them.
uint32_t bits_within_gather(const ir::Function& function, const Definitions& definitions,
                            const std::vector<int>& loop_depths, const ir::Op& copy,
                            const AccessShape& shape, int64_t copies);

}  // namespace despina::gpu
