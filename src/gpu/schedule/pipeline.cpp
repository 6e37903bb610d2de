#include "gpu/schedule/pipeline.h"

#include "gpu/mma/mma.h"
#include "gpu/plan/describe.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;
using ir::kLoopBounds;
using RegionKind = ir::Folder::RegionKind;

void Pipeliner::rewrite(const Op& op) {
  if (op.code != Opcode::For) return copy(op);
  Pipeline pipeline{&op, plan_pipeline(context(), op)};
  if (remarks != nullptr) describe_pipeline(op, pipeline.plan, *remarks);
  if (pipeline.plan.loads.empty()) return copy(op);
  pipeline.threads_read_ring = pipeline.plan.threads_read_boxes;
  make_rings(pipeline, pipeline.plan.turn_starts_at != nullptr ? 1 : 0);
  // An enclosing loop may still be reading the ring from the last time.
  if (pipeline.signals || out.depth() > 0) out.effect(Opcode::SyncStaging, {});
  if (pipeline.plan.needs_global_fence) out.effect(Opcode::FenceGlobal, {});
  emit_prologue(pipeline);
  emit_loop(pipeline);
  if (pipeline.plan.has_copies()) out.effect(Opcode::CpWait, {}, {0});
  if (pipeline.signals) pipeline.signals->close();
}

Values Pipeliner::repeat(const Op& old, const Values& carried,
                         const std::function<Values(const Values&)>& step) {
  Op loop{.code = Opcode::For,
          .operands = renamed(std::span(old.operands).first(kLoopBounds)),
          .attributes = old.attributes};
  loop.operands.insert(loop.operands.end(), carried.begin(), carried.end());
  const std::vector<Type> types = out.types_of(std::span(loop.operands).subspan(kLoopBounds - 1));
  loop.regions.push_back(out.close_region(step(out.open_region(RegionKind::Loop, types))));
  out.set_location(old.location);
  return out.add(std::move(loop), std::span(types).subspan(1));
}

Cursor Pipeliner::advanced(const Cursor& cursor, int stages) {
  const Value next = out.binary(Opcode::Add, cursor.slot, 1);
  const Value wraps = out.compare(Predicate::Eq, next, stages);
  return {out.select(wraps, out.i32(0), next), cursor.slot,
          out.binary(Opcode::Xor, cursor.phase, out.cast(Opcode::ZExt, wraps, Scalar::I32)),
          out.binary(Opcode::Add, cursor.iteration, 1)};
}

void Pipeliner::make_rings(Pipeline& pipeline, int legs_with_turns) {
  for (const PipelinedLoad& stream : pipeline.plan.loads) {
    if (stream.stage == nullptr) {
      staging_.push_back(
          {function.type(stream.load->result()), stream.inner_axis, stream.load->location});
    }
    const int buffer = stream.stage != nullptr ? stream.stage->attribute<int>(0)
                                               : static_cast<int>(staging_.size()) - 1;
    staging_[buffer].slots = pipeline.plan.stages;
    staging_[buffer].is_pipelined = true;
    pipeline.buffers.push_back(buffer);
  }
  pipeline.cursor = {out.i32(0), out.i32(pipeline.plan.stages - 1), out.i32(0), out.i32(0)};
  if (pipeline.plan.has_boxes()) {
    pipeline.signals.emplace(out, staging_, context().block, pipeline.plan.stages, legs_with_turns);
  }
}

void Pipeliner::emit_prologue(Pipeline& pipeline) {
  pipeline.ahead = first_state(*pipeline.loop, pipeline.plan.producer);
  Op loop{.code = Opcode::For,
          .operands = {out.i32(0), out.i32(pipeline.plan.stages - 1), out.i32(1)},
          .attributes = {0, 1, 0}};
  loop.operands.insert(loop.operands.end(), pipeline.ahead.begin(), pipeline.ahead.end());
  const std::vector<Type> types = out.types_of(std::span(loop.operands).subspan(kLoopBounds - 1));
  const Values arguments = out.open_region(RegionKind::Loop, types);
  pipeline.ahead.assign(arguments.begin() + 1, arguments.end());
  produce(pipeline, arguments[0], false);
  loop.regions.push_back(out.close_region(pipeline.ahead));
  pipeline.ahead = out.add(std::move(loop), std::span(types).subspan(1));
}

void Pipeliner::emit_loop(Pipeline& pipeline) {
  const Op& old = *pipeline.loop;
  const Region& body = old.regions[0];
  const auto with_ring = [&](Values values, const Cursor& cursor) {
    cursor.append_to(values);
    values.insert(values.end(), pipeline.ahead.begin(), pipeline.ahead.end());
    return values;
  };
  const Values first = renamed(std::span(old.operands).subspan(kLoopBounds));
  const Values results =
      repeat(old, with_ring(first, pipeline.cursor), [&](const Values& arguments) {
        bind(body.arguments, arguments);
        const auto ring = std::span(arguments).subspan(body.arguments.size());
        pipeline.cursor = Cursor::from(ring);
        pipeline.ahead.assign(ring.begin() + Cursor::kValues, ring.end());
        emit_body(pipeline);
        return with_ring(renamed(body.yielded()), advanced(pipeline.cursor, pipeline.plan.stages));
      });
  bind(old.results, results);
  pipeline.cursor = Cursor::from(std::span(results).subspan(old.results.size()));
  if (pipeline.plan.turn_starts_at != nullptr) pipeline.signals->end_turn(pipeline.leg, out.i32(1));
  if (!pipeline.plan.crossing.empty()) out.effect(Opcode::WgmmaWait, {}, {0});
}

