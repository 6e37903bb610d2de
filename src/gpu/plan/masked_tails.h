#pragma once

#include <optional>
#include <unordered_map>

#include "gpu/passes.h"

// An access is ragged if its rows are aligned, but its mask may end within a vector.

namespace despina::gpu {

/// For a ragged load or store, the shape that its pointers alone allow.
std::optional<AccessShape> shape_with_tail(const ir::Function& function,
                                           const std::vector<const ir::Op*>& definitions,
                                           const analysis::AccessAnalysis& facts,
                                           const ir::Op& access);

/// The ragged accesses that move whole vectors. Loads and stores move the few at the edge element
/// by element, and copies cut them short.
using TailedAccesses = std::unordered_map<const ir::Op*, AccessShape>;

/// Beside dots, those are the copies and the stores. Elsewhere there are none unless all large
/// accesses can then be wide: a narrow one does best with neighbours in neighbouring threads.
TailedAccesses find_masked_tails(const ir::Function& function, const Staging& staging,
                                 const analysis::AccessAnalysis& facts, Block block);

}  // namespace despina::gpu
