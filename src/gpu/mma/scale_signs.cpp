// Tensor cores read no sign in an e4m3 scale. Folding it into the operand is always right, but
// takes the operand through registers, and hardly any scale is negative. So a loop that can be run
// again only gathers the signs, and is run again with the folding if it has met one.

#include <algorithm>
#include <set>
#include <utility>

#include "analysis/memory_order.h"
#include "gpu/mma/mma.h"
#include "gpu/queries.h"
#include "ir/rewriter.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool takes_e4m3_scales(const Function& function, const Op& op) {
  return op.code == Opcode::Mma && has_scales(op) &&
         function.scalar(op.operands[kMmaOperands]) == Scalar::F8E4;
}

bool takes_any(const Op& op, const std::set<Value>& values) {
  const auto is_one = [&](Value value) { return values.contains(value); };
  const auto holds_taker = [&](const Region& region) {
    return std::ranges::any_of(region.ops, [&](const Op& each) { return takes_any(each, values); });
  };
  return std::ranges::any_of(op.operands, is_one) || std::ranges::any_of(op.regions, holds_taker);
}

class SignKeeper final : public Rewriter {
 public:
  explicit SignKeeper(Function& function) : Rewriter(function), order_(function) {}

 private:
  void rewrite(const Op& op) override {
    if (op.code == Opcode::For && can_be_run_again(op)) return run_hopefully(op);
    if (signed_scales(op).empty() || hopeful_.contains(&op)) return copy(op);
    Values operands = renamed(op.operands);
    for (const size_t side : signed_scales(op)) {
      Value& scales = operands[kMmaOperands + side];
      operands[side] = with_signs(operands[side], side, scales);
      scales = out.make(Opcode::FAbs, out.type(scales), {scales});
    }
    copy_with(op, std::move(operands));
  }

  /// The sides of an Mma whose scales may be negative.
  std::vector<size_t> signed_scales(const Op& op) const {
    std::vector<size_t> sides;
    for (size_t side = 0; side < 2 && takes_e4m3_scales(function, op); ++side) {
      if (may_be_negative(op.operands[kMmaOperands + side])) sides.push_back(side);
    }
    return sides;
  }

  bool may_be_negative(Value scales) const {
    constexpr int64_t kSign = 0x80;
    const Op* op = definitions[scales.id];
    if (op == nullptr) return true;
    if (op->code == Opcode::Reshape) return may_be_negative(op->operands[0]);
    if (op->code == Opcode::Constant) return (op->attribute(0) & kSign) != 0;
    return op->code != Opcode::FAbs;
  }

  Value with_signs(Value pairs, size_t side, Value scales) {
    constexpr int64_t kSignsOfPair = 0x88;
    const int64_t lines = out.type(scales).dim(0);
    const int64_t groups = out.type(scales).dim(1);
    const int64_t depth = out.type(pairs).size() / lines;
    const Value spread = out.binary(Opcode::ShrS, out.cast(Opcode::Bitcast, scales, Scalar::I8), 7);
    Value flips = out.binary(Opcode::And, spread, kSignsOfPair);
    flips = out.make(Opcode::Reshape, Type(Scalar::I8, {lines, groups, 1}), {flips});
    flips = out.broadcast(flips, Type(Scalar::I8, {lines, groups, depth / groups}));
    flips = out.make(Opcode::Reshape, Type(Scalar::I8, {lines, depth}), {flips});
    if (side == 1) flips = out.make(Opcode::Permute, out.type(pairs), {flips}, {1, 0});
    return out.binary(Opcode::Xor, pairs, flips);
  }

  // ---- Loops ----

  std::vector<const Op*> signed_products(const Op& loop) const {
    std::vector<const Op*> products;
    for (const Op& op : loop.regions[0].ops) {
      if (!signed_scales(op).empty()) products.push_back(&op);
    }
    return products;
  }

  /// The values of the loop's body that are wrong if those products are.
  std::set<Value> spoilt_values(const Op& loop) const {
    const Region& body = loop.regions[0];
    std::set<Value> spoilt;
    for (const Op* product : signed_products(loop)) spoilt.insert(product->result());
    for (size_t before = 0; std::exchange(before, spoilt.size()) != spoilt.size();) {
      for (const Op& op : body.ops) {
        if (takes_any(op, spoilt)) spoilt.insert(op.results.begin(), op.results.end());
      }
      for (size_t i = 0; i < loop.results.size(); ++i) {
        if (spoilt.contains(body.yielded()[i])) spoilt.insert(body.arguments[i + 1]);
      }
    }
    return spoilt;
  }

