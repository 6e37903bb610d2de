#pragma once

#include <functional>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "cpu/lower/lowering.h"

// A tile is not computed where the program defines it. A store, a reduction or a dot starts a
// sweep over its operands, and that one loop computes all that leads up to them.

namespace despina::cpu {

/// Computes elements of tiles in one step of a loop.
class Elements {
 public:
  Elements(Lowering& lowering, Step step) : k_(lowering), step_(std::move(step)) {}

  /// A scalar if all lanes are alike.
  Operand at(ir::Value value, const Index& index);
  const Step& step() const { return step_; }

 private:
  friend class Sweep;

  Operand compute(const ir::Op& op, ir::Value value, const Index& index);
  Operand loaded(const ir::Op& op, const Index& index);
  Operand joined(const ir::Op& op, const Index& index);
  Operand selected(const ir::Op& op, const Index& index, const Operands& operands);
  Operand read(ir::Value value, const Index& index);

  Lowering& k_;
  Step step_;
  const std::map<ir::Value, Tile>* transposed_ = nullptr;
  std::map<std::pair<ir::Value, Index>, Operand> known_;
};

/// One element-wise operation on scalars or vectors.
Operand apply(Lowering& k, const ir::Op& op, const Operands& operands);

/// A pair of loops over tiles of one shape, with all that can be fused into it.
class Sweep {
 public:
  struct Request {
    ir::Values values;
    /// The store that the sweep is for. Its loads can then be fused only if they are contiguous.
    const ir::Op* store = nullptr;
    std::optional<Order> order;     ///< By default, the one that suits the operands.
    std::optional<int> inner_axis;  ///< By default, the axis of the lanes.
    bool scalar = false;            ///< One element at a time.
  };

  /// First writes the loops for whatever cannot be computed in this one.
  Sweep(Lowering& lowering, const Request& request);

  const Order& order() const { return order_; }
  const Traversal& traversal() const { return *traversal_; }
  const Index& index() const { return traversal_->index; }
  /// The loads from global memory that happen inside.
  const ir::Values& loads() const { return loads_; }

  /// Whether it leaves in scratch memory a tile that later loops need.
  bool keeps_tiles() const { return !outputs_.empty(); }

  /// Has the sweep write `value`, one of those requested, to scratch memory. If it is pending,
  /// that is where it stays.
  void also_write(ir::Value value, const Tile& tile);

  /// Writes the body of the loops, for callers that write the loops themselves. Call `finish` next.
  void visit(const Step& step, const std::function<void(Elements&)>& body);
  void finish();
  /// Writes the loops and finishes.
  void run(const std::function<void(Elements&)>& body);

 private:
  struct Cone;

  Cone survey(const Request& request) const;
  Order preferred_order(const Cone& cone) const;
  ir::Values obstacles(const Request& request, const Cone& cone) const;
  int choose_lane_bits(const Request& request, const Cone& cone) const;
  void transpose_operands(const Request& request);

  Lowering& k_;
  ir::Type shape_;
  Order order_;
  std::optional<Traversal> traversal_;
  ir::Values loads_;
  std::vector<std::pair<ir::Value, Tile>> outputs_;
  std::map<ir::Value, Tile> transposed_;
  Prefetcher::Streams streams_;
};

/// Notes a deferrable operation for later.
void defer(Lowering& k, const ir::Op& op);

/// Where the tile is already, if it is only a rearrangement of one in scratch memory.
Tile find_tile(const Lowering& k, ir::Value value);
/// The tile in scratch memory, in whatever order suits it. It must not be changed.
Tile tile_of(Lowering& k, ir::Value value);
Tile tile_of(Lowering& k, ir::Value value, const Order& order);
void write_tile(Lowering& k, ir::Value value, const Tile& target);

/// Carries out the loads that are still pending, before memory changes.
void finish_loads(Lowering& k);
/// Computes all that is pending, before control flow.
void finish_pending(Lowering& k);

}  // namespace despina::cpu
