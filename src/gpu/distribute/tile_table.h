#pragma once

#include <array>
#include <deque>
#include <optional>
#include <vector>

#include "analysis/ranges.h"
#include "gpu/distribute/multiply.h"
#include "gpu/layout/assignment.h"

namespace despina::gpu {

/// Gives the registers that hold any value of the Tile IR in any layout, emitting the code that
/// computes, reads or converts them the first time that they are wanted.
class TileTable {
 public:
  TileTable(ThreadBuilder& out, const ir::Function& tiles, const Staging& staging,
            const analysis::AccessAnalysis& facts, const Assignment& assignment);

  void define(ir::Value value, const Layout& layout, ir::Values registers);
  void define(ir::Value scalar, ir::Value own) { define(scalar, Layout{}, {own}); }

  /// The result stays valid until its region closes.
  const ir::Values& get(ir::Value value, const Layout& layout);
  ir::Value scalar(ir::Value value) { return get(value, Layout{})[0]; }

  /// The layout in which the value was defined, or for one that is not held, a fair one.
  Layout home_of(ir::Value value) const;

  /// Computes a result of an element-wise operation, a view, an Iota or a Staged.
  ir::Values evaluate(const ir::Op& op, ir::Value result, const Layout& layout);

  /// One slot of a staged buffer.
  SharedTile slot_of(int buffer, ir::Value slot);
  /// For a Staged tile, or a transposed view of one.
  SharedMatrix matrix_of(ir::Value value);

  /// Forgets all that was emitted in the region that has just been closed.
  void leave_region();

 private:
  struct Entry {
    Layout layout;
    int depth;
    const ir::Values* registers;
  };

  /// The flat bits along which the result of a comparison or a division need be computed only once.
  struct Runs {
    uint32_t repeating = 0;
    uint32_t counting = 0;  ///< Each element is one more than the one before it.
  };

  const ir::Values& remember(ir::Value value, const Layout& layout, ir::Values registers);
  ir::Values evaluate_view(const ir::Op& view, ir::Value result, const Layout& layout);
  ir::Values evaluate_elementwise(const ir::Op& op, const Layout& layout);
  ir::Value evaluate_element(const ir::Op& op, ir::Values operands);
  ir::Value compare(const ir::Op& op, ir::Values operands);
  /// For an ordering of 64-bit indices, operands of 32 bits that give the same result.
  std::optional<std::array<ir::Values, 2>> narrowed(const ir::Op& op,
                                                    const std::vector<const ir::Values*>& tiles);
  Runs runs_of(const ir::Op& op) const;

  ThreadBuilder& out_;
  const ir::Function& tiles_;
  const Staging& staging_;
  const analysis::AccessAnalysis& facts_;
  const Assignment& assignment_;
  const analysis::RangeAnalysis ranges_;
  const std::vector<const ir::Op*> definitions_;
  const std::vector<bool> in_address_;
  /// For each value; a held one's first entry is its definition.
  std::vector<std::vector<Entry>> entries_;
  std::deque<ir::Values> storage_;
  /// For each depth, the values that have entries there.
  std::vector<ir::Values> remembered_at_;
};

}  // namespace despina::gpu