  /// The first run must leave no trace, and its wrong sums must reach no address or branch. Nested
  /// loops of products would each double those within them.
  bool can_be_run_again(const Op& loop) const {
    if (signed_products(loop).empty()) return false;
    const Region& body = loop.regions[0];
    const auto writes = [](const Op& op) { return has(op.code, Writes); };
    if (contains(body, writes) || order_.of(loop).acquires) return false;
    const std::set<Value> spoilt = spoilt_values(loop);
    return std::ranges::all_of(body.ops, [&](const Op& op) {
      if (op.code == Opcode::Yield || has(op.code, Pure)) return true;
      return !takes_any(op, spoilt) && std::ranges::none_of(op.regions, contains_products);
    });
  }

  void run_hopefully(const Op& loop) {
    const Region& body = loop.regions[0];
    Values scales;
    for (const Op* product : signed_products(loop)) {
      hopeful_.insert(product);
      for (const size_t side : signed_scales(*product)) {
        scales.push_back(product->operands[kMmaOperands + side]);
      }
    }
    Values operands = renamed(loop.operands);
    for (const Value each : scales) {
      operands.push_back(out.constant(function.type(each).with(Scalar::I8), 0));
    }
    const Values results = out.loop(operands, loop.attributes, [&](const Values& taken) {
      Values yielded = inline_region(body, std::span(taken).first(body.arguments.size()));
      for (size_t i = 0; i < scales.size(); ++i) {
        const Value bytes = out.cast(Opcode::Bitcast, renamed(scales[i]), Scalar::I8);
        yielded.push_back(out.binary(Opcode::Or, taken[body.arguments.size() + i], bytes));
      }
      out.set_location(loop.location);
      return yielded;
    });
    hopeful_.clear();
    bind(loop.results, results);
    run_again_if(any_sign(std::span(results).last(scales.size())), loop);
  }

  Value any_sign(std::span<const Value> tiles) {
    Value bits = out.constant(Scalar::I8, 0);
    const std::array<Type, 2> bytes = {Scalar::I8, Scalar::I8};
    for (const Value tile : tiles) {
      const Type flat(Scalar::I8, {out.type(tile).size()});
      Op reduce{.code = Opcode::Reduce,
                .operands = {out.make(Opcode::Reshape, flat, {tile})},
                .attributes = {0}};
      const Values both = out.open_region(Folder::RegionKind::Branch, bytes);
      reduce.regions.push_back(out.close_region({out.binary(Opcode::Or, both[0], both[1])}));
      bits = out.binary(Opcode::Or, bits, out.add(std::move(reduce), std::span(bytes).first(1))[0]);
    }
    return out.compare(Predicate::Lt, bits, 0);
  }

  /// With no pipe, so that it costs the usual case little shared memory.
  void run_again_if(Value condition, const Op& loop) {
    const Region& body = loop.regions[0];
    const std::set<Value> spoilt = spoilt_values(loop);
    const auto spoilt_among = [&](const Values& results) {
      Values chosen;
      for (size_t i = 0; i < results.size(); ++i) {
        if (spoilt.contains(body.yielded()[i])) chosen.push_back(results[i]);
      }
      return chosen;
    };
    const Values hoped = renamed(spoilt_among(loop.results));
    Attributes attributes = loop.attributes;
    attributes[kLoopStages] = 1;
    Op choice{.code = Opcode::If, .operands = {condition}};
    out.open_region(Folder::RegionKind::Branch);
    const Values right = out.loop(renamed(loop.operands), attributes,
                                  [&](const Values& taken) { return inline_region(body, taken); });
    choice.regions.push_back(out.close_region(spoilt_among(right)));
    out.open_region(Folder::RegionKind::Branch);
    choice.regions.push_back(out.close_region(hoped));
    out.set_location(loop.location);
    bind(spoilt_among(loop.results), out.add(std::move(choice), out.types_of(hoped)));
  }

  const analysis::MemoryOrder order_;
  std::set<const Op*> hopeful_;  ///< The products that leave out the signs for now.
};

}  // namespace

void keep_scale_signs(Function& function, const Context& /*context*/) {
  const auto is_wanted = [&](const Op& op) { return takes_e4m3_scales(function, op); };
  if (!contains(function.body, is_wanted)) return;
  SignKeeper(function).run();
  opt::remove_dead_code(function);
}

}  // namespace despina::gpu
