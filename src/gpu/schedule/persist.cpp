#include <algorithm>

#include "gpu/schedule/rasterise.h"
#include "gpu/schedule/run_ahead.h"
#include "gpu/schedule/schedule.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

class Persister final : public Rewriter {
 public:
  Persister(Function& function, const Tuning& tuning)
      : Rewriter(function),
        tuning_(tuning),
        grid_(function.body.arguments.end() - 3, function.body.arguments.end()) {}

  void wrap() {
    const Value total =
        out.binary(Opcode::Mul, out.binary(Opcode::Mul, grid_[0], grid_[1]), grid_[2]);
    const Values bounds = {out.make(Opcode::ProgramId, Scalar::I32, {}, {0}), total,
                           out.make(Opcode::NumPrograms, Scalar::I32, {}, {0})};
    out.loop(bounds, with_role({}, LoopRole::Grid), [&](const Values& number) {
      place(number[0]);
      return inline_region(function.body, function.body.arguments);
    });
    out.finish();
  }

 private:
  void place(Value number) {
    const Value line = out.binary(Opcode::DivS, number, grid_[0]);
    ids_ = {out.binary(Opcode::RemS, number, grid_[0]), out.binary(Opcode::RemS, line, grid_[1]),
            out.binary(Opcode::DivS, line, grid_[1])};
    if (function.raster_width == 0) return;
    std::ranges::copy(rasterised(out, tuning_, {ids_[0], ids_[1]}, {grid_[0], grid_[1]}),
                      ids_.begin());
  }

  void rewrite(const Op& op) override {
    if (op.code == Opcode::NumPrograms) return bind(op.result(), grid_[op.attribute(0)]);
    if (op.code == Opcode::ProgramId) return bind(op.result(), ids_[op.attribute(0)]);
    copy(op);
  }

  const Tuning& tuning_;
  const Values grid_;
  Values ids_;
};

}  // namespace

void make_persistent(Function& function, const Context& context) {
  for (const char* name : {"grid.x", "grid.y", "grid.z"}) {
    function.add_parameter({.name = name, .non_negative = true}, Scalar::I32);
  }
  Persister(function, context.tuning()).wrap();
  opt::remove_dead_code(function);
  function.is_persistent = true;
}

}  // namespace despina::gpu
