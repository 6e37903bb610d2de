#pragma once

#include <unordered_map>
#include <vector>

#include "gpu/plan/masked_tails.h"

namespace despina::gpu {

/// Which tiles threads hold, and in what layout each operation works.
struct Assignment {
  /// Tiles that are never held, but computed or read afresh in each layout that wants them.
  std::vector<bool> on_demand;
  /// The layout of every other value.
  std::vector<Layout> of_value;
  /// For operations that take tiles but need not give one in the same layout: accesses to memory,
  /// reductions and diagnostics.
  std::unordered_map<const ir::Op*, Layout> of_op;
  TailedAccesses ragged;
};

/// Dots and accesses to memory choose layouts, the largest first, and the rest follow.
Assignment assign_layouts(const ir::Function& function, const Staging& staging,
                          const analysis::AccessAnalysis& facts, Block block);

/// The layout in which a view needs its operands.
Layout operand_layout(const ir::Function& function, const ir::Op& view, const Layout& layout);

/// Also for StageAsync.
AccessShape access_shape(const ir::Function& function, const Staging& staging,
                         const analysis::AccessAnalysis& facts, const ir::Op& access);

}  // namespace despina::gpu
