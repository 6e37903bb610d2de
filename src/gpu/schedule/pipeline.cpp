#include "gpu/schedule/pipeline.h"

#include <algorithm>

#include "gpu/schedule/prefetch.h"
#include "gpu/schedule/schedule.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool feeds_wgmma_by_copy(const PipelinedLoad& load) {
  return !load.tma && load.store != nullptr && load.store->attribute<bool>(kStoreIsFenced);
}

}  // namespace

void Pipeliner::rewrite(const Op& op) {
  const LoopPlan* const plan = plan_of(op);
  if (plan == nullptr) return copy(op);
  const PipeBuilder pipe(out, {plan, 1});
  Pipeline pipeline{*plan, pipe, pipe.start()};
  // An enclosing loop may still be reading the buffers from the last time.
  if (plan->has_tma() || is_nested(out)) out.effect(Opcode::SyncShared, {});
  if (plan->needs_global_fence) out.effect(Opcode::FenceGlobal, {});
  emit_prologue(pipeline);
  emit_loop(pipeline);
  if (plan->has_copies()) pipe.wait_for_copies(*plan, 0);
  pipe.close();
}

void Pipeliner::emit_prologue(Pipeline& pipeline) {
  Values operands = {out.i32(0), out.i32(pipeline.plan.stages - 1), out.i32(1)};
  std::ranges::copy(first_state(pipeline.plan), std::back_inserter(operands));
  pipeline.ahead = out.loop(operands, {0, 1, 0}, [&](const Values& arguments) {
    pipeline.ahead.assign(arguments.begin() + 1, arguments.end());
    produce(pipeline, pipeline.pipe.cursor_at(arguments[0]), false);
    return pipeline.ahead;
  });
}

void Pipeliner::emit_loop(Pipeline& pipeline) {
  const LoopPlan& plan = pipeline.plan;
  const Op& old = *plan.loop;
  const Region& body = old.regions[0];
  const auto with_state = [&](Values values, const Progress& progress) {
    progress.append_to(values);
    values.insert(values.end(), pipeline.ahead.begin(), pipeline.ahead.end());
    return values;
  };
  const bool takes_turns = plan.turn_starts_at != nullptr;
  if (plan.has_short_turns && !pipeline.continues) pipeline.pipe.end_turn(plan, out.boolean(false));
  const Values first = renamed(std::span(old.operands).subspan(kLoopBounds));
  const Values results =
      repeat(old, takes_turns ? LoopRole::PingPong : LoopRole::Pipelined,
             with_state(first, pipeline.progress), [&](const Values& arguments) {
               bind(body.arguments, arguments);
               const auto state = std::span(arguments).subspan(body.arguments.size());
               pipeline.progress = Progress::from(state);
               pipeline.ahead.assign(state.begin() + Progress::kValues, state.end());
               emit_body(pipeline);
               return with_state(renamed(body.yielded()), pipeline.pipe.next(pipeline.progress));
             });
  bind(old.results, results);
  pipeline.progress = Progress::from(std::span(results).subspan(old.results.size()));
  if (takes_turns && !plan.has_short_turns) pipeline.pipe.end_turn(plan, out.boolean(true));
  if (!plan.crossing.empty()) out.effect(Opcode::MmaWait, {}, {0});
}

void Pipeliner::emit_body(Pipeline& pipeline) {
  const LoopPlan& plan = pipeline.plan;
  const PipeBuilder& pipe = pipeline.pipe;
  const Progress& progress = pipeline.progress;
  if (plan.has_copies()) {
    pipe.wait_for_copies(plan, plan.stages - 2);
    if (pipe.threads_read_tma() || std::ranges::any_of(plan.loads, feeds_wgmma_by_copy)) {
      out.effect(Opcode::FenceShared, {});
    }
    out.effect(Opcode::SyncShared, {});
  }
  if (plan.refill_after == nullptr) refill(pipeline);
  if (plan.has_tma()) pipe.wait(progress.cursor);
  for (const Op& op : plan.loop->regions[0].ops) {
    out.set_location(op.location);
    if (&op == plan.turn_starts_at) pipe.wait_for_turn(plan, progress.turn);
    if (op.code != Opcode::Yield) consume(pipeline, op);
    if (&op != plan.refill_after) continue;
    if (plan.turn_starts_at != nullptr) {
      // With two products, the first wgmma of all is in no turn.
      pipe.end_turn(plan, plan.has_short_turns ? out.boolean(true)
                                               : out.compare(Predicate::Ne, progress.turn, 0));
    }
    refill(pipeline);
  }
}

