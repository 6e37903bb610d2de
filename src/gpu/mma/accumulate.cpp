// Kernels add outside a dot of 8-bit floats because Hopper sums those coarsely. tcgen05 does not,
// and such an addition would take the sums out of tensor memory in every iteration.

#include <algorithm>

#include "analysis/access_rules.h"
#include "gpu/mma/mma.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

class Accumulator final : public Rewriter {
 public:
  explicit Accumulator(Function& function)
      : Rewriter(function), uses_(use_counts(function)), depths_(loop_depths(function)) {}

 private:
  bool may_take_sum(const Op* dot, const Op& sum) const {
    return dot != nullptr && byte_width(function.scalar(dot->operands[0])) == 1 &&
           function.scalar(sum.result()) == Scalar::F32 && uses_[dot->result().id] == 1 &&
           depths_[dot->result().id] == depths_[sum.result().id] && dot->text.empty() &&
           analysis::constant_of(function, definitions, dot->operands[2]) == 0;
  }

  void rewrite(const Op& op) override {
    for (size_t side = 0; op.code == Opcode::FAdd && side < 2; ++side) {
      const Op* dot = defined_by(op.operands[side], Opcode::Dot);
      if (!may_take_sum(dot, op)) continue;
      Values operands = renamed(dot->operands);
      operands[2] = renamed(op.operands[1 - side]);
      out.set_location(dot->location);
      return bind(op.result(),
                  out.make(Opcode::Dot, function.type(op.result()), operands, dot->attributes));
    }
    copy(op);
  }

  const std::vector<int> uses_;
  const std::vector<int> depths_;
};

}  // namespace

void accumulate_in_dots(Function& function, const Context& context) {
  const auto takes_bytes = [&](const Op& op) {
    return op.code == Opcode::Dot && byte_width(function.scalar(op.operands[0])) == 1;
  };
  if (!context.target.tensor_memory || !contains(function.body, takes_bytes)) return;
  Accumulator(function).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
