#pragma once

#include <unordered_map>
#include <vector>

#include "gpu/queries.h"
#include "target/target.h"

namespace despina::gpu {

/// What `assign_layouts` is to write into a function.
struct Assignment {
  /// Tiles that are never held, but computed or read afresh in each layout that wants them.
  std::vector<bool> on_demand;
  /// The layout of every other value.
  std::vector<Layout> of_value;
  /// For operations that take tiles but need not give one in the same layout: accesses to memory,
  /// reductions and diagnostics.
  std::unordered_map<const ir::Op*, Layout> of_op;
  std::unordered_map<const ir::Op*, AccessShape> shapes;  ///< Of each access.
};

/// Products and accesses to memory choose layouts, the largest first, and the rest follow.
Assignment choose_layouts(const ir::Function& function, const Definitions& definitions,
                          const analysis::AccessAnalysis& facts, const Target& target);

}  // namespace despina::gpu
