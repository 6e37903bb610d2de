#pragma once

#include "gpu/context.h"
#include "gpu/distribute/global_memory.h"
#include "gpu/distribute/value_table.h"

namespace despina::gpu {

/// The instructions for an author's words, mbarriers, boxes and products.
class AuthoredWriter {
 public:
  AuthoredWriter(ThreadBuilder& out, ValueTable& values, const Context& context);

  /// Returns false for an operation that the caller is still to write.
  bool write(const ir::Op& op);

  /// Returns whether the CopyAsync is into a window. Its vectors narrow to what lies side by side.
  bool write_copy(const ir::Op& copy, TileAccess& access) const;

  /// Any CopyAsync. With `skips`, a vector that is masked off leaves its place as it was.
  void copy_on_amd(const ir::Op& copy, const TileAccess& access, bool skips) const;

 private:
  ir::Value scalar(const ir::Op& op, size_t operand) const {
    return values_.scalar(op.operands[operand]);
  }
  // For a predicate, or a set of blocks in its place: whether anything happens, and the operand for
  // it in the elected lane.
  ir::Value is_sent(ir::Value predicate) const;
  void as_sent(ir::Value elected, ir::Value predicate,
               const std::function<void(ir::Value)>& emit) const;
  ir::Value address(const ir::Op& op, ir::Value words, ir::Value offset) const;
  /// One thread of the role, always the same, runs what `emit` writes under the given predicate.
  void by_leader(ir::Value condition, const std::function<void(ir::Value)>& emit) const;
  /// The same for one thread of each warp in which `leads` is true.
  void when_elected(ir::Value leads, const std::function<void(ir::Value)>& emit) const;
  ir::Value in_first_warp(ir::Value condition) const;
  /// Hardware swizzles the address that it is given, so a slice is added to it.
  SharedTile tile_for_hardware(ir::Value view) const;

  void report_conflicts(const ir::Op& op) const;
  void gather(const ir::Op& op) const;
  void scatter(const ir::Op& op) const;
  void signal(const ir::Op& op) const;
  void describe(const ir::Op& op) const;
  /// The TensorLoad or TensorStore of one box, but for its coordinates.
  ir::Op box_copy(const ir::Op& op, ir::Value base, uint32_t offset, ir::Value elected) const;
  void copy_boxes(const ir::Op& op) const;
  void copy_rows(const ir::Op& op) const;
  ir::Values multiply(const ir::Op& op) const;
  void report_product(const ir::Op& op) const;
  void cancel(const ir::Op& op) const;
  ir::Values compute_in_pairs(const ir::Op& op) const;

  ThreadBuilder& out_;
  ValueTable& values_;
  const ir::Function& scheduled_;
  const Context& context_;
  /// Then all warps close a group at each store, so that a wait counts the same ones in each.
  bool scatters_ = false;
};

}  // namespace despina::gpu
