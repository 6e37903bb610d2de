// Loops that carry their next tiles in registers. Each is asked for as soon as the one before it
// has been taken, or has gone to shared memory, and arrives while the iteration works.

#include <algorithm>

#include "gpu/schedule/run_ahead.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;
using ir::kLoopBounds;

namespace {

class Prefetcher final : public RunAhead {
 public:
  using Planner = LoopPlan (*)(const PipelineContext&, const Op& loop);

  Prefetcher(Function& function, const Staging& staging, const Target& target, Block block,
             const PipelineOptions& options, Planner planner)
      : RunAhead(function, staging, target, block, options), planner_(planner) {}

 private:
  /// For each stream, the pointers and the mask of the tile to fetch.
  using Requests = std::vector<std::pair<Value, Value>>;

  void rewrite(const Op& op) override {
    const LoopPlan plan = op.code == Opcode::For ? planner_(context(), op) : LoopPlan{};
    if (plan.loads.empty()) return copy(op);

    Op loop{.code = Opcode::For, .operands = renamed(op.operands), .attributes = op.attributes};
    Values state = first_state(op, plan.producer);
    const Requests first = request_next(op, plan, state);
    loop.operands.insert(loop.operands.end(), state.begin(), state.end());
    for (size_t i = 0; i < first.size(); ++i)
      loop.operands.push_back(load(plan.loads[i], first[i]));

    const std::vector<Type> types = out.types_of(std::span(loop.operands).subspan(kLoopBounds - 1));
    const Values arguments = out.open_region(ir::Folder::RegionKind::Loop, types);
    loop.regions.push_back(out.close_region(emit_body(op, plan, arguments)));
    out.set_location(op.location);
    bind(op.results, out.add(std::move(loop), std::span(types).subspan(1)));
  }

  /// `arguments` are the old loop's, the state, and the loads' tiles. Returns their next values.
  Values emit_body(const Op& loop, const LoopPlan& plan, const Values& arguments) {
    const Region& body = loop.regions[0];
    bind(body.arguments, arguments);
    const auto first_tile = arguments.end() - std::ssize(plan.loads);
    Values state(arguments.begin() + std::ssize(body.arguments), first_tile);
    Values tiles(first_tile, arguments.end());
    const Requests requests = request_next(loop, plan, state);

    for (const Op& op : std::span(body.ops).first(body.ops.size() - 1)) {
      out.set_location(op.location);
      const auto stream = std::ranges::find(plan.loads, &op, &PipelinedLoad::load);
      if (stream == plan.loads.end()) {
        rewrite(op);
      } else {
        bind(op.result(), filled(*stream, tiles[stream - plan.loads.begin()]));
      }
      for (size_t i = 0; i < tiles.size(); ++i) {
        const PipelinedLoad& each = plan.loads[i];
        if (&op == (each.stage != nullptr ? each.stage : each.load))
          tiles[i] = load(each, requests[i]);
      }
    }
    Values yielded = renamed(body.yielded());
    yielded.insert(yielded.end(), state.begin(), state.end());
    yielded.insert(yielded.end(), tiles.begin(), tiles.end());
    return yielded;
  }

  Requests request_next(const Op& loop, const LoopPlan& plan, Values& state) {
    Requests requests;
    state = advance(loop, plan.producer, state, [&](Value exists) {
      for (const PipelinedLoad& stream : plan.loads) {
        const Values& operands = stream.load->operands;
        requests.emplace_back(renamed(operands[0]), only_if(exists, renamed(operands[1])));
      }
    });
    return requests;
  }

  Value load(const PipelinedLoad& stream, std::pair<Value, Value> request) {
    const Type type = function.type(stream.load->result());
    out.set_location(stream.load->location);
    return out.make(Opcode::Load, type, {request.first, request.second, out.constant(type, 0)},
                    stream.load->attributes);
  }

  const Planner planner_;
};

bool is_thick(const Function& function, const Op& loop, Block block) {
  constexpr int64_t kMostCarriedBytes = 128;
  const int64_t bytes = accumulating_effort(function, loop, block).loaded_bytes;
  return bytes >= kThickLoopBytes && bytes <= kMostCarriedBytes;
}

LoopPlan plan_if_thick(const PipelineContext& context, const Op& loop) {
  if (!is_thick(context.function, loop, context.block)) return {};
  return plan_accumulation(context, loop);
}

}  // namespace

void prefetch_loops(Function& function, const Staging& staging, const Target& target, Block block,
                    const PipelineOptions& options) {
  Prefetcher(function, staging, target, block, options, plan_pipeline).run();
  opt::remove_dead_code(function);
}

void prefetch_scalars(Function& function, const Target& target, Block block) {
  const std::vector<int> depths = loop_depths(function);
  bool is_wanted = false;
  walk(function.body, [&](const Op& op) {
    is_wanted |= op.code == Opcode::Load && !function.type(op.result()).is_tile() &&
                 depths[op.result().id] > 0;
  });
  if (!is_wanted) return;
  const Staging none;
  Prefetcher(function, none, target, block, {}, plan_scalars).run();
  opt::remove_dead_code(function);
}

void prefetch_thick_loops(Function& function, const Target& target, Block block) {
  bool is_wanted = false;
  walk(function.body, [&](const Op& op) { is_wanted |= is_thick(function, op, block); });
  if (!is_wanted) return;
  const Staging none;
  Prefetcher(function, none, target, block, {}, plan_if_thick).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
