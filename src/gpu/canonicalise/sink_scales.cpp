// The largest of some scaled values is the scaled largest, exactly, if the scale is positive and
// finite. Taking the scale out of a softmax's maximum leaves it one other use, which then fuses
// with the subtraction.

#include <algorithm>
#include <limits>

#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "ir/evaluate.h"
#include "ir/rewriter.h"

namespace despina::gpu {

using namespace ir;

namespace {

class ScaleSinker final : public Rewriter {
 public:
  ScaleSinker(Function& function, const Tuning& tuning) : Rewriter(function), tuning_(tuning) {}

 private:
  static bool is_maximum(const Op& op) {
    if (op.code != Opcode::Reduce || op.regions[0].ops.size() != 2) return false;
    const Region& combiner = op.regions[0];
    const Op& only = combiner.ops[0];
    return only.code == Opcode::FMax && combiner.yielded() == only.results &&
           std::ranges::is_permutation(only.operands, combiner.arguments);
  }

  /// The scalar that all of a new tile's elements equal, or none.
  Value uniform(Value tile) {
    if (const auto constant = out.constant_of(tile))
      return out.constant(out.scalar(tile), *constant);
    const Op* broadcast = out.match(tile, Opcode::Broadcast);
    return broadcast != nullptr && !out.type(broadcast->operands[0]).is_tile()
               ? broadcast->operands[0]
               : Value{};
  }

  void rewrite(const Op& op) override {
    const Op* product = is_maximum(op) ? out.match(renamed(op.operands[0]), Opcode::FMul) : nullptr;
    for (size_t side = 0; product != nullptr && side < 2; ++side) {
      const Value scores = product->operands[side];
      const Value scale = uniform(product->operands[1 - side]);
      if (scale && out.match(scores, Opcode::Dot) != nullptr) return sink(op, scores, scale);
    }
    copy(op);
  }

  Value scaled(Value tile, Value scale) {
    return out.binary(Opcode::FMul, tile, out.broadcast(scale, out.type(tile)));
  }

  Value maximum(const Op& reduce, Value tile) {
    copy_with(reduce, {tile});
    return renamed(reduce.result());
  }

  void sink(const Op& reduce, Value scores, Value scale) {
    const Scalar scalar = out.scalar(scale);
    const auto number = [&](double value) {
      return out.constant(scalar, static_cast<int64_t>(float_bits(value, scalar)));
    };
    const auto is_below = [&](Value a, Value b) {
      return out.make(Opcode::FCmp, Scalar::I1, {a, b}, {attribute(Predicate::Lt)});
    };
    const Value is_finite = is_below(scale, number(std::numeric_limits<double>::infinity()));
    const Value is_ordinary = out.binary(Opcode::And, is_below(number(0), scale), is_finite);
    if (const auto known = out.constant_of(is_ordinary)) {
      if (*known == 0) return copy(reduce);
      return bind(reduce.result(), scaled(maximum(reduce, scores), scale));
    }
    if (!tuning_.branches_on_scales) return copy(reduce);
    // In the other branch this equals the scale, but its product is not shared with the kernel's.
    const Value odd_scale = out.select(is_ordinary, number(0), scale);
    Op branch{.code = Opcode::If, .operands = {is_ordinary}};
    out.open_region(Folder::RegionKind::Branch);
    branch.regions.push_back(out.close_region({scaled(maximum(reduce, scores), scale)}));
    out.open_region(Folder::RegionKind::Branch);
    branch.regions.push_back(out.close_region({maximum(reduce, scaled(scores, odd_scale))}));
    bind(reduce.results, out.add(std::move(branch), out.types_of(reduce.results)));
  }

  const Tuning& tuning_;
};

}  // namespace

void sink_scales(Function& function, const Context& context) {
  if (context.options.fp_fusion && contains_products(function.body))
    ScaleSinker(function, context.tuning()).run();
}

}  // namespace despina::gpu
