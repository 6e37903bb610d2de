#pragma once

#include "gpu/schedule/ring.h"
#include "gpu/schedule/run_ahead.h"

namespace despina::gpu {

/// Where an iteration is in the ring. The phase flips each time round.
struct Cursor {
  static constexpr size_t kValues = 4;

  ir::Value slot;
  ir::Value previous_slot;
  ir::Value phase;
  ir::Value iteration;

  static Cursor from(std::span<const ir::Value> values) {
    return {values[0], values[1], values[2], values[3]};
  }

  void append_to(ir::Values& values) const {
    values.insert(values.end(), {slot, previous_slot, phase, iteration});
  }
};

/// One loop while it is being rewritten.
struct Pipeline {
  const ir::Op* loop = nullptr;
  LoopPlan plan;
  std::vector<int> buffers;  ///< One for each stream.
  std::optional<RingSignals> signals;
  ir::Values ahead;  ///< The state of the iteration to fetch next.
  Cursor cursor;
  bool has_fetchers = false;
  /// In this loop or another that shares the ring. They must then fence before a slot is refilled.
  bool threads_read_ring = false;
  /// In rounds, arrival at a slot is announced once done with the one before, even between
  /// main_loops.
  bool arrives_between_legs = false;
  int leg = 0;
};

/// With S stages, a prologue fills S - 1 slots. Each iteration then waits for its own slot, and
/// refills the one that the iteration before it read with the tiles of the iteration S - 1 ahead.
class Pipeliner : public RunAhead {
 public:
  Pipeliner(ir::Function& function, Staging& staging, const Target& target, Block block,
            const PipelineOptions& options, Remarks* remarks)
      : RunAhead(function, staging, target, block, options), remarks(remarks), staging_(staging) {}

 protected:
  void rewrite(const ir::Op& op) override;

  /// Emits a loop with the bounds of `old`. `step` is given the index and the carried values, and
  /// returns the next carried values.
  ir::Values repeat(const ir::Op& old, const ir::Values& carried,
                    const std::function<ir::Values(const ir::Values&)>& step);
  Cursor advanced(const Cursor& cursor, int stages);
  void make_rings(Pipeline& pipeline, int legs_with_turns);
  void emit_loop(Pipeline& pipeline);
  /// Says that this warp has moved on to the cursor's slot.
  void announce_arrival(const Pipeline& pipeline, ir::Value condition);
  std::vector<RingSignals::Fetch> boxes_of(const Pipeline& pipeline);

  Remarks* const remarks;

 private:
  void emit_prologue(Pipeline& pipeline);
  void emit_body(Pipeline& pipeline);
  bool copies_need_fence(const Pipeline& pipeline) const;
  void consume(const Pipeline& pipeline, const ir::Op& op);
  void refill(Pipeline& pipeline);
  /// Starts fetching the iteration `pipeline.ahead` into `slot`, and moves on to the next.
  void produce(Pipeline& pipeline, ir::Value slot, bool awaits_arrivals);
  void start_copies(const Pipeline& pipeline, ir::Value slot, ir::Value exists);
  void start_boxes(const Pipeline& pipeline, ir::Value slot, ir::Value exists,
                   bool awaits_arrivals);

  Staging& staging_;
};

}  // namespace despina::gpu
