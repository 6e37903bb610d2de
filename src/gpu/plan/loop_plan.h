#pragma once

#include <optional>
#include <unordered_set>
#include <vector>

#include "analysis/memory_order.h"
#include "gpu/plan/tma_tile.h"

namespace despina::gpu {

/// A load that runs ahead of its loop, into a ring of slots or, with no asynchronous copies, into
/// registers.
struct PipelinedLoad {
  const ir::Op* load;
  int inner_axis;
  int64_t vector;  ///< How many elements one copy can move.
  const ir::Op* stage =
      nullptr;  ///< The Stage that takes it as it is; its buffer becomes the ring.
  bool fills_with_zero = true;
  bool has_tail = false;       ///< See ragged.h.
  std::optional<TmaTile> box;  ///< Without one, all threads share the copying.
  std::string_view refusal;    ///< Why there is no box.
};

/// The part of a loop's body that some values depend on.
struct Slice {
  std::vector<const ir::Op*> ops;  ///< In their order.
  std::vector<size_t> carried;     ///< Positions among the loop's carried values.
};

struct LoopPlan {
  int stages = 1;
  int occupancy = 0;  ///< About how many then fit on a multiprocessor.
  std::vector<PipelinedLoad> loads;
  std::string_view refusal;  ///< Why there are none, if the user would have expected some.
  /// Computes the loads' addresses. A second copy of it runs ahead.
  Slice producer;
  /// The slot that the previous iteration read is refilled after this, or else first of all.
  const ir::Op* refill_after = nullptr;
  /// Asynchronous dots that need not end with their iteration.
  std::unordered_set<const ir::Op*> crossing;
  /// Whether the dot just started may run on during the refill. The assembler cannot follow a
  /// partial wait for a sum that crossed iterations and is then read, and would serialise all dots.
  int running_at_refill = 1;
  /// If set, two warp groups take turns: a turn lasts from this dot to the next iteration's first,
  /// so that one group multiplies while the other works on its products.
  const ir::Op* turn_starts_at = nullptr;

  /// What the loads and the producer read, ahead of their time.
  analysis::Accesses early_reads;
  /// Whether a box may hold what was written before the loop, by this program or by another.
  bool needs_global_fence = false;
  /// Whether threads read a box's slot themselves, and not only through the tensor cores.
  bool threads_read_boxes = false;

  bool has_boxes() const;
  bool has_copies() const;
};

struct PipelineContext {
  const ir::Function& function;
  const std::vector<const ir::Op*>& definitions;
  const std::vector<int>& uses;
  const analysis::AccessAnalysis& facts;
  const analysis::MemoryOrder& order;
  const Staging& staging;
  const Target& target;
  Block block;
  PipelineOptions options;
};

/// A plan with no loads if the loop is best, or only right, left alone.
LoopPlan plan_pipeline(const PipelineContext& context, const ir::Op& loop);

/// For a loop of dots: its loads of scalars as loads.
LoopPlan plan_scalars(const PipelineContext& context, const ir::Op& loop);

/// For a loop that only loads and accumulates: all of its loads of tiles as loads, or none.
LoopPlan plan_accumulation(const PipelineContext& context, const ir::Op& loop);

}  // namespace despina::gpu
