#pragma once

#include <optional>
#include <unordered_map>

#include "gpu/queries.h"
#include "target/tuning.h"

// An access has a masked tail if its rows are aligned, but its mask may end within a vector.

namespace despina::gpu {

/// For such a load or store, the shape that its pointers alone allow.
std::optional<AccessShape> shape_with_tail(const ir::Function& function,
                                           const Definitions& definitions,
                                           const analysis::AccessAnalysis& facts,
                                           const ir::Op& access);

/// The loads and stores that move whole vectors, and the few at the edge element by element.
using TailedAccesses = std::unordered_map<const ir::Op*, AccessShape>;

/// Beside products and copies, those are the stores. Elsewhere there are none unless all large
/// accesses can then be wide: a narrow one does best with neighbours in neighbouring threads.
TailedAccesses find_masked_tails(const ir::Function& function, const Definitions& definitions,
                                 const analysis::AccessAnalysis& facts, const Tuning& tuning);

}  // namespace despina::gpu
