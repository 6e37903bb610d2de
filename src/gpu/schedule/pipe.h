#pragma once

#include "gpu/plan/loop_plan.h"
#include "gpu/schedule/tma_corner.h"

namespace despina::gpu {

/// Where a loop is: in its pipe, and among its own iterations.
struct Progress {
  static constexpr size_t kValues = 3;

  ir::Value cursor;
  ir::Value iteration;
  ir::Value turn;  ///< As the iteration, but it counts on through a tile loop.

  static Progress from(std::span<const ir::Value> values) {
    return {values[0], values[1], values[2]};
  }
  void append_to(ir::Values& values) const {
    values.insert(values.end(), {cursor, iteration, turn});
  }
};

/// Emits the operations on one pipe, which has a buffer for each load of its plans.
class PipeBuilder {
 public:
  /// Sets the pipe up, which a barrier must follow if it has mbarriers. Several loops may use it.
  /// With a multiplier, its commits free the stages.
  PipeBuilder(ir::Folder& out, std::span<const LoopPlan> plans, bool has_multiplier = false);

  ir::Value buffer(size_t load) const { return buffers_[load]; }
  const ir::Values& buffers() const { return buffers_; }
  ir::Value warp() const { return warp_; }
  /// If so, threads need a proxy fence before they give a stage up.
  bool threads_read_tma() const { return threads_read_tma_; }

  ir::Value cursor_at(ir::Value position) const;
  ir::Value moved(ir::Opcode step, ir::Value cursor) const;
  Progress start() const;
  Progress next(const Progress& progress) const;

  void acquire(ir::Value cursor) const;
  /// For one warp. There is a corner for each load that goes by TMA.
  void load(const LoopPlan& plan, std::span<const TmaCorner> corners, ir::Value cursor) const;
  void wait(ir::Value cursor) const;
  void release(ir::Value cursor, ir::Value condition) const;
  void commit(ir::Value cursor) const;
  /// Waits until at most `allowed` iterations' cp.async are unfinished.
  void wait_for_copies(const LoopPlan& plan, int allowed) const;

  /// For a ping-pong. The second warp group leads, so that the first warp never waits long to
  /// acquire a stage.
  void wait_for_turn(const LoopPlan& plan, ir::Value turn) const;
  /// If the condition is false, this group has had none yet, and only the leader's first begins.
  void end_turn(const LoopPlan& plan, ir::Value had_turn) const;

  /// Frees the mbarriers, if there are any.
  void close() const;

 private:
  void make_mbarriers(int releases);
  int64_t first_turn(const LoopPlan& plan) const;

  ir::Folder& out_;
  const std::span<const LoopPlan> plans_;
  const int stages_;
  const bool threads_read_tma_;
  ir::Values buffers_;
  ir::Value mbarriers_;
  ir::Value warp_;
  ir::Value group_;
  ir::Value pipe_;
};

}  // namespace despina::gpu
