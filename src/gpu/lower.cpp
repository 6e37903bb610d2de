#include "gpu/lower.h"

#include <algorithm>
#include <string>
#include <utility>

#include "gpu/distribute.h"
#include "gpu/dot_plan.h"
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

bool has_dots(const Function& function) {
  bool found = false;
  walk(function.body, [&](const Op& op) { found |= op.code == Opcode::Dot; });
  return found;
}

/// All that depends on the depth of pipelines.
Function finish(Function tiles, Staging staging, const Target& target, Block block, int stages,
                int fewer_stages) {
  pipeline_loops(tiles, staging, target, block, stages, fewer_stages);
  if (!staging.empty()) {
    if (target.async_copy) stage_directly(tiles, staging);
    place_waits(tiles);
  }
  auto [threads, footprints] = distribute(tiles, staging, target, block);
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

Function lower(Function tiles, const Target& full_target, const Options& options) {
  Target target = full_target;
  target.copy_engine &= options.tensor_maps;
  const Block block = block_of(target, options);
  Staging staging;
  simplify_wraps(tiles);
  if (has_dots(tiles)) {
    plan_dots(tiles, target, block);
    stage_operands(tiles, staging);
  }
  Function threads = finish(tiles, staging, target, block, options.num_stages, 0);
  if (threads.shared_bytes() <= target.shared_limit) return threads;
  // Triton keeps one stage in registers on some targets, so configurations are tuned to that.
  Function shallower = finish(std::move(tiles), staging, target, block, options.num_stages, 1);
  return std::move(shallower.shared_bytes() <= target.shared_limit ? shallower : threads);
}

}  // namespace despina::gpu
