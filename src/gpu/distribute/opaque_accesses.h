#pragma once

#include <unordered_set>

#include "analysis/memory_order.h"

namespace despina::gpu {

/// Assembly may reach memory, and may give each thread a scalar of its own to branch on. No barrier
/// can stand where threads have parted ways, so the whole loop or branch counts as one access.
struct OpaqueAccesses {
  /// The operations to put barriers around.
  std::unordered_set<const ir::Op*> fenced_in;
  /// Those of them that threads enter by their number. No access within gets a barrier.
  std::unordered_set<const ir::Op*> divergent;
};

OpaqueAccesses opaque_accesses(const ir::Function& function, const analysis::MemoryOrder& order);

}  // namespace despina::gpu
