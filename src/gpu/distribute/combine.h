#pragma once

#include <functional>

#include "gpu/distribute/convert.h"

// Reductions and scans: within a thread, then across lanes, then across warps.

namespace despina::gpu {

struct Combiner {
  /// Emits the user's function of a left and a right element of each tile.
  std::function<ir::Values(const ir::Values& left, const ir::Values& right)> apply;
  /// Whether swapping the sides changes no bit of the result.
  bool is_symmetric = false;
  bool fuses_products = false;  ///< It adds, and a thread should do so in chains.
};

/// Combines the elements that differ only in `axis_bits`. All copies of a result are equal.
Bundle reduce(ThreadBuilder& out, const Combiner& combiner, const Bundle& tiles,
              const Layout& layout, uint32_t axis_bits);

Bundle scan(ThreadBuilder& out, const Combiner& combiner, const Bundle& tiles, const Layout& layout,
            uint32_t axis_bits, bool reversed);

}  // namespace despina::gpu
