// With S stages, a prologue fills S - 1 slots. Each iteration then waits for its own slot, and
// refills the one that the iteration before it read with the tiles of the iteration S - 1 ahead.

#include <algorithm>

#include "gpu/describe.h"
#include "gpu/dot_plan.h"
#include "gpu/ring.h"
#include "gpu/run_ahead.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;
using opt::kLoopBounds;
using RegionKind = opt::Folder::RegionKind;

namespace {

/// Where an iteration is in the ring. The phase flips each time round.
struct Cursor {
  static constexpr size_t kValues = 4;

  Value slot;
  Value previous_slot;
  Value phase;
  Value iteration;
};

/// One loop while it is being rewritten.
struct Pipeline {
  const Op& loop;
  PipelinePlan plan;
  std::vector<int> buffers;  ///< One for each stream.
  std::optional<RingSignals> signals;
  Values ahead;  ///< The state of the iteration to fetch next.
  Cursor cursor;
};

class Pipeliner final : public RunAhead {
 public:
  Pipeliner(Function& function, Staging& staging, const Target& target, Block block,
            const PipelineOptions& options, Remarks* remarks)
      : RunAhead(function, staging, target, block, options),
        remarks_(remarks),
        staging_(staging),
        block_(block) {}

 private:
  void rewrite(const Op& op) override {
    if (op.code != Opcode::For) return copy(op);
    Pipeline pipeline{op, plan_pipeline(context(), op)};
    if (remarks_ != nullptr) describe_pipeline(op, pipeline.plan, *remarks_);
    if (pipeline.plan.streams.empty()) return copy(op);
    make_rings(pipeline);
    emit_prologue(pipeline);
    emit_loop(pipeline);
    emit_epilogue(pipeline);
  }

