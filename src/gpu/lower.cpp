#include "gpu/lower.h"

#include <algorithm>
#include <string>
#include <utility>

#include "gpu/describe.h"
#include "gpu/distribute.h"
#include "gpu/dot_plan.h"
#include "gpu/grid_order.h"
#include "gpu/pairs.h"
#include "gpu/rare_work.h"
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

/// All that depends on the depth of pipelines.
Function finish(Function tiles, Staging staging, const Target& target, Block block,
                const PipelineOptions& options, std::optional<int> banded_from, Remarks* remarks) {
  if (remarks != nullptr) {
    remarks->clear();
    if (banded_from) describe_bands(tiles, *banded_from, *remarks);
  }
  if (target.async_copy) {
    pipeline_loops(tiles, staging, target, block, options, remarks);
  } else {
    prefetch_loops(tiles, staging, target, block, options);
  }
  if (!staging.empty()) {
    if (target.copy_engine) store_boxes(tiles, staging, target, block, remarks);
    if (target.async_copy) stage_directly(tiles, staging);
    place_waits(tiles);
  }
  auto [threads, footprints] = distribute(tiles, staging, target, block, remarks);
  if (target.async_copy && !staging.empty()) carry_addresses(threads);
  carry_words(threads);
  if (banded_from && !tiles.is_persistent) run_in_bands(threads, *banded_from);
  pair_halves(threads);
  opt::remove_dead_code(threads);
  allocate_shared_memory(threads, target.shared_limit);
  std::vector<bool> self_ordered(threads.buffers.size());
  for (size_t i = 0; i < staging.size(); ++i) self_ordered[i] = staging[i].is_pipelined;
  place_barriers(threads, footprints, self_ordered);
  branch_around_rare_work(threads);
  return std::move(threads);
}

}  // namespace

Function lower(Function tiles, const Target& full_target, const Options& options,
               Remarks* remarks) {
  Target target = full_target;
  // A kernel's own barrier promises an order that the copy engine does not keep.
  target.copy_engine &= !contains(tiles.body, Opcode::Barrier) && options.tensor_maps;
  const Block block = block_of(target, options);
  if (target.group_mma) tiles.registers = options.max_registers;
  Staging staging;
  simplify_wraps(tiles);
  peel_first_iterations(tiles);
  if (contains(tiles.body, Opcode::Dot)) {
    if (options.fp_fusion) sink_scales(tiles);
    if (target.async_copy && options.num_stages > 1) prefetch_scalars(tiles, target, block);
    plan_dots(tiles, target, block);
    stage_operands(tiles, staging);
  } else if (target.capability != 0) {
    // These two make up for what ptxas does not do.
    prefetch_thick_loops(tiles, target, block);
    unroll_thin_loops(tiles, block);
  }
  const bool may_band = target.capability != 0 && !staging.empty();
  const std::optional<int> banded_from = may_band ? width_for_bands(tiles) : std::nullopt;
  PipelineOptions pipelines{.stages = options.num_stages};
  pipelines.has_fetchers = target.copy_engine && !staging.empty() && options.max_registers == 0;
  const auto attempt = [&](const Function& function) {
    Function threads = finish(function, staging, target, block, pipelines, banded_from, remarks);
    if (has_barrier_among_turns(threads)) {
      pipelines.takes_turns = false;
    } else if (threads.shared_bytes() > target.shared_limit && threads.fetching_threads != 0) {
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
      Function threads = attempt(*rounds);
      if (threads.shared_bytes() <= target.shared_limit) return threads;
    }
  }
  Function threads = attempt(tiles);
  if (threads.shared_bytes() > target.shared_limit && threads.fetching_threads != 0) {
    pipelines.has_fetchers = false;
    threads = attempt(tiles);
  }
  if (threads.shared_bytes() <= target.shared_limit) return threads;
  // Triton keeps one stage in registers on some targets, so configurations are tuned to that.
  pipelines = {
      .stages = options.num_stages, .is_frugal = true, .takes_turns = false, .has_fetchers = false};
  Function frugal =
      finish(std::move(tiles), staging, target, block, pipelines, banded_from, remarks);
  return std::move(frugal.shared_bytes() <= target.shared_limit ? frugal : threads);
}

}  // namespace despina::gpu
