#pragma once

#include "gpu/plan/producer_plan.h"
#include "ir/folder.h"

namespace despina::gpu {

/// Emits the operations on the pipe in tensor memory, which takes sums from the multiplier to the
/// consumers. Each tile is one step along it.
class SumPipe {
 public:
  /// Sets it up, which a barrier must follow.
  SumPipe(ir::Folder& out, const ProducerPlan& plan);

  ir::Value start() const;
  ir::Value next(ir::Value cursor) const;

  // ---- The multiplier ----

  void acquire(ir::Value cursor) const;
  /// Starts one of the plan's products on two views. In the loop's first iteration it may be the
  /// first to touch its sums.
  void multiply(const ir::Op& mma, ir::Values views, ir::Value cursor, ir::Value has_run) const;
  void commit(ir::Value cursor) const;

  // ---- The consumers ----

  /// Waits for the sums and loads them. By then the multiplier is done with `operands` too.
  ir::Values take(ir::Value cursor, const ir::Values& operands, ir::Value has_run) const;
  void release(ir::Value cursor) const;
  void close() const;

 private:
  ir::Folder& out_;
  const ProducerPlan& plan_;
  ir::Values sums_;
  ir::Value mbarriers_;
  ir::Value pipe_;
};

}  // namespace despina::gpu
