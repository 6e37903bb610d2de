// Writes the kernel once for each role. One pipe runs on through all the main loops.

#include <algorithm>

#include "gpu/schedule/pipeline.h"
#include "gpu/schedule/sum_pipe.h"

namespace despina::gpu {

using namespace ir;

namespace {

class Specialiser final : public Pipeliner {
 public:
  Specialiser(Function& function, const Plan& plan, const ProducerPlan& producers)
      : Pipeliner(function, plan), plan_(producers), pipe_(open_pipe()), progress_(pipe_.start()) {
    if (!producers.has_multiplier()) return;
    progress_.cursor = sums_.emplace(out, producers).start();
  }

  void specialise() {
    const RegisterSplit& registers = plan_.registers;
    function.producer_threads = registers.producer_threads;
    function.registers = registers.initial;
    const Values& parameters = function.body.arguments;
    bind(parameters, parameters);
    const Value first = pipe_.start().cursor;
    Op roles{.code = Opcode::Specialise, .attributes = {registers.producers, registers.consumers}};
    roles.regions.push_back(out.branch([&] { produce_region(function.body, first); }));
    if (sums_) {
      const Values cursors = {first, progress_.cursor};
      roles.regions.push_back(out.branch([&] { multiply_region(function.body, cursors, *sums_); }));
    }
    roles.regions.push_back(out.branch([&] {
      inline_region(function.body, parameters);
      if (!sums_) return;
      pipe_.close();
      sums_->close();
    }));
    out.set_location(plan_.main_loops[0].loop->location);
    out.add(std::move(roles), {});
    out.finish();
  }

 private:
  PipeBuilder open_pipe() {
    out.set_location(plan_.main_loops[0].loop->location);
    return {out, plan_.main_loops, plan_.has_multiplier()};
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

  // ---- The multiplier. It has a cursor in the pipe of operands, and one in that of sums. ----

  Values multiply_region(const Region& region, const Values& cursors, const SumPipe& sums) {
    for (const Op& op : region.ops) {
      out.set_location(op.location);
      if (const LoopPlan* plan = main_loop(op)) return multiply_loop(*plan, cursors, sums);
      if (plan_.computed.contains(&op)) copy(op);
      if (&op != plan_.tile_loop) continue;
      return repeat(op, role_of_tiles(op), cursors, [&](const Values& arguments) {
        bind(op.regions[0].arguments[0], arguments[0]);
        return multiply_region(op.regions[0], {arguments[1], arguments[2]}, sums);
      });
    }
    internal_error("a multiplier has no main loop");
  }

  Values multiply_loop(const LoopPlan& plan, const Values& cursors, const SumPipe& sums) {
    if (plan_.tile_loop != nullptr) sums.acquire(cursors[1]);
    const auto step = [&](const Values& arguments) {
      const Value cursor = arguments[1];
      pipe_.wait(cursor);
      for (const Op& op : plan.loop->regions[0].ops) {
        out.set_location(op.location);
        const auto load = std::ranges::find(plan.loads, &op, &PipelinedLoad::store);
        if (load != plan.loads.end()) {
          const Value buffer = pipe_.buffer(load - plan.loads.begin());
          bind(op.result(), out.make(Opcode::Stage, function.type(op.result()), {buffer, cursor}));
        } else if (gives_view(op)) {
          copy(op);
        } else if (is_mma(op)) {
          sums.multiply(op, renamed(std::span(op.operands).first(2)), cursors[1], arguments[2]);
        }
      }
      pipe_.commit(cursor);
      return Values{pipe_.moved(Opcode::CursorNext, cursor), out.boolean(true)};
    };
    const Values last =
        repeat(*plan.loop, LoopRole::Pipelined, {cursors[0], out.boolean(false)}, step);
    sums.commit(cursors[1]);
    return {last[0], sums.next(cursors[1])};
  }

  bool gives_view(const Op& op) const {
    return !op.results.empty() && function.type(op.result()).kind() == Kind::View;
  }

  // ---- The consumers ----

  /// They run the rest of the multiplier's loop, should anything need its other results.
  void take_sums(const LoopPlan& plan, const SumPipe& sums) {
    const Op& loop = *plan.loop;
    const Region& body = loop.regions[0];
    const Values carried = renamed(std::span(loop.operands).subspan(kLoopBounds));
    bind(loop.results, repeat(loop, LoopRole::Plain, carried, [&](const Values& arguments) {
           bind(body.arguments, arguments);
           for (const Op& op : std::span(body.ops).first(body.ops.size() - 1)) {
             if (is_mma(op)) {
               bind(op.result(), renamed(op.operands[2]));
             } else if (!gives_view(op)) {
               copy(op);
             }
           }
           return renamed(body.yielded());
         }));
    out.set_location(loop.location);
    const Value has_run = first_state(plan).back();
    const Values tiles = sums.take(progress_.cursor, pipe_.buffers(), has_run);
    for (size_t i = 0; i < tiles.size(); ++i) bind(loop.results[plan_.sums[i].position], tiles[i]);
    if (plan_.tile_loop == nullptr) return;
    progress_.cursor = sums.next(progress_.cursor);
    sums.release(progress_.cursor);
  }

  void rewrite(const Op& op) override {
    meet_before(op);
    if (&op == plan_.tile_loop) return consume_tiles(op);
    if (const LoopPlan* plan = main_loop(op)) {
      return sums_ ? take_sums(*plan, *sums_) : consume_loop(*plan);
    }
    Pipeliner::rewrite(op);
  }

  void leave(const Region& region) override { meet_before(region.ops.back()); }

  /// In a tile loop the last stage is released at once, so that the whole pipe can be refilled
  /// while the result is worked out.
  void consume_loop(const LoopPlan& plan) {
    const bool repeats = plan_.tile_loop != nullptr;
    Pipeline pipeline{plan,
                      pipe_,
                      {progress_.cursor, out.i32(0), repeats ? progress_.turn : out.i32(0)},
                      {},
                      repeats};
    emit_loop(pipeline);
    progress_ = pipeline.progress;
    if (repeats) {
      release(pipeline, out.compare(Predicate::Ne, progress_.iteration, 0));
    } else if (&plan == &plan_.main_loops.back()) {
      pipe_.close();
    }
  }

  void consume_tiles(const Op& old) {
    if (sums_) {
      sums_->release(progress_.cursor);
    } else {
      pipe_.release(progress_.cursor, out.boolean(true));
    }
    if (plan_.main_loops[0].has_short_turns)
      pipe_.end_turn(plan_.main_loops[0], out.boolean(false));
    Values carried = renamed(std::span(old.operands).subspan(kLoopBounds));
    progress_.append_to(carried);
    bind(old.results, repeat(old, role_of_tiles(old), carried, [&](const Values& arguments) {
           progress_ = Progress::from(std::span(arguments).last(Progress::kValues));
           Values yielded = inline_region(old.regions[0], arguments);
           progress_.append_to(yielded);
           return yielded;
         }));
    if (!sums_) pipe_.close();
  }

  const ProducerPlan& plan_;
  const PipeBuilder pipe_;
  std::optional<SumPipe> sums_;
  Progress progress_;  ///< The consumers'. With a multiplier, it is in the pipe of sums.
};

}  // namespace

void specialise_warps(Function& function, const Plan& plan, const ProducerPlan& producers) {
  Specialiser(function, plan, producers).specialise();
}

}  // namespace despina::gpu