  void make_rings(Pipeline& pipeline) {
    for (const Stream& stream : pipeline.plan.streams) {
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
    if (pipeline.plan.has_boxes()) {
      pipeline.signals.emplace(out, staging_, block_, pipeline.plan.stages,
                               pipeline.plan.turn_starts_at != nullptr);
    } else if (out.depth() > 0) {
      // An enclosing loop may still be reading the ring from the last time.
      out.effect(Opcode::Barrier, {});
    }
  }

  void emit_prologue(Pipeline& pipeline) {
    pipeline.ahead = first_state(pipeline.loop, pipeline.plan.producer);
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

  void emit_loop(Pipeline& pipeline) {
    const Op& old = pipeline.loop;
    const Region& body = old.regions[0];
    Op loop{.code = Opcode::For, .operands = renamed(old.operands), .attributes = old.attributes};
    const auto carry_ring = [&](Values& values, const Cursor& cursor) {
      values.insert(values.end(),
                    {cursor.slot, cursor.previous_slot, cursor.phase, cursor.iteration});
      values.insert(values.end(), pipeline.ahead.begin(), pipeline.ahead.end());
    };
    carry_ring(loop.operands,
               {out.i32(0), out.i32(pipeline.plan.stages - 1), out.i32(0), out.i32(0)});
    const std::vector<Type> types = out.types_of(std::span(loop.operands).subspan(kLoopBounds - 1));

    const Values arguments = out.open_region(RegionKind::Loop, types);
    bind(body.arguments, arguments);
    const auto ring = arguments.begin() + std::ssize(body.arguments);
    const Cursor cursor = pipeline.cursor = {ring[0], ring[1], ring[2], ring[3]};
    pipeline.ahead.assign(ring + Cursor::kValues, arguments.end());
    emit_body(pipeline);

    const Value next = out.binary(Opcode::Add, cursor.slot, 1);
    const Value wraps = out.compare(Predicate::Eq, next, pipeline.plan.stages);
    Values yielded = renamed(body.yielded());
    carry_ring(yielded,
               {out.select(wraps, out.i32(0), next), cursor.slot,
                out.binary(Opcode::Xor, cursor.phase, out.cast(Opcode::ZExt, wraps, Scalar::I32)),
                out.binary(Opcode::Add, cursor.iteration, 1)});
    loop.regions.push_back(out.close_region(yielded));
    out.set_location(old.location);
    bind(old.results, out.add(std::move(loop), std::span(types).subspan(1)));
  }

  void emit_body(Pipeline& pipeline) {
    const PipelinePlan& plan = pipeline.plan;
    const Cursor& cursor = pipeline.cursor;
    if (plan.has_copies()) {
      out.effect(Opcode::WaitCopies, {}, {plan.stages - 2});
      out.effect(Opcode::Barrier, {});
    }
    if (plan.refill_after == nullptr) refill(pipeline);
    if (pipeline.signals) pipeline.signals->wait_until_full(cursor.slot, cursor.phase);
    for (const Op& op : pipeline.loop.regions[0].ops) {
      out.set_location(op.location);
      if (&op == plan.turn_starts_at) pipeline.signals->wait_for_turn(cursor.iteration);
      if (op.code != Opcode::Yield) consume(pipeline, op);
      if (&op != plan.refill_after) continue;
      if (plan.turn_starts_at != nullptr) pipeline.signals->end_turn(cursor.iteration);
      refill(pipeline);
    }
  }

  void consume(const Pipeline& pipeline, const Op& op) {
    for (size_t i = 0; i < pipeline.buffers.size(); ++i) {
      const Stream& stream = pipeline.plan.streams[i];
      const Attributes buffer = {pipeline.buffers[i]};
      if (&op == stream.stage) return;
      if (&op != stream.load && (op.code != Opcode::Staged || op.attributes != buffer)) continue;
      const Value tile =
          out.make(Opcode::Staged, function.type(op.result()), {pipeline.cursor.slot}, buffer);
      return bind(op.result(), filled(stream, tile));
    }
    if (!pipeline.plan.crossing.contains(&op)) return rewrite(op);
    Op dot = op;
    dot.attributes[kDotCrosses] = 1;
    copy(dot);
  }

  void refill(Pipeline& pipeline) {
    const PipelinePlan& plan = pipeline.plan;
    if (!plan.crossing.empty()) {
      // All dots but the one just started are the previous iteration's.
      out.effect(Opcode::GroupMmaWait, {}, {plan.running_at_refill});
      if (plan.has_copies()) out.effect(Opcode::Barrier, {});
    }
    if (pipeline.signals && !plan.has_copies())
      pipeline.signals->announce_arrival(pipeline.cursor.slot);
    produce(pipeline, pipeline.cursor.previous_slot, !plan.has_copies());
  }

  /// Starts fetching the iteration `pipeline.ahead` into `slot`, and moves on to the next.
  void produce(Pipeline& pipeline, Value slot, bool awaits_arrivals) {
    pipeline.ahead =
        advance(pipeline.loop, pipeline.plan.producer, pipeline.ahead, [&](Value exists) {
          start_copies(pipeline, slot, exists);
          start_boxes(pipeline, slot, exists, awaits_arrivals);
        });
  }

  void start_copies(const Pipeline& pipeline, Value slot, Value exists) {
    if (!pipeline.plan.has_copies()) return;
    for (size_t i = 0; i < pipeline.buffers.size(); ++i) {
      const Stream& stream = pipeline.plan.streams[i];
      if (stream.box) continue;
      const Values operands = renamed(stream.load->operands);
      out.set_location(stream.load->location);
      out.effect(Opcode::StageAsync, {operands[0], only_if(exists, operands[1]), slot},
                 {pipeline.buffers[i]});
    }
    out.effect(Opcode::CommitCopies, {});
  }

  void start_boxes(const Pipeline& pipeline, Value slot, Value exists, bool awaits_arrivals) {
    if (!pipeline.signals) return;
    const RingSignals& signals = *pipeline.signals;
    out.when(out.binary(Opcode::And, signals.is_first_warp(), exists), [&] {
      const auto current = [&](Value old) { return renamed(old); };
      std::vector<RingSignals::Fetch> fetches;
      for (size_t i = 0; i < pipeline.buffers.size(); ++i) {
        const std::optional<Box>& box = pipeline.plan.streams[i].box;
        if (box) fetches.push_back({pipeline.buffers[i], place_box(out, *box, current)});
      }
      if (awaits_arrivals) signals.wait_for_arrivals(pipeline.cursor.slot, pipeline.cursor.phase);
      signals.fetch(fetches, slot);
    });
  }

  void emit_epilogue(const Pipeline& pipeline) {
    if (pipeline.plan.turn_starts_at != nullptr) pipeline.signals->end_turn(out.i32(1));
    if (!pipeline.plan.crossing.empty()) out.effect(Opcode::GroupMmaWait, {}, {0});
    if (pipeline.plan.has_copies()) out.effect(Opcode::WaitCopies, {}, {0});
    if (pipeline.signals) pipeline.signals->close();
  }

  Remarks* const remarks_;
  Staging& staging_;
  const Block block_;
};

}  // namespace

void pipeline_loops(Function& function, Staging& staging, const Target& target, Block block,
                    const PipelineOptions& options, Remarks* remarks) {
  Pipeliner(function, staging, target, block, options, remarks).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
