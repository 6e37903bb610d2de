#pragma once

#include <optional>
#include <vector>

#include "gpu/plan/slice.h"
#include "gpu/plan/strategy.h"
#include "gpu/plan/tma_tile.h"

namespace despina::gpu {

/// A load that runs ahead of its loop, into a buffer of several stages or, with no asynchronous
/// copies, into registers.
struct PipelinedLoad {
  const ir::Op* op;
  int inner_axis;
  int64_t vector;  ///< How many elements one copy can move.
  /// The SharedStore that takes the tile as it is, and whose buffer the pipe's replaces.
  const ir::Op* store = nullptr;
  bool fills_with_zero = true;
  bool has_tail = false;       ///< See masked_tails.h.
  std::optional<TmaTile> tma;  ///< Without it, all threads share the copying.
  std::string_view refusal;    ///< Why not TMA.
};

struct LoopPlan {
  const ir::Op* loop = nullptr;
  int stages = 1;
  int occupancy = 0;  ///< About how many programs then fit on a multiprocessor.
  std::vector<PipelinedLoad> loads;
  std::string_view refusal;  ///< Why there are none, if the user would have expected some.
  Slice addressing;          ///< What computes their pointers and masks.
  /// Whether its index goes on past the end. LLVM then steps all that follows from it by additions.
  bool index_runs_on = false;
  /// The stage that the previous iteration read is refilled after this, or else first of all.
  const ir::Op* refill_after = nullptr;
  /// The wgmmas that need not end with their iteration.
  std::vector<const ir::Op*> crossing;
  /// How many wgmmas, just started, may run on during the refill. The assembler cannot follow a
  /// partial wait for a sum that crossed iterations and is then read, and would serialise them all.
  int running_at_refill = 1;
  /// If set, two warp groups ping-pong: a turn lasts from this wgmma to the next `refill_after`, so
  /// that one group multiplies while the other works on its products.
  const ir::Op* turn_starts_at = nullptr;
  /// The loop has one product, and so each turn ends in the iteration that starts it.
  bool has_short_turns = false;

  /// What the loads and their addressing read, ahead of their time.
  analysis::Accesses early_reads;
  /// Whether TMA may fetch what was written before the loop, by this program or by another.
  bool needs_global_fence = false;
  /// Whether threads read what TMA fetches themselves, and not only through wgmma.
  bool threads_read_tma = false;

  bool has_tma() const;
  bool has_copies() const;
};

/// The loop's own number of stages, or else the kernel's.
int stated_stages(const Survey& survey, const ir::Op& loop);

/// Whether it is a loop of products, or asks for stages of its own.
bool wants_pipeline(const ir::Op& op);

/// A plan with no loads if the loop is best, or only right, left alone.
LoopPlan plan_pipeline(const Survey& survey, const Strategy& strategy, const ir::Op& loop);

/// How many programs fit on a multiprocessor with the stages that the user gave the loop.
int implied_occupancy(const Survey& survey, const ir::Op& loop);

/// For a loop of products: its loads of scalars and of indices, to be carried in registers.
LoopPlan plan_scalars(const Survey& survey, const ir::Op& loop);

/// For a loop that only loads and accumulates: likewise all of its loads of tiles, or none.
LoopPlan plan_accumulation(const Survey& survey, const ir::Op& loop);

}  // namespace despina::gpu
