#include "gpu/lower.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "gpu/buffers.h"
#include "gpu/canonicalise/canonicalise.h"
#include "gpu/canonicalise/fuse_products.h"
#include "gpu/canonicalise/halvings.h"
#include "gpu/cluster/cluster.h"
#include "gpu/distribute/distribute.h"
#include "gpu/finalise/finalise.h"
#include "gpu/forms.h"
#include "gpu/layout/layout.h"
#include "gpu/mma/mma.h"
#include "gpu/plan/grid_plan.h"
#include "gpu/schedule/schedule.h"
#include "gpu/tensor_memory.h"
#include "ir/trace.h"
#include "opt/optimise.h"
#include "opt/passes.h"
#include "target/nvidia.h"

namespace despina::gpu {

using namespace ir;

namespace {

struct Pass {
  std::string_view name;
  void (*run)(Function&, const Context&);
  Form takes;
};

void remove_dead_code(Function& function, const Context& /*context*/) {
  opt::remove_dead_code(function);
}

/// All that is the same for every strategy.
constexpr Pass kPreparing[] = {
    {"assign_warps", assign_warps, Form::Tiles},
    {"loop_over_wide_tiles", loop_over_wide_tiles, Form::Dots},
    {"spread_over_cluster", spread_over_cluster, Form::Dots},
    {"unroll_indexing_loops", unroll_indexing_loops, Form::Dots},
    {"choose_packs", choose_packs, Form::Dots},
    {"cheapen_exponentials", cheapen_exponentials, Form::Dots},
    {"share_exponentials", share_exponentials, Form::Dots},
    {"simplify_wraps", simplify_wraps, Form::Dots},
    {"peel_first_iterations", peel_first_iterations, Form::Dots},
    {"simplify_remainders", simplify_remainders, Form::Dots},
    {"shrink_repeated_loads", shrink_repeated_loads, Form::Dots},
    {"drop_masked_choices", drop_masked_choices, Form::Dots},
    {"fuse_shared_products", fuse_shared_products, Form::Dots},
    {"sink_scales", sink_scales, Form::Dots},
    {"make_scalars_tiles", make_scalars_tiles, Form::Dots},
    {"prefetch_scalars", prefetch_scalars, Form::Dots},
    {"prefetch_thick_loops", prefetch_thick_loops, Form::Dots},
    {"unroll_thin_loops", unroll_thin_loops, Form::Dots},
    {"accumulate_in_dots", accumulate_in_dots, Form::Dots},
    {"fuse_lone_products", fuse_lone_products, Form::Dots},
    {"choose_instructions", choose_instructions, Form::Dots},
    {"keep_scale_signs", keep_scale_signs, Form::Mmas},
    {"stage_operands", stage_operands, Form::Mmas},
    {"mark_exact_loops", mark_exact_loops, Form::Mmas},
    {"choose_raster", choose_raster, Form::Mmas},
    {"reserve_occupancy", reserve_occupancy, Form::Mmas},
};

/// These follow `pipeline_loops`, which carries out a strategy.
constexpr Pass kScheduling[] = {
    {"share_pipes", share_pipes, Form::Pipes},
    {"link_blocks", link_blocks, Form::Pipes},
    {"store_by_tma", store_by_tma, Form::Pipes},
    {"copy_directly", copy_directly, Form::Pipes},
    {"place_waits", place_waits, Form::Pipes},
    {"use_tensor_memory", use_tensor_memory, Form::Waits},
    {"allocate_tensor_memory", allocate_tensor_memory, Form::Tmem},
    {"assign_layouts", assign_layouts, Form::Tmem},
    {"add_scratch", add_scratch, Form::Layouts},
    {"allocate_shared_memory", allocate_shared_memory, Form::Scratch},
};

/// These take the place of all the above for a kernel that its author has scheduled.
constexpr Pass kArranging[] = {
    {"spread_over_cluster", spread_over_cluster, Form::Any},
    {"cheapen_exponentials", cheapen_exponentials, Form::Any},
    {"await_last_loads", await_last_loads, Form::Waits},
    {"await_readers", await_readers, Form::Waits},
    {"link_blocks", link_blocks, Form::Any},
    {"isolate_roles", isolate_roles, Form::Waits},
    {"keep_until_waits", keep_until_waits, Form::Waits},
    {"keep_until_commits", keep_until_commits, Form::Waits},
    {"allocate_tensor_memory", allocate_tensor_memory, Form::Any},
    {"assign_layouts", assign_layouts, Form::Any},
    {"add_scratch", add_scratch, Form::Any},
    {"allocate_shared_memory", allocate_shared_memory, Form::Any},
    {"order_windows", order_windows, Form::Offsets},
};

/// These run once, for the strategy that is taken.
constexpr Pass kFinalising[] = {
    {"distribute", distribute, Form::Offsets},
    {"prefetch_streams", prefetch_streams, Form::Threads},
    {"carry_addresses", carry_addresses, Form::Threads},
    {"carry_words", carry_words, Form::Threads},
    {"rasterise_grid", rasterise_grid, Form::Threads},
    {"pair_halves", pair_halves, Form::Threads},
    {"widen_from_words", widen_from_words, Form::Threads},
    {"remove_dead_code", remove_dead_code, Form::Any},
    {"delay_prefetches", delay_prefetches, Form::Threads},
    {"delay_reads", delay_reads, Form::Threads},
    {"place_barriers", place_barriers, Form::Threads},
    {"name_role_barriers", name_role_barriers, Form::Threads},
    {"branch_around_rare_work", branch_around_rare_work, Form::Threads},
};

void run_all(std::span<const Pass> passes, Function& function, const Context& context) {
  for (const Pass& pass : passes) {
    pass.run(function, context);
    after_pass(pass.name, function);
  }
}

/// Nothing if the kernel does not allow the strategy.
std::optional<Function> pipelined(Function function, const Context& context,
                                  const Strategy& strategy) {
  if (strategy.is_persistent) {
    make_persistent(function, context);
    after_pass("make_persistent", function);
  }
  const std::optional<Plan> plan = make_plan(function, context, strategy);
  if (!plan) return std::nullopt;
  if (is_traced("plan")) print_trace("plan", print(function, *plan));
  if (context.remarks != nullptr)
    std::ranges::copy(describe(*plan), std::back_inserter(*context.remarks));
  build_pipelines(function, context, *plan);
  return function;
}

/// A program waits for its columns, so it would never start beside one that waits for it.
bool fits_tensor_memory(const Function& scheduled) {
  return reserved_columns(scheduled) * scheduled.least_occupancy <= kTmemColumns;
}

/// Whether the allocator's real total fits, and no exchange puts a barrier in a ping-pong.
bool can_run(const Function& scheduled, const Target& target, const Strategy& strategy) {
  const auto deadlocks = [](const Op& op) {
    return role_of(op) == LoopRole::PingPong && contains(op.regions[0], Opcode::Alloc);
  };
  // With fewer stages than the user's own, the kernel has done what it can for its occupancy.
  const bool is_frugal = strategy.depth >= Depth::OneFewer;
  const int limit = is_frugal ? target.shared_limit : shared_budget(scheduled, target);
  return shared_bytes(scheduled) <= limit && fits_tensor_memory(scheduled) &&
         !contains(scheduled.body, deadlocks);
}

/// An author may have left little room for changes of layout, which then go in shorter rounds.
Function arrange(const Function& authored, const Context& context) {
  constexpr int kLongestRound = 16384;
  constexpr int kShortestRound = 512;
  const size_t earlier_remarks = context.remarks != nullptr ? context.remarks->size() : 0;
  for (int bytes = 0;; bytes = bytes == 0 ? kLongestRound : bytes / 2) {
    if (context.remarks != nullptr) context.remarks->resize(earlier_remarks);
    Function function = authored;
    function.round_bytes = bytes;
    run_all(kArranging, function, context);
    const bool fits = shared_bytes(function) <= context.target.shared_limit;
    if (fits || bytes == kShortestRound || !contains(function.body, Opcode::Convert))
      return function;
  }
}

Function schedule_best(const Function& prepared, const Context& context) {
  const size_t earlier_remarks = context.remarks != nullptr ? context.remarks->size() : 0;
  const auto scheduled_by = [&](const Strategy& strategy) {
    if (context.remarks != nullptr) context.remarks->resize(earlier_remarks);
    std::optional<Function> function = pipelined(prepared, context, strategy);
    if (!function) return function;
    after_pass("pipeline_loops", *function);
    run_all(kScheduling, *function, context);
    return function;
  };
  const auto runnable_by = [&](const Strategy& strategy) {
    std::optional<Function> function = scheduled_by(strategy);
    if (function && !can_run(*function, context.target, strategy)) function.reset();
    return function;
  };
  for (const Strategy& strategy : rank_strategies(prepared, context)) {
    std::optional<Function> function = runnable_by(strategy);
    if (!function) continue;
    if (!context.options.few_programs || !contains(function->body, is_pipelined)) {
      return std::move(*function);
    }
    for (const Strategy& other : strategies_for_few(prepared, context, strategy)) {
      if (std::optional<Function> better = runnable_by(other)) return std::move(*better);
    }
    // This restores its remarks.
    return scheduled_by(strategy).value_or(prepared);
  }
  // The error on loading then speaks of the stages that the user asked for.
  return scheduled_by({}).value_or(prepared);
}

Context context_of(const Target& target, const Options& options, Remarks* remarks) {
  Context context{target, options, remarks};
  context.target.tma &= options.tensor_maps;
  context.options.adjust_warps &= options.num_ctas == 1;
  return context;
}

// ---- Splitting programs ----

/// All that bears on the bits of each product, in the order of the text. Nothing if the layouts
/// will have a say too.
std::optional<std::vector<Attributes>> arithmetic_of(Function tiles, Context context) {
  context.remarks = nullptr;
  run_all(kPreparing, tiles, context);
  if (context.options.fp_fusion && has_unfused_products(tiles)) return std::nullopt;
  std::vector<Attributes> products;
  walk(tiles.body, [&](const Op& op) {
    if (!is_mma(op)) return;
    products.push_back({op.attribute(kMmaInstruction), op.attribute(kMmaCoarseLimit),
                        op.attribute(kMmaIsChained), attribute(tiles.scalar(op.operands[0])),
                        MmaShape(tiles, op).k});
  });
  return products;
}

/// Only where it has been seen that a product's bits do not depend on its rows and columns.
void split_programs(Function& tiles, const Context& context) {
  if (!context.target.wgmma || !context.target.tma) return;
  const std::vector<Partition> halvings = halvings_of(tiles, context.tuning());
  if (halvings.empty()) return;
  const auto usual = arithmetic_of(tiles, context);
  if (!usual) return;
  for (const Partition& halving : halvings) {
    Function half = tiles;
    split_among_programs(half, halving);
    if (arithmetic_of(half, context) != usual) continue;
    tiles = std::move(half);
    return;
  }
}

/// A kernel with no tensor map stays whole, since another launcher might run it.
std::optional<Function> schedule_split(Function tiles, const Context& context) {
  split_programs(tiles, context);
  if (!tiles.is_split) return std::nullopt;
  after_pass("split_programs", tiles);
  Options options = context.options;
  options.split_programs = false;
  Remarks remarks;
  Function function = schedule(std::move(tiles), context.target, options, &remarks);
  if (function.tensor_maps.empty() || shared_bytes(function) > context.target.shared_limit)
    return std::nullopt;
  context.remark(Location::Unknown, "programs: each is split between two blocks");
  for (Remark& remark : remarks) context.remark(remark.location, std::move(remark.text));
  return function;
}

/// Nothing unless a pair of blocks multiplies together, and needs no barrier to keep its order.
std::optional<Function> schedule_for_pair(const Function& tiles, const Target& target,
                                          Options options, Remarks* remarks) {
  options.num_ctas = 2;
  Remarks own;
  Function function = schedule(tiles, target, options, remarks != nullptr ? &own : nullptr);
  if (!function.has_pairs || contains(function.body, Opcode::ClusterBarrier)) return std::nullopt;
  if (remarks != nullptr) std::ranges::copy(own, std::back_inserter(*remarks));
  return function;
}

// ---- Passes on their own ----

/// With the best strategy that the kernel allows, whether or not that will fit.
void pipeline_loops(Function& function, const Context& context) {
  for (const Strategy& strategy : rank_strategies(function, context)) {
    std::optional<Function> result = pipelined(function, context, strategy);
    if (!result) continue;
    function = std::move(*result);
    return;
  }
}

std::vector<Pass> all_passes() {
  std::vector<Pass> passes = {{"split_programs", split_programs, Form::Tiles}};
  std::ranges::copy(kPreparing, std::back_inserter(passes));
  passes.push_back({"pipeline_loops", pipeline_loops, Form::Mmas});
  std::ranges::copy(kScheduling, std::back_inserter(passes));
  std::ranges::copy(kArranging, std::back_inserter(passes));
  std::ranges::copy(kFinalising, std::back_inserter(passes));
  return passes;
}

void run_on_tiles(std::string_view name, Function& function) {
  const std::span<const opt::Pass> passes = opt::passes();
  const auto pass = std::ranges::find(passes, name, &opt::Pass::name);
  if (pass == passes.end()) throw CompileError("no pass is called '" + std::string(name) + "'");
  require_form(name, function, Form::Tiles);
  pass->run(function);
  after_pass(name, function);
}

}  // namespace

Function schedule(Function tiles, const Target& target, const Options& options, Remarks* remarks) {
  Context context = context_of(target, options, remarks);
  require_types(tiles, target);
  if (tiles.level() == Level::Scheduled) {
    require_target(tiles, target);
    return arrange(tiles, context);
  }
  if (options.split_programs && options.persistent != true && options.num_ctas == 1) {
    if (std::optional<Function> split = schedule_split(tiles, context)) return std::move(*split);
  }
  if (suits_pairs(tiles, context)) {
    std::optional<Function> paired = schedule_for_pair(tiles, target, options, remarks);
    if (paired) return std::move(*paired);
  }
  if (options.num_stages == 1 && runs_alone(tiles, context)) context.options.num_stages = 2;
  if (target.tensor_memory && contains(tiles.body, Opcode::Dot)) {
    Function function = tiles;
    run_all(kPreparing, function, context);
    function = schedule_best(function, context);
    if (fits_tensor_memory(function) && shared_bytes(function) <= target.shared_limit)
      return function;
    if (remarks != nullptr) {
      *remarks = {{Location::Unknown, "dots: no tcgen05, for lack of tensor or shared memory"}};
    }
    return schedule(std::move(tiles), without(target, only(Path::TensorMemory)), options, remarks);
  }
  run_all(kPreparing, tiles, context);
  const size_t earlier_remarks = remarks != nullptr ? remarks->size() : 0;
  Function best = schedule_best(tiles, context);
  if (!target.amd.copies_by_waves || shared_bytes(best) <= target.shared_limit) return best;
  // Tiles that wait in registers need no stages.
  if (remarks != nullptr) remarks->resize(earlier_remarks);
  Context frugal = context;
  frugal.target.async_copy = false;
  return schedule_best(tiles, frugal);
}

Function lower(Function tiles, const Target& target, const Options& options, Remarks* remarks) {
  Function function = schedule(std::move(tiles), target, options, remarks);
  run_all(kFinalising, function, context_of(target, options, remarks));
  return function;
}

std::vector<std::string_view> pass_names() {
  std::vector<std::string_view> names;
  for (const opt::Pass& pass : opt::passes()) names.push_back(pass.name);
  for (const Pass& pass : all_passes()) {
    if (pass.takes != Form::Any) names.push_back(pass.name);
  }
  return names;
}

void run_pass(std::string_view name, Function& function, const Target& target,
              const Options& options) {
  const std::vector<Pass> passes = all_passes();
  const auto pass = std::ranges::find(passes, name, &Pass::name);
  if (pass == passes.end()) return run_on_tiles(name, function);
  require_form(name, function, pass->takes);
  require_target(function, target);
  Context context = context_of(target, options, nullptr);
  if (function.level() == Level::Scheduled) context.target.tma &= function.anchor >= 0;
  run_all({&*pass, 1}, function, context);
}

}  // namespace despina::gpu
