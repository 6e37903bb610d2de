#pragma once

#include <map>
#include <optional>
#include <set>

#include "despina/ir/function.h"
#include "target/tuning.h"

namespace despina::gpu {

/// How two programs can share one's work, each making half of every result along an axis that no
/// product sums over.
struct Halving {
  /// Stands for all of a value, among its cuts.
  static constexpr uint32_t kWhole = 0;

  /// The forms in which a half needs each value: whole, or cut at that flat bit, the top one of an
  /// axis. An index that serves for rows and for K alike is needed in both.
  std::map<ir::Value, std::set<uint32_t>> cuts;
  uint32_t stored_cut = kWhole;
};

/// Where a half needs that operand cut, to give the operation's result cut as `cut` says.
uint32_t cut_of_operand(const ir::Function& function, const ir::Op& op, size_t operand,
                        uint32_t cut);

/// For Tile IR: those that are right and spare each half some loading, the one that spares most
/// first.
std::vector<Halving> halvings_of(const ir::Function& function, const Tuning& tuning);

/// Rewrites the function for twice as many programs along axis 0.
void halve(ir::Function& function, const Halving& halving);

}  // namespace despina::gpu
