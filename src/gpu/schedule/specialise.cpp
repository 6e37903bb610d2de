// Writes the kernel twice, once for each role. One pipe runs on through all the main loops.

#include <algorithm>

#include "gpu/schedule/pipeline.h"

namespace despina::gpu {

using namespace ir;

namespace {

class Specialiser final : public Pipeliner {
 public:
  Specialiser(Function& function, const Plan& plan, const ProducerPlan& producers)
      : Pipeliner(function, plan), plan_(producers), pipe_(open_pipe()), progress_(pipe_.start()) {}

  void specialise() {
    const RegisterSplit& registers = plan_.registers;
    function.producer_threads = registers.producer_threads;
    function.registers = registers.initial;
    const Values& parameters = function.body.arguments;
    bind(parameters, parameters);
    Op roles{.code = Opcode::Specialise, .attributes = {registers.producers, registers.consumers}};
    roles.regions.push_back(out.branch([&] { produce_region(function.body, progress_.cursor); }));
    roles.regions.push_back(out.branch([&] { inline_region(function.body, parameters); }));
    out.set_location(plan_.main_loops[0].loop->location);
    out.add(std::move(roles), {});
    out.finish();
  }

 private:
  PipeBuilder open_pipe() {
    out.set_location(plan_.main_loops[0].loop->location);
    return {out, plan_.main_loops};
  }

  const LoopPlan* main_loop(const Op& op) const {
    const auto found = std::ranges::find(plan_.main_loops, &op, &LoopPlan::loop);
    return found == plan_.main_loops.end() ? nullptr : &*found;
  }

  static LoopRole role_of_tiles(const Op& loop) {
    return role_of(loop) == LoopRole::Grid ? LoopRole::Grid : LoopRole::Tiles;
  }

  /// Only one of the producer warps is left by then.
  void meet_before(const Op& op) {
    if (!plan_.meetings.contains(&op)) return;
    out.effect(Opcode::Meet, {}, {function.block.threads() + function.block.lanes()});
  }

  // ---- The producer. Each of these takes its cursor and returns the next. ----

  Value produce_region(const Region& region, Value cursor) {
    for (const Op& op : region.ops) {
      out.set_location(op.location);
      meet_before(op);
      if (&op == plan_.tile_loop) {
        cursor = produce_tiles(op, cursor);
      } else if (const LoopPlan* plan = main_loop(op)) {
        cursor = produce_loop(*plan, cursor);
      } else if (plan_.prefetched.contains(&op)) {
        prefetch(plan_.prefetched.at(&op));
      } else if (plan_.computed.contains(&op)) {
        copy(op);
      }
    }
    return cursor;
  }

  Value produce_tiles(const Op& loop, Value cursor) {
    const Region& body = loop.regions[0];
    return repeat(loop, role_of_tiles(loop), {cursor}, [&](const Values& arguments) {
      bind(body.arguments[0], arguments[0]);
      return Values{produce_region(body, arguments[1])};
    })[0];
  }

  Value produce_loop(const LoopPlan& plan, Value first) {
    const Region& body = plan.loop->regions[0];
    if (plan.needs_global_fence) out.effect(Opcode::FenceGlobal, {});
    Values carried = first_carried(plan);
    carried.insert(carried.begin(), first);
    carried = repeat(*plan.loop, LoopRole::Pipelined, carried, [&](const Values& arguments) {
      bind(body.arguments[0], arguments[0]);
      const Value cursor = arguments[1];
      auto argument = arguments.begin() + 2;
      for (const size_t i : plan.addressing.carried) bind(body.arguments[1 + i], *argument++);
      for (const Op* op : plan.addressing.ops) {
        out.set_location(op->location);
        copy(*op);
      }
      const std::vector<TmaCorner> corners = corners_of(plan);
      pipe_.acquire(cursor);
      pipe_.load(plan, corners, cursor);

      Values yielded = {pipe_.moved(Opcode::CursorNext, cursor)};
      for (const size_t i : plan.addressing.carried) yielded.push_back(renamed(body.yielded()[i]));
      return yielded;
    });
    auto result = carried.begin() + 1;
    for (const size_t i : plan.addressing.carried) bind(plan.loop->results[i], *result++);
    return carried[0];
  }

  void prefetch(const TmaTile& tile) {
    const TmaCorner corner = find_corner(out, tile, [&](Value old) { return renamed(old); });
    out.effect(Opcode::TmaPrefetch, corner.after({corner.is_open}),
               {corner.map, tile.axes[0].size, tile.axes[1].size});
  }

  // ---- The consumers ----

  void rewrite(const Op& op) override {
    meet_before(op);
    if (&op == plan_.tile_loop) return consume_tiles(op);
    if (const LoopPlan* plan = main_loop(op)) return consume_loop(*plan);
    Pipeliner::rewrite(op);
  }

  void leave(const Region& region) override { meet_before(region.ops.back()); }

  /// In a tile loop the last stage is released at once, so that the whole pipe can be refilled
  /// while the result is worked out.
  void consume_loop(const LoopPlan& plan) {
    const bool repeats = plan_.tile_loop != nullptr;
    Pipeline pipeline{plan, pipe_, {progress_.cursor, out.i32(0)}, {}, repeats};
    emit_loop(pipeline);
    progress_ = pipeline.progress;
    if (repeats) {
      release(pipeline, out.compare(Predicate::Ne, progress_.iteration, 0));
    } else if (&plan == &plan_.main_loops.back()) {
      pipe_.close();
    }
  }

  void consume_tiles(const Op& old) {
    pipe_.release(progress_.cursor, out.boolean(true));
    Values carried = renamed(std::span(old.operands).subspan(kLoopBounds));
    carried.push_back(progress_.cursor);
    bind(old.results, repeat(old, role_of_tiles(old), carried, [&](const Values& arguments) {
           progress_.cursor = arguments.back();
           Values yielded = inline_region(old.regions[0], arguments);
           yielded.push_back(progress_.cursor);
           return yielded;
         }));
    pipe_.close();
  }

  const ProducerPlan& plan_;
  const PipeBuilder pipe_;
  Progress progress_;
};

}  // namespace

void specialise_warps(Function& function, const Plan& plan, const ProducerPlan& producers) {
  Specialiser(function, plan, producers).specialise();
}

}  // namespace despina::gpu
