#pragma once

#include <unordered_map>

#include "gpu/passes.h"

namespace despina::gpu {

/// Loads and stores of long aligned rows whose mask may end within a vector, with the shape that
/// their pointers alone allow. They move whole vectors, and the few at the edge element by element.
using RaggedAccesses = std::unordered_map<const ir::Op*, AccessShape>;

/// None unless all of the function's large accesses can then be wide: a narrow one does best when
/// neighbouring elements are in neighbouring threads.
RaggedAccesses find_ragged_accesses(const ir::Function& function, const opt::AccessAnalysis& facts,
                                    Block block);

}  // namespace despina::gpu
