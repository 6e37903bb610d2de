// Where there are fetchers, they do all the filling, and one ring runs on through all the
// main_loops.

#include <algorithm>

#include "gpu/plan/describe.h"
#include "gpu/schedule/pipeline.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;
using ir::kLoopBounds;

namespace {

class FetchingPipeliner final : public Pipeliner {
 public:
  using Pipeliner::Pipeliner;

 private:
  void enter(const Region& region) override {
    if (plan_ && &region == &function.body) start_fetchers();
  }

  void rewrite(const Op& op) override {
    meet_before(op);
    if (plan_ && &op == plan_->rounds) return emit_rounds(op);
    if (plan_ && std::ranges::count(plan_->main_loops, &op, &MainLoop::loop) != 0)
      return emit_leg(op);
    Pipeliner::rewrite(op);
  }

  void leave(const Region& region) override { meet_before(region.ops.back()); }

  /// Only one warp of the fetchers is left by then.
  void meet_before(const Op& op) {
    if (!plan_ || !plan_->meetings.contains(&op)) return;
    out.effect(Opcode::Meet, {}, {context().block.threads() + context().target.lanes()});
  }

  void start_fetchers() {
    if (remarks != nullptr) describe_fetchers(*plan_, *remarks);
    function.producer_threads = plan_->crew.producer_threads;
    function.registers = plan_->crew.registers;
    turn_to(0);
    out.set_location(fetched_.loop->location);
    const auto takes_turns = [](const MainLoop& leg) { return leg.plan.turn_starts_at != nullptr; };
    const bool has_turns = std::ranges::any_of(plan_->main_loops, takes_turns);
    make_rings(fetched_, has_turns ? static_cast<int>(plan_->main_loops.size()) : 0);
    fetched_.threads_read_ring = std::ranges::any_of(
        plan_->main_loops, [](const MainLoop& leg) { return leg.plan.threads_read_boxes; });
    out.effect(Opcode::Meet, {}, {context().block.threads() + function.producer_threads});
    Values cursor;
    fetched_.cursor.append_to(cursor);
    branch_to_fetchers(out, context().block, plan_->crew,
                       [&] { fetch_region(function.body, cursor); });
  }

  /// Takes and returns the values of the fetchers' cursor, as the next two do.
  Values fetch_region(const Region& region, Values cursor) {
    for (const Op& op : region.ops) {
      out.set_location(op.location);
      meet_before(op);
      const auto leg = std::ranges::find(plan_->main_loops, &op, &MainLoop::loop);
      if (&op == plan_->rounds) {
        cursor = fetch_rounds(op, cursor);
      } else if (leg != plan_->main_loops.end()) {
        turn_to(leg - plan_->main_loops.begin());
        cursor = fetch_leg(fetched_, cursor);
      } else if (plan_->prefetched.contains(&op)) {
        prefetch(plan_->prefetched.at(&op));
      } else if (plan_->computed.contains(&op)) {
        copy(op);
      }
    }
    return cursor;
  }

  Values fetch_rounds(const Op& rounds, const Values& cursor) {
    return repeat(rounds, cursor, [&](const Values& arguments) {
      bind(rounds.regions[0].arguments[0], arguments[0]);
      return fetch_region(rounds.regions[0], {arguments.begin() + 1, arguments.end()});
    });
  }

  void turn_to(size_t leg) {
    fetched_.leg = static_cast<int>(leg);
    fetched_.loop = plan_->main_loops[leg].loop;
    fetched_.plan = plan_->main_loops[leg].plan;
  }

  Values fetch_leg(const Pipeline& pipeline, Values carried) {
    const Slice& slice = pipeline.plan.producer;
    const Region& body = pipeline.loop->regions[0];
    if (pipeline.plan.needs_global_fence) out.effect(Opcode::FenceGlobal, {});
    const Values first = first_carried(*pipeline.loop, slice);
    carried.insert(carried.end(), first.begin(), first.end());
    carried = repeat(*pipeline.loop, carried, [&](const Values& arguments) {
      bind(body.arguments[0], arguments[0]);
      const Cursor cursor = Cursor::from(std::span(arguments).subspan(1));
      for (size_t i = 0; i < slice.carried.size(); ++i) {
        bind(body.arguments[1 + slice.carried[i]], arguments[1 + Cursor::kValues + i]);
      }
      for (const Op* op : slice.ops) {
        out.set_location(op->location);
        copy(*op);
      }
      const std::vector<RingSignals::Fetch> fetches = boxes_of(pipeline);
      // A slot is free once all have moved on to the next, a turn of the ring ago.
      const Cursor next = advanced(cursor, pipeline.plan.stages);
      pipeline.signals->wait_for_arrivals(next.slot, out.binary(Opcode::Xor, next.phase, 1));
      pipeline.signals->fetch(fetches, cursor.slot);

      Values yielded;
      next.append_to(yielded);
      for (const size_t i : slice.carried) yielded.push_back(renamed(body.yielded()[i]));
      return yielded;
    });
    for (size_t i = 0; i < slice.carried.size(); ++i) {
      bind(pipeline.loop->results[slice.carried[i]], carried[Cursor::kValues + i]);
    }
    carried.resize(Cursor::kValues);
    return carried;
  }

  void prefetch(const TmaTile& box) {
    const PlacedBox placed = place_box(out, box, [&](Value old) { return renamed(old); });
    const Value elected = out.make(Opcode::Elect, Scalar::I1, {});
    for (const BoxPiece& piece : pieces_of(out, box, placed)) {
      Values operands = {out.binary(Opcode::And, elected, placed.is_open)};
      operands.insert(operands.end(), piece.coordinates.begin(), piece.coordinates.end());
      out.effect(Opcode::TensorPrefetch, operands, {placed.map});
    }
  }

  void emit_leg(const Op& old) {
    const std::vector<MainLoop>& main_loops = plan_->main_loops;
    turn_to(std::ranges::find(main_loops, &old, &MainLoop::loop) - main_loops.begin());
    fetched_.cursor.iteration = out.i32(0);
    emit_loop(fetched_);
    if (fetched_.arrives_between_legs) {
      announce_arrival(fetched_, out.compare(Predicate::Ne, fetched_.cursor.iteration, 0));
    }
    if (plan_->rounds == nullptr && &old == main_loops.back().loop) fetched_.signals->close();
  }

  void emit_rounds(const Op& old) {
    Pipeline& pipeline = fetched_;
    // Then the whole ring can be refilled while a round's result is worked out.
    pipeline.arrives_between_legs = true;
    pipeline.signals->announce_arrival(pipeline.cursor.slot, out.boolean(true));
    Values carried = renamed(std::span(old.operands).subspan(kLoopBounds));
    pipeline.cursor.append_to(carried);
    const Values results = repeat(old, carried, [&](const Values& arguments) {
      pipeline.cursor = Cursor::from(std::span(arguments).last(Cursor::kValues));
      Values yielded = inline_region(old.regions[0], arguments);
      pipeline.cursor.append_to(yielded);
      return yielded;
    });
    bind(old.results, results);
    pipeline.signals->close();
  }

  const std::optional<ProducerPlan> plan_ = plan_producers(context());
  Pipeline fetched_{.has_fetchers = true};  ///< That of one leg after another.
};

}  // namespace

void pipeline_loops(Function& function, Staging& staging, const Target& target, Block block,
                    const PipelineOptions& options, Remarks* remarks) {
  FetchingPipeliner(function, staging, target, block, options, remarks).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
