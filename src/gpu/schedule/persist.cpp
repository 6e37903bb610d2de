// A program that fills its multiprocessor leaves the tensor cores idle while it waits for its first
// tiles and stores its last. If it stays to do the work of later programs, those waits overlap.

#include <algorithm>
#include <utility>

#include "gpu/mma/mma.h"
#include "gpu/plan/grid_order.h"
#include "gpu/plan/producer_plan.h"
#include "gpu/schedule/run_ahead.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

class Persister final : public RunAhead {
 public:
  Persister(Function& function, const Staging& staging, const Target& target, Block block,
            const PipelineOptions& options)
      : RunAhead(function, staging, target, block, options) {}

  /// Whether one program takes a whole multiprocessor, or uses it better than several would with
  /// their shallow rings. Only loops of a single dot count.
  bool is_worthwhile() const {
    return std::ranges::all_of(loops_of_dots(function.body), [&](const Op* loop) {
      if (std::ranges::count(loop->regions[0].ops, Opcode::Dot, &Op::code) != 1) return false;
      const LoopPlan plan = plan_pipeline(context(), *loop);
      const bool is_better_alone = fills_tensor_cores(function, *loop, plan) && ends_briskly(*loop);
      return is_even(*loop) && (plan.occupancy == 1 || is_better_alone);
    });
  }

  bool has_fetchers() const { return plan_producers(context()).has_value(); }

  /// The function's last three parameters are the grid.
  void wrap() {
    const Values& parameters = function.body.arguments;
    grid_.assign(parameters.end() - 3, parameters.end());
    const Value total =
        out.binary(Opcode::Mul, out.binary(Opcode::Mul, grid_[0], grid_[1]), grid_[2]);
    Op loop{.code = Opcode::For,
            .operands = {out.make(Opcode::ProgramId, Scalar::I32, {}, {0}), total,
                         out.make(Opcode::NumPrograms, Scalar::I32, {}, {0})},
            .attributes = {0, 0, 0}};
    const Type index = Scalar::I32;
    place(out.open_region(ir::Folder::RegionKind::Loop, {&index, 1})[0]);
    loop.regions.push_back(out.close_region(inline_region(function.body, parameters)));
    out.set_location(Location::Unknown);
    out.add(std::move(loop), {});
    out.finish();
  }

 private:
  /// Work is dealt out in turn, which suits only programs that all have as much of it.
  bool is_even(const Op& loop) const {
    const auto may_differ = [](const Op& op) {
      return !has(op.code, Elementwise) && op.code != Opcode::NumPrograms;
    };
    return std::ranges::none_of(std::span(loop.operands).first(ir::kLoopBounds), [&](Value bound) {
      return derives_from(definitions, bound, may_differ);
    });
  }

  /// Whether so little follows the loop that no other program's dots are needed to hide it.
  bool ends_briskly(const Op& loop) const {
    constexpr int64_t kLargeTile = 4096;
    const auto is_large = [&](Value value) { return function.type(value).size() >= kLargeTile; };
    const auto is_brisk = [&](const Op& op) {
      if (op.code == Opcode::Store && is_large(op.operands[2])) {
        return find_tma_tile(function, definitions, context().facts, op).box.has_value();
      }
      const bool is_cheap = has(op.code, Elementwise) && !has(op.code, Costly);
      return op.regions.empty() &&
             (is_cheap || is_view(op.code) || std::ranges::none_of(op.operands, is_large));
    };
    return std::all_of(&loop + 1, &std::as_const(function).body.ops.back(), is_brisk);
  }

  void place(Value number) {
    const Value line = out.binary(Opcode::DivS, number, grid_[0]);
    ids_ = {out.binary(Opcode::RemS, number, grid_[0]), out.binary(Opcode::RemS, line, grid_[1]),
            out.binary(Opcode::DivS, line, grid_[1])};
    if (const auto width = width_for_bands(function)) {
      std::ranges::copy(place_in_bands(out, {ids_[0], ids_[1]}, {grid_[0], grid_[1]}, *width),
                        ids_.begin());
    }
  }

  void rewrite(const Op& op) override {
    if (op.code == Opcode::NumPrograms) return bind(op.result(), grid_[op.attribute(0)]);
    if (op.code == Opcode::ProgramId) return bind(op.result(), ids_[op.attribute(0)]);
    copy(op);
  }

  Values grid_;
  Values ids_;
};

}  // namespace

std::optional<Function> made_persistent(const Function& kernel, const Staging& staging,
                                        const Target& target, Block block,
                                        const PipelineOptions& options, bool is_asked_for) {
  if (loops_of_dots(kernel.body).empty() || contains(kernel.body, Opcode::Exit) ||
      minds_its_place(kernel)) {
    return std::nullopt;
  }
  Function function = kernel;
  for (const char* name : {"grid.x", "grid.y", "grid.z"}) {
    function.add_parameter({.name = name, .non_negative = true}, Scalar::I32);
  }
  Persister persister(function, staging, target, block, options);
  if (!is_asked_for && !persister.is_worthwhile()) return std::nullopt;
  persister.wrap();
  opt::remove_dead_code(function);
  function.is_persistent = true;
  if (!Persister(function, staging, target, block, options).has_fetchers()) return std::nullopt;
  return function;
}

}  // namespace despina::gpu
