#pragma once

#include <map>
#include <optional>
#include <set>

#include "despina/ir/function.h"

namespace despina::gpu {

/// How a program's work falls into equal parts, each of which makes a share of every stored tile.
/// A cut is the top flat bits of one axis, which number the parts.
struct Partition {
  /// Stands for all of a value, among its cuts.
  static constexpr uint32_t kWhole = 0;

  /// The forms in which a part needs each value. An index that serves for rows and for K alike is
  /// needed both whole and cut.
  std::map<ir::Value, std::set<uint32_t>> cuts;
  uint32_t stored_cut = kWhole;
};

/// That of an axis into so many parts, a power of two that it is no shorter than.
uint32_t cut_of_axis(ir::Type tile, int axis, int64_t parts);

/// Where a part needs that operand cut, to give the operation's result cut as `cut` says.
uint32_t cut_of_operand(const ir::Function& function, const ir::Op& op, size_t operand,
                        uint32_t cut);

/// For a function with no While, whose only effects are Exit, Assume and stores of one shape.
/// Nothing if a part would need another's results. Whether their accesses may meet is for the
/// caller to ask.
std::optional<Partition> partition_of(const ir::Function& function, uint32_t stored_cut);

/// Rewrites the function for twice as many programs along axis 0, each of which does one of two
/// parts.
void split_among_programs(ir::Function& function, const Partition& partition);

/// Rewrites the function to do its parts in a loop.
void loop_over_parts(ir::Function& function, const Partition& partition);

/// Whether a sum takes a product from a tile of another shape or order. If the two round once or
/// twice then depends on the layouts.
bool fuses_across_views(const ir::Function& function);

/// The function's stores, or none unless all have one shape.
std::vector<const ir::Op*> stores_of_one_shape(const ir::Function& function);

}  // namespace despina::gpu