void Pipeliner::consume(const Pipeline& pipeline, const Op& op) {
  const LoopPlan& plan = pipeline.plan;
  for (size_t i = 0; i < plan.loads.size(); ++i) {
    const PipelinedLoad& load = plan.loads[i];
    if (&op != load.op && &op != load.store) continue;
    const Type tile = function.type(load.op->result());
    const Value view = out.make(Opcode::Stage, tile.as(Kind::View),
                                {pipeline.pipe.buffer(i), pipeline.progress.cursor});
    if (&op == load.store) return bind(op.result(), view);
    return bind(op.result(), filled(load, out.make(Opcode::SharedLoad, tile, {view})));
  }
  if (std::ranges::count(plan.crossing, &op) == 0) return rewrite(op);
  Op mma = op;
  mma.attributes[kMmaCrosses] = 1;
  copy(mma);
}

void Pipeliner::refill(Pipeline& pipeline) {
  const LoopPlan& plan = pipeline.plan;
  if (!plan.crossing.empty()) {
    // All wgmmas but the one just started are the previous iteration's.
    out.effect(Opcode::MmaWait, {}, {plan.running_at_refill});
    if (plan.has_copies()) out.effect(Opcode::SyncShared, {});
  }
  // With cp.async, the barrier has freed the stage.
  if (!plan.has_copies()) {
    release(pipeline, pipeline.continues
                          ? out.compare(Predicate::Ne, pipeline.progress.iteration, 0)
                          : out.boolean(true));
  }
  if (pipeline.ahead.empty()) return;
  const Value cursor = pipeline.pipe.moved(Opcode::CursorAhead, pipeline.progress.cursor);
  produce(pipeline, cursor, !plan.has_copies());
}

void Pipeliner::release(const Pipeline& pipeline, Value condition) {
  if (pipeline.pipe.threads_read_tma()) out.effect(Opcode::FenceShared, {});
  pipeline.pipe.release(pipeline.progress.cursor, condition);
}

void Pipeliner::produce(Pipeline& pipeline, Value cursor, bool acquires) {
  const LoopPlan& plan = pipeline.plan;
  const PipeBuilder& pipe = pipeline.pipe;
  pipeline.ahead = advance(plan, pipeline.ahead, [&](Value exists) {
    if (plan.has_copies()) start_copies(pipeline, cursor, exists);
    if (!plan.has_tma()) return;
    Op by_one_warp{.code = Opcode::FirstWarp, .operands = {pipe.warp(), exists}};
    by_one_warp.regions.push_back(out.branch([&] {
      const std::vector<TmaCorner> corners = corners_of(plan);
      if (acquires) pipe.acquire(cursor);
      pipe.load(plan, corners, cursor);
    }));
    out.add(std::move(by_one_warp), {});
  });
}

void Pipeliner::start_copies(const Pipeline& pipeline, Value cursor, Value exists) {
  for (size_t i = 0; i < pipeline.plan.loads.size(); ++i) {
    const PipelinedLoad& load = pipeline.plan.loads[i];
    if (load.tma) continue;
    const Values operands = renamed(load.op->operands);
    const Masking masking = load.has_tail ? Masking::Tail : Masking::Whole;
    out.set_location(load.op->location);
    out.make(Opcode::CopyAsync, function.type(load.op->result()).as(Kind::View),
             {operands[0], only_if(exists, operands[1]), pipeline.pipe.buffer(i), cursor},
             {load.inner_axis, load.vector, attribute(masking)});
  }
  out.effect(Opcode::CpCommit, {});
}

std::vector<TmaCorner> Pipeliner::corners_of(const LoopPlan& plan) {
  std::vector<TmaCorner> corners;
  for (const PipelinedLoad& load : plan.loads) {
    if (!load.tma) continue;
    corners.push_back(find_corner(out, *load.tma, [&](Value old) { return renamed(old); }));
  }
  return corners;
}

void build_pipelines(Function& function, const Context& context, const Plan& plan) {
  if (plan.producers) {
    specialise_warps(function, plan, *plan.producers);
  } else if (context.target.async_copy) {
    Pipeliner(function, plan).run();
  } else {
    prefetch_into_registers(function, plan.loops);
  }
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
