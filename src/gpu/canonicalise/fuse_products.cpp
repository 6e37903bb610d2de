// The emitter fuses a product with the one sum that takes it. A product of 16-bit floats that has
// other uses is fused too, as Triton's is: with so few bits, kernels come to rely on the one
// rounding.

#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool has_half_result(const Function& function, const Op& op) {
  return bit_width(function.scalar(op.result())) == 16;
}

class ProductFuser final : public Rewriter {
 public:
  explicit ProductFuser(Function& function) : Rewriter(function), uses_(use_counts(function)) {}

 private:
  void rewrite(const Op& op) override {
    if (op.code != Opcode::FAdd && op.code != Opcode::FSub) return copy(op);
    const auto uses_of_product = [&](Value value) {
      return defined_by(value, Opcode::FMul) != nullptr ? uses_[value.id] : 0;
    };
    const int left = uses_of_product(op.operands[0]);
    const int right = uses_of_product(op.operands[1]);
    if (left == 1 || right == 1 || left + right == 0 || !has_half_result(function, op))
      return copy(op);

    const size_t side = left != 0 && (right == 0 || left <= right) ? 0 : 1;
    Values operands = renamed(definitions[op.operands[side].id]->operands);
    operands.push_back(renamed(op.operands[1 - side]));
    const Type type = function.type(op.result());
    if (op.code == Opcode::FSub) {
      Value& subtracted = side == 0 ? operands[2] : operands[0];
      subtracted = out.make(Opcode::FNeg, type, {subtracted});
    }
    bind(op.result(), out.make(Opcode::Fma, type, std::move(operands)));
  }

  const std::vector<int> uses_;
};

}  // namespace

void fuse_shared_products(Function& function, const Context& context) {
  if (!context.options.fp_fusion) return;
  bool is_wanted = false;
  walk(function.body, [&](const Op& op) {
    is_wanted |= op.code == Opcode::FMul && has_half_result(function, op);
  });
  if (!is_wanted) return;
  ProductFuser(function).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
