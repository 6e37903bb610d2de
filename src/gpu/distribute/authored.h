#pragma once

#include "gpu/context.h"
#include "gpu/distribute/global_memory.h"
#include "gpu/distribute/value_table.h"

namespace despina::gpu {

/// The instructions for an author's words, mbarriers, boxes and products.
class AuthoredWriter {
 public:
  AuthoredWriter(ThreadBuilder& out, ValueTable& values, const Context& context)
      : out_(out), values_(values), scheduled_(values.scheduled), context_(context) {}

  /// Returns false for an operation that the caller is still to write.
  bool write(const ir::Op& op);

  /// Narrows the vectors of a CopyAsync into a window to those that lie side by side there.
  void fit_copy(const ir::Op& copy, TileAccess& access) const;

 private:
  ir::Value scalar(const ir::Op& op, size_t operand) const {
    return values_.scalar(op.operands[operand]);
  }
  ir::Value address(const ir::Op& op, ir::Value words, ir::Value offset) const;
  /// One thread of the role, always the same, runs what `emit` writes under the given predicate.
  void by_leader(ir::Value condition, const std::function<void(ir::Value)>& emit) const;
  ir::Value in_first_warp(ir::Value condition) const;
  /// Hardware swizzles the address that it is given, so a slice is added to it.
  SharedTile tile_for_hardware(ir::Value view) const;

  void report_conflicts(const ir::Op& op) const;
  void gather(const ir::Op& op) const;
  void scatter(const ir::Op& op) const;
  void signal(const ir::Op& op) const;
  void describe(const ir::Op& op) const;
  void copy_boxes(const ir::Op& op) const;
  ir::Values multiply(const ir::Op& op) const;

  ThreadBuilder& out_;
  ValueTable& values_;
  const ir::Function& scheduled_;
  const Context& context_;
};

}  // namespace despina::gpu
