#pragma once

#include <optional>
#include <vector>

#include "gpu/plan/loop_plan.h"

// The one model of what a plan takes: registers, shared memory and time. Its figures are Tuning's.

namespace despina::gpu {

// ---- Registers, for each thread ----

/// Its share of the tile.
int64_t registers_of(const ir::Function& function, ir::Value tile);

/// In a loop of products.
int64_t loop_registers(const ir::Function& function, const Tuning& tuning, const ir::Op& loop);

/// In a tile loop's first main loop, if the tile of `store` waits in registers throughout.
int64_t registers_to_defer(const ir::Function& function, const Definitions& definitions,
                           const Tuning& tuning, const ir::Op& tile_loop, const ir::Op& store);

/// How a multiprocessor's registers are shared out.
struct RegisterSplit {
  int producer_threads = 0;
  /// If producers pass their registers on: each thread's at first, and each role's then.
  int initial = 0;
  int producers = 0;
  int consumers = 0;
};

/// Nothing if so many programs with producer warps would leave their consumers too few.
std::optional<RegisterSplit> split_registers(const Survey& survey,
                                             std::span<const LoopPlan> main_loops, int programs);

/// For one producer warp that passes no registers on. Nothing unless the consumers have plenty.
std::optional<RegisterSplit> share_registers(const Survey& survey,
                                             std::span<const LoopPlan> main_loops, int programs);

/// The most columns of one wgmma, for a function in Thread IR.
uint32_t widest_wgmma(const ir::Function& threads, const Tuning& tuning);

// ---- Shared memory ----

/// What one program may take.
int shared_budget(const ir::Function& function, const Target& target);

/// How many programs fit on a multiprocessor, if the loop has so many stages.
int occupancy_with(const Survey& survey, const LoopPlan& plan, int stages, int64_t other_bytes);

/// The stages for Depth::Fitted, given a plan that has those asked for.
int fitted_stages(const Survey& survey, const LoopPlan& plan);

/// Whether the sums of a loop in this Tile IR leave no registers for a second program, so that its
/// loads are hidden by a pipe or not at all.
bool runs_alone(const ir::Function& tiles, const Context& context);

/// How many must fit on a multiprocessor in a grid of few programs, if so many would otherwise.
int programs_among_few(const Survey& survey, int occupancy);

/// For a grid of few programs, given a plan that has its usual stages.
int deepened_stages(const Survey& survey, const LoopPlan& plan);

/// Those of a main loop in a tile loop.
int stages_in_tile_loop(const Survey& survey, const LoopPlan& plan, Depth depth);

/// The room for results on their way to TMA, in a function that has its pipes.
struct EpilogueRoom {
  int64_t after_pipes = 0;   ///< For a tile that goes where a finished pipe was.
  int64_t beside_pipes = 0;  ///< In a tile loop, whose pipe never finishes.
};

EpilogueRoom epilogue_room(const ir::Function& function, const Target& target);

/// A tile that would take more than this to change its layout goes in pieces.
int exchange_limit(const ir::Function& function, const Target& target);

// ---- Time ----

/// Whether one program keeps the tensor cores busy in this loop, given a deep pipe: its one wgmma
/// is large, and the threads only start it.
bool fills_tensor_cores(const Survey& survey, const LoopPlan& plan);

/// What decides how a kernel would fare under each strategy.
struct Profile {
  struct Loop {
    bool is_alone = false;  ///< One program takes a whole multiprocessor.
    bool fills_tensor_cores = false;
    /// If it is persistent, other programs' products would have hidden something, or programs have
    /// uneven amounts of work.
    bool needs_other_programs = false;
  };

  std::vector<Loop> loops;  ///< The kernel's outermost loops of products.
  bool is_fed_by_tma = false;
  bool can_be_followed = false;  ///< By producer warps.
  bool has_tile_loop = false;
  bool has_short_turns = false;  ///< If it may ping-pong.
  bool stalls_to_issue = false;  ///< Nothing would run while a consumer works TMA.
};

Profile profile_of(const Survey& survey);

/// As a multiple of the time for which the tensor cores are busy.
double estimated_time(const Profile& profile, const Strategy& strategy,
                      const Tuning::Stalls& stalls);

}  // namespace despina::gpu
