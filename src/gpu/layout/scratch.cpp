#include <string>
#include <utility>

#include "gpu/layout/exchange.h"
#include "gpu/layout/layout.h"
#include "gpu/layout/warp_gathers.h"
#include "gpu/roles.h"

namespace despina::gpu {

using namespace ir;

namespace {

class ScratchAdder {
 public:
  ScratchAdder(Function& function, const Target& target)
      : function_(function), planner_(function, target), uses_(use_counts(function)) {}

  void visit(Region& region) {
    std::vector<Op> ops;
    ops.reserve(region.ops.size());
    for (Op& op : region.ops) {
      for (Region& inner : op.regions) visit(inner);
      for (const Type& type : scratch_of(op)) {
        op.operands.push_back(function_.new_value(type));
        ops.push_back({Opcode::Alloc, op.location, {}, {op.operands.back()}, {}, purpose_of(op)});
      }
      ops.push_back(std::move(op));
    }
    region.ops = std::move(ops);
  }

 private:
  using Types = std::vector<Type>;

  static std::string purpose_of(const Op& op) {
    if (op.code == Opcode::Gather) return "the source of a gather";
    return op.code == Opcode::Histogram ? "the bins of a histogram" : "an exchange between threads";
  }

  /// In the order in which `distribute` takes them.
  Types scratch_of(const Op& op) const {
    switch (op.code) {
      case Opcode::Convert:
        return to_exchange(op, function_.layout(op.operands[0]), function_.layout(op.result()));
      case Opcode::Reduce: return to_reduce(op);
      case Opcode::Scan: return to_scan(op);
      case Opcode::Extract: return to_extract(op);
      case Opcode::Gather:
        return gathers_by_shuffles(function_, op) ? Types{} : to_hold(op.operands[0]);
      case Opcode::Histogram: return to_hold(op.result());
      case Opcode::Clock: return to_share(op.result());
      case Opcode::Load: return has_effects(op) ? to_share(op.result()) : Types{};
      case Opcode::WordsScatter:
      case Opcode::Atomic:
      case Opcode::AtomicCas: return uses_[op.result().id] != 0 ? to_share(op.result()) : Types{};
      default: return {};
    }
  }

  Types to_exchange(const Op& op, const Layout& from, const Layout& to) const {
    Types types;
    if (planner_.within_warps(from, to)) return types;
    for (const Value tile : op.operands) {
      types.push_back(planner_.through_shared(from, to, function_.scalar(tile)).scratch);
    }
    return types;
  }

  Types to_hold(Value tile) const {
    const Type type = function_.type(tile);
    return {scratch_for(type.scalar(), type.size())};
  }

  /// One thread gets each element, and hands it to those that hold copies.
  Types to_share(Value value) const {
    const Layout layout = function_.layout(value);
    if (copy_bits(function_.block, layout) == 0) return {};
    return {planner_.through_shared(layout, layout, function_.scalar(value)).scratch};
  }

  uint32_t axis_bits_of(const Op& op) const {
    return function_.type(op.operands[0]).axis_mask(op.attribute<int>(0));
  }

  /// Each warp first reduces its own part.
  Types to_reduce(const Op& op) const {
    const Block block = function_.block;
    const Layout layout = function_.layout(op.operands[0]);
    const uint32_t axis_bits = axis_bits_of(op);
    if ((layout.selected_by(block.lane_bits) & axis_bits) == 0) return {};
    Layout partial = reduced_layout(block, layout, axis_bits);
    for (int t = block.lane_bits; t < block.thread_bits; ++t) partial.thread[t] = layout.thread[t];
    return to_exchange(op, partial, planner_.gathered(partial, axis_bits));
  }

  /// The warp that holds the elements hands them to the others.
  Types to_extract(const Op& op) const {
    const Layout layout = function_.layout(op.operands[0]);
    if ((layout.selected_by(function_.block.lane_bits) & axis_bits_of(op)) == 0) return {};
    const Layout rest = layout.without(axis_bits_of(op));
    return {planner_.through_shared(rest, rest, function_.scalar(op.result())).scratch};
  }

  /// The totals of all below the first bit that a warp selects go there and back.
  Types to_scan(const Op& op) const {
    const Layout layout = function_.layout(op.operands[0]);
    const uint32_t by_warps = layout.selected_by(function_.block.lane_bits) & axis_bits_of(op);
    if (by_warps == 0) return {};
    const uint32_t below = axis_bits_of(op) & (mask_of(std::countr_zero(by_warps)) - 1);
    const Layout totals = layout.without(below);
    const Layout together = planner_.gathered(totals, axis_bits_of(op) & ~below);
    Types types = to_exchange(op, totals, together);
    for (const Type& type : to_exchange(op, together, totals)) types.push_back(type);
    return types;
  }

  Function& function_;
  const ExchangePlanner planner_;
  const std::vector<int> uses_;
};

}  // namespace

void add_scratch(Function& function, const Context& context) {
  for_each_role(function, [&] { ScratchAdder(function, context.target).visit(function.body); });
}

}  // namespace despina::gpu
