#pragma once

#include <unordered_map>

#include "analysis/memory_order.h"

namespace despina::gpu {

/// A program's accesses keep their order though different blocks make them. So before each of these
/// operations its blocks meet, for the sake of those places.
std::unordered_map<const ir::Op*, analysis::Places> meetings_of_blocks(
    const ir::Function& function, const analysis::MemoryOrder& order, bool is_authored);

}  // namespace despina::gpu
