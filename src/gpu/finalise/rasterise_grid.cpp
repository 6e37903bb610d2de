#include "gpu/finalise/finalise.h"
#include "gpu/schedule/rasterise.h"
#include "ir/rewriter.h"

namespace despina::gpu {

using namespace ir;

namespace {

class GridRasteriser final : public Rewriter {
 public:
  GridRasteriser(Function& function, const Tuning& tuning) : Rewriter(function), tuning_(tuning) {}

 private:
  void enter(const Region& region) override {
    if (&region != &function.body) return;
    const auto ask = [&](Opcode code) {
      return std::array{out.make(code, Scalar::I32, {}, {0}), out.make(code, Scalar::I32, {}, {1})};
    };
    const auto ids = ask(Opcode::ProgramId);
    ids_ = rasterised(out, tuning_, ids, ask(Opcode::NumPrograms));
  }

  void rewrite(const Op& op) override {
    if (op.code != Opcode::ProgramId || op.attribute(0) == 2) return copy(op);
    bind(op.result(), ids_.at(op.attribute(0)));
  }

  const Tuning& tuning_;
  std::array<Value, 2> ids_;
};

}  // namespace

void rasterise_grid(Function& threads, const Context& context) {
  if (threads.raster_width != 0) GridRasteriser(threads, context.tuning()).run();
}

}  // namespace despina::gpu
