#pragma once

#include <functional>
#include <vector>

#include "opt/legalise/pieces.h"

// Operations in which the elements along an axis meet, so that padding must be kept out.

namespace despina::opt::legalise {

/// A Reduce or a Scan of the old body.
struct Combination {
  const ir::Op& op;
  /// Adds its region's operations on these new scalars, and returns what it yields.
  std::function<ir::Values(const ir::Values&)> apply;
  /// The new value for one that the region takes from around it.
  std::function<ir::Value(ir::Value)> renamed;
};

std::vector<Pieces> combine(ir::Folder& out, const Combination& combination,
                            const std::vector<Pieces>& tiles);

struct Factor {
  Pieces tile;
  bool is_padded_with_zeros = false;
};

Pieces multiply(ir::Folder& out, const ir::Op& dot, const Factor& a, const Factor& b,
                const Pieces& c);

Pieces histogram(ir::Folder& out, const Pieces& values, const Pieces& mask, const Axes& bins);

}  // namespace despina::opt::legalise
