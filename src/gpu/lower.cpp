#include "gpu/lower.h"

#include <algorithm>
#include <string>
#include <utility>

#include "analysis/memory_order.h"
#include "despina/ir/verify.h"
#include "gpu/canonicalise/packs.h"
#include "gpu/distribute/distribute.h"
#include "gpu/finalise/pairs.h"
#include "gpu/finalise/rare_work.h"
#include "gpu/mma/mma.h"
#include "gpu/plan/describe.h"
#include "gpu/plan/grid_order.h"
#include "gpu/plan/tma_tile.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

Block block_of(const Target& target, const Options& options) {
  constexpr int kMostThreads = 1024;
  const int64_t threads = int64_t{options.num_warps} * target.lanes();
  if (options.num_warps < 1 || !std::has_single_bit(static_cast<unsigned>(options.num_warps))) {
    throw CompileError("num_warps must be a power of two, not " +
                       std::to_string(options.num_warps));
  }
  if (threads > kMostThreads) {
    throw OutOfResources("threads", threads, kMostThreads, "Use fewer warps.");
  }
  return {target.lane_bits, log2_of(threads)};
}

/// A loop that waits for an mbarrier twice is waiting for its slot and for its turn.
bool has_barrier_among_turns(const Function& threads) {
  bool found = false;
  walk(threads.body, [&](const Op& op) {
    if (op.code != Opcode::For) return;
    const Region& body = op.regions[0];
    if (std::ranges::count(body.ops, Opcode::MbarWait, &Op::code) < 2) return;
    walk(body, [&](const Op& inner) { found |= inner.code == Opcode::Barrier; });
  });
  return found;
}

/// Runs passes on one function, and verifies it after each if that is asked for.
class PassRunner {
 public:
  explicit PassRunner(Function& function) : function_(function) {}

  template <typename Pass, typename... Arguments>
  void operator()(std::string_view name, Pass pass, Arguments&&... arguments) const {
    pass(function_, std::forward<Arguments>(arguments)...);
    verify_after(name, function_);
  }

 private:
  Function& function_;
};

/// All that does not depend on the depth of pipelines.
Staging prepare(Function& tiles, const Target& target, Block block, const Options& options) {
  const PassRunner run(tiles);
  Staging staging;
  run("choose_packs", choose_packs, block);
  run("cheapen_exponentials", cheapen_exponentials, target);
  run("simplify_wraps", simplify_wraps);
  run("peel_first_iterations", peel_first_iterations);
  if (options.fp_fusion) run("fuse_shared_products", fuse_shared_products);
  if (contains(tiles.body, Opcode::Dot)) {
    if (options.fp_fusion) run("sink_scales", sink_scales);
    if (target.async_copy && options.num_stages > 1) {
      run("prefetch_scalars", prefetch_scalars, target, block);
    }
    run("plan_dots", plan_dots, target, block);
    run("stage_operands", stage_operands, staging);
  } else if (target.capability != 0 && !analysis::MemoryOrder(tiles).may_wait()) {
    // These two make up for what ptxas does not do, at the price of registers.
    run("prefetch_thick_loops", prefetch_thick_loops, target, block);
    run("unroll_thin_loops", unroll_thin_loops, block);
  }
  return staging;
}

/// All that does.
Function finish(Function tiles, Staging staging, const Target& target, Block block,
                const PipelineOptions& options, std::optional<int> banded_from, Remarks* remarks) {
  if (remarks != nullptr) {
    remarks->clear();
    if (banded_from) describe_bands(tiles, *banded_from, *remarks);
  }
  const bool sums_are_exact = !staging.empty() && loops_address_exactly(tiles);
  const PassRunner on_tiles(tiles);
  if (target.async_copy) {
    on_tiles("pipeline_loops", pipeline_loops, staging, target, block, options, remarks);
  } else {
    on_tiles("prefetch_loops", prefetch_loops, staging, target, block, options);
  }
  if (!staging.empty()) {
    if (target.tma) on_tiles("store_boxes", store_boxes, staging, target, block, remarks);
    if (target.async_copy) on_tiles("stage_directly", stage_directly, staging);
    on_tiles("place_waits", place_waits);
  }
  if (tiles.tensor_maps.empty()) remove_anchor(tiles);

  auto [threads, footprints] = distribute(tiles, staging, target, block, remarks);
  verify_after("distribute", threads);
  const PassRunner on_threads(threads);
  if (target.async_copy && !staging.empty())
    on_threads("carry_addresses", carry_addresses, sums_are_exact);
  on_threads("carry_words", carry_words);
  if (banded_from && !tiles.is_persistent) on_threads("run_in_bands", run_in_bands, *banded_from);
  on_threads("pair_halves", pair_halves);
  on_threads("remove_dead_code", opt::remove_dead_code);
  on_threads("allocate_shared_memory", allocate_shared_memory, target.shared_budget());
  std::vector<bool> self_ordered(threads.buffers.size());
  for (size_t i = 0; i < staging.size(); ++i) self_ordered[i] = staging[i].is_pipelined;
  on_threads("place_barriers", place_barriers, footprints, self_ordered);
  on_threads("branch_around_rare_work", branch_around_rare_work);
  if (verifies_passes()) verify(threads);
  return std::move(threads);
}

}  // namespace

Function lower(Function tiles, const Target& full_target, const Options& options,
               Remarks* remarks) {
  Target target = full_target;
  target.tma &= options.tensor_maps;
  const Block block = block_of(target, options);
  if (target.wgmma) tiles.registers = options.max_registers;
  const Staging staging = prepare(tiles, target, block, options);
  if (target.tma) add_anchor(tiles);
  const bool may_band = target.capability != 0 && !staging.empty();
  const std::optional<int> banded_from = may_band ? width_for_bands(tiles) : std::nullopt;
  PipelineOptions pipelines{.stages = options.num_stages};
  pipelines.has_fetchers = target.tma && !staging.empty() && options.max_registers == 0;
  target.least_occupancy = programs_to_fit(tiles, staging, target, block, pipelines);

  const auto fits = [&](const Function& threads) {
    return threads.shared_bytes() <= target.shared_budget();
  };
  const auto attempt = [&](const Function& function) {
    Function threads = finish(function, staging, target, block, pipelines, banded_from, remarks);
    if (has_barrier_among_turns(threads)) {
      pipelines.takes_turns = false;
    } else if (!fits(threads) && threads.producer_threads != 0) {
      pipelines.is_greedy = false;
    } else {
      return threads;
    }
    return finish(function, staging, target, block, pipelines, banded_from, remarks);
  };
  if (pipelines.has_fetchers && options.persistent != false) {
    const bool is_asked_for = options.persistent == true;
    if (const auto rounds =
            made_persistent(tiles, staging, target, block, pipelines, is_asked_for)) {
      verify_after("made_persistent", *rounds);
      Function threads = attempt(*rounds);
      if (fits(threads)) return threads;
    }
  }
  Function threads = attempt(tiles);
  if (!fits(threads) && threads.producer_threads != 0) {
    pipelines.has_fetchers = false;
    threads = attempt(tiles);
  }
  if (fits(threads)) return threads;
  // Triton keeps one stage in registers on some targets, so configurations are tuned to that.
  pipelines = {
      .stages = options.num_stages, .is_frugal = true, .takes_turns = false, .has_fetchers = false};
  for (const bool shares_stages : {false, true}) {
    pipelines.shares_stages = shares_stages;
    Function frugal = finish(tiles, staging, target, block, pipelines, banded_from, remarks);
    if (frugal.shared_bytes() <= target.shared_limit) return frugal;
  }
  return threads;
}

}  // namespace despina::gpu
