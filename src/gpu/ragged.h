#pragma once

#include <optional>
#include <unordered_map>

#include "gpu/passes.h"

// An access is ragged if its rows are aligned, but its mask may end within a vector.

namespace despina::gpu {

/// For a ragged load or store, the shape that its pointers alone allow.
std::optional<AccessShape> ragged_shape(const ir::Function& function,
                                        const std::vector<const ir::Op*>& definitions,
                                        const analysis::AccessAnalysis& facts,
                                        const ir::Op& access);

/// The ragged accesses that move whole vectors. Loads and stores move the few at the edge element
/// by element, and copies cut them short.
using RaggedAccesses = std::unordered_map<const ir::Op*, AccessShape>;

/// Beside dots, those are the copies and the stores. Elsewhere there are none unless all large
/// accesses can then be wide: a narrow one does best with neighbours in neighbouring threads.
RaggedAccesses find_ragged_accesses(const ir::Function& function, const Staging& staging,
                                    const analysis::AccessAnalysis& facts, Block block);

}  // namespace despina::gpu
