// A program that fills its multiprocessor leaves the tensor cores idle while it waits for its first
// tiles and stores its last. If it stays to do the work of later programs, those waits overlap.

#include <algorithm>

#include "gpu/dot_plan.h"
#include "gpu/fetch_plan.h"
#include "gpu/run_ahead.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Whether programs may wait for each other, end early, or show in which order they ran.
bool minds_its_schedule(const Function& function) {
  const std::vector<int> uses = use_counts(function);
  bool found = false;
  walk(function.body, [&](const Op& op) {
    switch (op.code) {
      case Opcode::Exit:
      case Opcode::While:
      case Opcode::AtomicCas: found = true; break;
      case Opcode::Atomic: found |= uses[op.result().id] != 0; break;
      case Opcode::Load: found |= has_effects(op); break;
      default: break;
    }
  });
  return found;
}

class Persister final : public RunAhead {
 public:
  Persister(Function& function, const Staging& staging, const Target& target, Block block,
            const PipelineOptions& options)
      : RunAhead(function, staging, target, block, options) {}

  /// Whether one program takes a whole multiprocessor, for loops of a single dot.
  bool is_worthwhile() const {
    return std::ranges::all_of(loops_of_dots(function.body), [&](const Op* loop) {
      return std::ranges::count(loop->regions[0].ops, Opcode::Dot, &Op::code) == 1 &&
             is_even(*loop) && plan_pipeline(context(), *loop).resident_programs == 1;
    });
  }

  bool has_fetchers() const { return plan_fetchers(context()).has_value(); }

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
    number_ = out.open_region(opt::Folder::RegionKind::Loop, {&index, 1})[0];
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
    return std::ranges::none_of(std::span(loop.operands).first(opt::kLoopBounds), [&](Value bound) {
      return derives_from(definitions, bound, may_differ);
    });
  }

  void rewrite(const Op& op) override {
    if (op.code == Opcode::NumPrograms) return bind(op.result(), grid_[op.attribute(0)]);
    if (op.code != Opcode::ProgramId) return copy(op);
    const auto axis = op.attribute<size_t>(0);
    Value id = number_;
    for (size_t i = 0; i < axis; ++i) id = out.binary(Opcode::DivS, id, grid_[i]);
    bind(op.result(), axis == 2 ? id : out.binary(Opcode::RemS, id, grid_[axis]));
  }

  Values grid_;
  Value number_;
};

}  // namespace

std::optional<Function> made_persistent(const Function& kernel, const Staging& staging,
                                        const Target& target, Block block,
                                        const PipelineOptions& options, bool is_asked_for) {
  if (loops_of_dots(kernel.body).empty() || minds_its_schedule(kernel)) return std::nullopt;
  Function function = kernel;
  for (const char* name : {"grid.x", "grid.y", "grid.z"}) {
    function.add_parameter({.name = name, .non_negative = true}, Scalar::I32);
  }
  Persister persister(function, staging, target, block, options);
  if (!is_asked_for && !persister.is_worthwhile()) return std::nullopt;
  persister.wrap();
  function.is_persistent = true;
  if (!Persister(function, staging, target, block, options).has_fetchers()) return std::nullopt;
  return function;
}

}  // namespace despina::gpu
