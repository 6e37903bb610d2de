#pragma once

#include <span>

#include "gpu/plan/producer_plan.h"
#include "gpu/plan/tma_tile.h"

namespace despina::gpu {

/// The mbarriers that hand a ring's slots back and forth between the copy engine and the threads.
/// Each slot has one that says it is full, and one that says that all warps have moved on to it and
/// so are done with the slot before. The first warp works the engine, unless there are fetchers.
class RingSignals {
 public:
  /// Emits the code that sets the mbarriers up, which a barrier must follow.
  RingSignals(ir::Folder& out, Staging& staging, Block block, int slots, int legs_with_turns);

  void wait_until_full(ir::Value slot, ir::Value phase) const;
  void announce_arrival(ir::Value slot, ir::Value condition) const;
  void wait_for_arrivals(ir::Value slot, ir::Value phase) const;
  /// For two warp groups. The second leads, so that the first warp never waits long for arrivals.
  void wait_for_turn(int leg, ir::Value iteration) const;
  void end_turn(int leg, ir::Value iteration) const;
  /// Emits the code that frees the mbarriers.
  void close() const;

  ir::Value is_first_warp() const { return is_first_warp_; }

  /// For one warp: asks for the boxes, each for the same slot of its own buffer.
  struct Fetch {
    int buffer;
    int map;
    std::vector<BoxPiece> pieces;
  };
  void fetch(std::span<const Fetch> fetches, ir::Value slot) const;

 private:
  ir::Value address(ir::Value slot) const;
  int64_t arrivals_offset() const;
  int64_t turns_offset(int leg) const;

  ir::Folder& out_;
  const Staging& staging_;
  const int slots_;
  const int count_;
  const int buffer_;
  ir::Value is_first_thread_;
  ir::Value is_first_lane_;
  ir::Value is_first_warp_;
  ir::Value group_;
};

/// True in the first warp, in a form that the assembler sees to be the same in all its lanes.
ir::Value first_warp(ir::Folder& out, Block block);

/// Parts the fetchers from the other threads. One warp of them runs what `fetch` emits, and then
/// they end.
void branch_to_fetchers(ir::Folder& out, Block block, const RegisterSplit& crew,
                        const std::function<void()>& fetch);

}  // namespace despina::gpu
