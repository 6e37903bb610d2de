// A scalar that is loaded an iteration ahead waits in a register. ptxas then often waits for it at
// once, and so does every proxy fence. As a tile of one element it travels in the loop's pipe.

#include <algorithm>

#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Integers are mostly indices, which are wanted sooner.
bool loads_real_scalar(const Function& function, const Op& op) {
  if (op.code != Opcode::Load || has_effects(op)) return false;
  const Type type = function.type(op.result());
  return !type.is_tile() && type.scalar() == Scalar::F32;
}

class ScalarTiler final : public Rewriter {
 public:
  ScalarTiler(Function& function, std::vector<const Op*> loads)
      : Rewriter(function), loads_(std::move(loads)) {}

 private:
  void rewrite(const Op& op) override {
    if (std::ranges::count(loads_, &op) == 0) return copy(op);
    Values operands = renamed(op.operands);
    for (Value& operand : operands) {
      operand = out.make(Opcode::Broadcast, Type(out.scalar(operand), {1}), {operand});
    }
    const Value tile = out.make(Opcode::Load, Type(Scalar::F32, {1}), operands, op.attributes);
    bind(op.result(), out.make(Opcode::Reshape, Scalar::F32, {tile}));
  }

  const std::vector<const Op*> loads_;
};

}  // namespace

void make_scalars_tiles(Function& function, const Context& context) {
  if (!context.target.async_copy || context.options.num_stages <= 1) return;
  const bool may_use_tma = context.target.tma && function.block.warps() >= 4;
  const auto loads_large_tile = [&](const Op& op) {
    return op.code == Opcode::Load &&
           function.type(op.result()).bytes() > context.tuning().modest_tile_bytes;
  };
  std::vector<const Op*> loads;
  walk(function.body, [&](const Op& loop) {
    if (loop.code != Opcode::For || !contains_products(loop.regions[0])) return;
    const std::vector<Op>& ops = loop.regions[0].ops;
    // Beside TMA, a copy by threads would cost a barrier. A loop that stores uses TMA only for
    // large tiles.
    const bool stores = std::ranges::count(ops, Opcode::Store, &Op::code) != 0;
    if (may_use_tma && (!stores || std::ranges::any_of(ops, loads_large_tile))) return;
    for (const Op& op : ops) {
      if (loads_real_scalar(function, op)) loads.push_back(&op);
    }
  });
  if (!loads.empty()) ScalarTiler(function, std::move(loads)).run();
}

}  // namespace despina::gpu
