#include "gpu/schedule/prefetch.h"

#include <algorithm>

#include "gpu/canonicalise/canonicalise.h"
#include "gpu/schedule/run_ahead.h"
#include "gpu/schedule/schedule.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

class Prefetcher final : public RunAhead {
 public:
  Prefetcher(Function& function, std::span<const LoopPlan> plans) : RunAhead(function, plans) {}

 private:
  /// For each load, the pointers and the mask of the tile to fetch.
  using Requests = std::vector<std::pair<Value, Value>>;

  void rewrite(const Op& op) override {
    const LoopPlan* const plan = plan_of(op);
    if (plan == nullptr) return copy(op);

    Values carried = renamed(std::span(op.operands).subspan(kLoopBounds));
    Values state = first_state(*plan);
    const Requests first = request_next(*plan, state);
    carried.insert(carried.end(), state.begin(), state.end());
    for (size_t i = 0; i < first.size(); ++i) carried.push_back(fetch(plan->loads[i], first[i]));
    bind(op.results, repeat(op, LoopRole::Plain, carried,
                            [&](const Values& arguments) { return emit_body(*plan, arguments); }));
  }

  /// `arguments` are the old loop's, the state, and the loads' tiles. Returns their next values.
  Values emit_body(const LoopPlan& plan, const Values& arguments) {
    const Region& body = plan.loop->regions[0];
    bind(body.arguments, arguments);
    const auto first_tile = arguments.end() - std::ssize(plan.loads);
    Values state(arguments.begin() + std::ssize(body.arguments), first_tile);
    Values tiles(first_tile, arguments.end());
    const Requests requests = request_next(plan, state);

    for (const Op& op : std::span(body.ops).first(body.ops.size() - 1)) {
      out.set_location(op.location);
      const auto load = std::ranges::find(plan.loads, &op, &PipelinedLoad::op);
      if (load == plan.loads.end()) {
        rewrite(op);
      } else {
        bind(op.result(), filled(*load, tiles[load - plan.loads.begin()]));
      }
      for (size_t i = 0; i < tiles.size(); ++i) {
        const PipelinedLoad& each = plan.loads[i];
        const Op* const last_use = each.store != nullptr ? each.store : each.op;
        if (&op == last_use) tiles[i] = fetch(each, requests[i]);
      }
    }
    Values yielded = renamed(body.yielded());
    yielded.insert(yielded.end(), state.begin(), state.end());
    yielded.insert(yielded.end(), tiles.begin(), tiles.end());
    return yielded;
  }

  Requests request_next(const LoopPlan& plan, Values& state) {
    Requests requests;
    state = advance(plan, state, [&](Value exists) {
      for (const PipelinedLoad& load : plan.loads) {
        const Values& operands = load.op->operands;
        requests.emplace_back(renamed(operands[0]), only_if(exists, renamed(operands[1])));
      }
    });
    return requests;
  }

  Value fetch(const PipelinedLoad& load, std::pair<Value, Value> request) {
    const Type type = function.type(load.op->result());
    out.set_location(load.op->location);
    return out.make(Opcode::Load, type, {request.first, request.second, out.constant(type, 0)},
                    load.op->attributes);
  }
};

void prefetch_where(Function& function, const Context& context,
                    const std::function<bool(const Op&)>& is_wanted,
                    LoopPlan (*plan_loop)(const Survey&, const Op&)) {
  const Survey survey(function, context);
  std::vector<LoopPlan> plans;
  walk(function.body, [&](const Op& op) {
    if (is_wanted(op)) plans.push_back(plan_loop(survey, op));
  });
  prefetch_into_registers(function, plans);
  opt::remove_dead_code(function);
}

}  // namespace

void prefetch_into_registers(Function& function, std::span<const LoopPlan> plans) {
  Prefetcher(function, plans).run();
}

void prefetch_scalars(Function& function, const Context& context) {
  if (!context.target.async_copy || context.options.num_stages <= 1) return;
  const auto loads_few = [&](const Op& op) {
    return op.code == Opcode::Load &&
           function.type(op.result()).size() <= context.tuning().most_carried_indices;
  };
  const auto is_wanted = [&](const Op& op) {
    return op.code == Opcode::For && std::ranges::any_of(op.regions[0].ops, loads_few) &&
           contains_products(op.regions[0]);
  };
  if (contains(function.body, is_wanted))
    prefetch_where(function, context, is_wanted, plan_scalars);
}

void prefetch_thick_loops(Function& function, const Context& context) {
  const Tuning& tuning = context.tuning();
  const auto is_thick = [&](const Op& op) {
    const int64_t bytes = accumulating_effort(function, op).loaded_bytes;
    return bytes >= tuning.fewest_carried_bytes && bytes <= tuning.most_carried_bytes;
  };
  if (contains(function.body, is_thick) && may_hide_accumulating_loads(function, context)) {
    prefetch_where(function, context, is_thick, plan_accumulation);
  }
}

}  // namespace despina::gpu