void Pipeliner::emit_body(Pipeline& pipeline) {
  const LoopPlan& plan = pipeline.plan;
  const Cursor& cursor = pipeline.cursor;
  if (plan.has_copies()) {
    out.effect(Opcode::CpWait, {}, {plan.stages - 2});
    if (pipeline.threads_read_ring || copies_need_fence(pipeline)) {
      out.effect(Opcode::FenceShared, {});
    }
    out.effect(Opcode::SyncStaging, {});
  }
  if (plan.refill_after == nullptr) refill(pipeline);
  if (pipeline.signals) pipeline.signals->wait_until_full(cursor.slot, cursor.phase);
  for (const Op& op : pipeline.loop->regions[0].ops) {
    out.set_location(op.location);
    if (&op == plan.turn_starts_at) pipeline.signals->wait_for_turn(pipeline.leg, cursor.iteration);
    if (op.code != Opcode::Yield) consume(pipeline, op);
    if (&op != plan.refill_after) continue;
    if (plan.turn_starts_at != nullptr) pipeline.signals->end_turn(pipeline.leg, cursor.iteration);
    refill(pipeline);
  }
}

bool Pipeliner::copies_need_fence(const Pipeline& pipeline) const {
  for (size_t i = 0; i < pipeline.buffers.size(); ++i) {
    if (!pipeline.plan.loads[i].box && staging_[pipeline.buffers[i]].needs_fence) return true;
  }
  return false;
}

void Pipeliner::consume(const Pipeline& pipeline, const Op& op) {
  for (size_t i = 0; i < pipeline.buffers.size(); ++i) {
    const PipelinedLoad& stream = pipeline.plan.loads[i];
    const Attributes buffer = {pipeline.buffers[i]};
    if (&op == stream.stage) return;
    const bool reads_stage = stream.stage != nullptr && op.code == Opcode::Staged &&
                             op.attributes == stream.stage->attributes;
    if (&op != stream.load && !reads_stage) continue;
    const Value tile =
        out.make(Opcode::Staged, function.type(op.result()), {pipeline.cursor.slot}, buffer);
    return bind(op.result(), filled(stream, tile));
  }
  if (!pipeline.plan.crossing.contains(&op)) return rewrite(op);
  Op dot = op;
  dot.attributes[kDotCrosses] = 1;
  copy(dot);
}

void Pipeliner::refill(Pipeline& pipeline) {
  const LoopPlan& plan = pipeline.plan;
  if (!plan.crossing.empty()) {
    // All dots but the one just started are the previous iteration's.
    out.effect(Opcode::WgmmaWait, {}, {plan.running_at_refill});
    if (plan.has_copies()) out.effect(Opcode::SyncStaging, {});
  }
  if (pipeline.signals && !plan.has_copies()) {
    const Value is_news = pipeline.arrives_between_legs
                              ? out.compare(Predicate::Ne, pipeline.cursor.iteration, 0)
                              : out.boolean(true);
    announce_arrival(pipeline, is_news);
  }
  if (pipeline.has_fetchers) return;
  produce(pipeline, pipeline.cursor.previous_slot, !plan.has_copies());
}

void Pipeliner::announce_arrival(const Pipeline& pipeline, Value condition) {
  if (pipeline.threads_read_ring) out.effect(Opcode::FenceShared, {});
  pipeline.signals->announce_arrival(pipeline.cursor.slot, condition);
}

void Pipeliner::produce(Pipeline& pipeline, Value slot, bool awaits_arrivals) {
  pipeline.ahead =
      advance(*pipeline.loop, pipeline.plan.producer, pipeline.ahead, [&](Value exists) {
        start_copies(pipeline, slot, exists);
        start_boxes(pipeline, slot, exists, awaits_arrivals);
      });
}

void Pipeliner::start_copies(const Pipeline& pipeline, Value slot, Value exists) {
  if (!pipeline.plan.has_copies()) return;
  for (size_t i = 0; i < pipeline.buffers.size(); ++i) {
    const PipelinedLoad& stream = pipeline.plan.loads[i];
    if (stream.box) continue;
    const Values operands = renamed(stream.load->operands);
    out.set_location(stream.load->location);
    out.effect(Opcode::StageAsync, {operands[0], only_if(exists, operands[1]), slot},
               {pipeline.buffers[i], stream.has_tail ? 1 : 0, stream.vector});
  }
  out.effect(Opcode::CpCommit, {});
}

std::vector<RingSignals::Fetch> Pipeliner::boxes_of(const Pipeline& pipeline) {
  const auto current = [&](Value old) { return renamed(old); };
  std::vector<RingSignals::Fetch> fetches;
  for (size_t i = 0; i < pipeline.buffers.size(); ++i) {
    const std::optional<TmaTile>& box = pipeline.plan.loads[i].box;
    if (!box) continue;
    const PlacedBox placed = place_box(out, *box, current);
    fetches.push_back({pipeline.buffers[i], placed.map, pieces_of(out, *box, placed)});
  }
  return fetches;
}

void Pipeliner::start_boxes(const Pipeline& pipeline, Value slot, Value exists,
                            bool awaits_arrivals) {
  if (!pipeline.signals) return;
  const RingSignals& signals = *pipeline.signals;
  out.when(out.binary(Opcode::And, signals.is_first_warp(), exists), [&] {
    const std::vector<RingSignals::Fetch> fetches = boxes_of(pipeline);
    if (awaits_arrivals) signals.wait_for_arrivals(pipeline.cursor.slot, pipeline.cursor.phase);
    signals.fetch(fetches, slot);
  });
}

}  // namespace despina::gpu
