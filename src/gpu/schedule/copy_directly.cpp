#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "analysis/access_rules.h"
#include "despina/ir/builder.h"
#include "gpu/plan/choose_loads.h"
#include "gpu/plan/masked_tails.h"
#include "gpu/schedule/schedule.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Turns Load and SharedStore into CopyAsync, and waits for the copy before anything could notice.
class DirectCopier {
 public:
  DirectCopier(Function& function, const Context& context) : in_(function, context) {
    walk(function.body, [&](const Op& op) {
      if (op.code == Opcode::SharedStore) consider(op);
    });
  }

  void rewrite(Region& region) {
    std::vector<Op> ops;
    Flight flight;
    for (Op& op : region.ops) {
      if (op.code == Opcode::Load && copies_.contains(op.result())) continue;
      if (op.code == Opcode::SharedStore && copies_.contains(op.operands[0])) {
        start(op, flight, ops);
        continue;
      }
      if (!flight.buffers.empty() && !may_overlap(flight, op)) {
        ops.push_back({Opcode::CopyWait, op.location, flight.buffers, {}, {0}});
        if (flight.needs_fence) ops.push_back({Opcode::FenceShared, op.location});
        flight = {};
      }
      for (Region& inner : op.regions) rewrite(inner);
      ops.push_back(std::move(op));
    }
    region.ops = std::move(ops);
  }

 private:
  /// The copies that have not been waited for.
  struct Flight {
    Values buffers;
    Values views;
    analysis::Accesses reads;
    bool needs_fence = false;
  };

  void consider(const Op& store) {
    const Function& function = in_.function;
    const Op* load = in_.definitions[store.operands[0].id];
    if (load == nullptr || load->code != Opcode::Load || !may_sink(*load, store)) return;
    const AccessShape shape = access_shape(function, in_.facts, *load);
    if (!suits_copies(in_, *load, shape)) return;
    const bool has_tail = !in_.target.amd.copies_by_waves &&
                          shape_with_tail(function, in_.definitions, in_.facts, *load).has_value();
    const Type& buffer = function.type(store.operands[1]);
    if (in_.uses[load->result().id] != 1 || (!has_tail && shape.vector_bytes() < 4) ||
        shape.axis != buffer.inner_axis() || !buffer.same_shape(function.type(load->result())) ||
        analysis::constant_of(function, in_.definitions, load->operands[2]) != 0) {
      return;
    }
    copies_[load->result()] = {
        Opcode::CopyAsync,
        store.location,
        {load->operands[0], load->operands[1], store.operands[1], store.operands[2]},
        store.results,
        {shape.axis, 1, attribute(has_tail ? Masking::Tail : Masking::Whole)}};
  }

  /// The copy starts where the store is, which must be later in the same region.
  bool may_sink(const Op& load, const Op& store) const {
    const analysis::Accesses read = in_.order.of(load);
    for (const Op* op = &load + 1; op != &store; ++op) {
      if (op->code == Opcode::Yield || !analysis::may_outlast(read, in_.order.of(*op)))
        return false;
    }
    return !read.acquires;
  }

  void start(const Op& store, Flight& flight, std::vector<Op>& ops) const {
    const Op& copy = copies_.at(store.operands[0]);
    flight.buffers.push_back(store.operands[1]);
    flight.views.push_back(store.result());
    flight.reads.reads |= in_.order.places(copy.operands[0]);
    flight.needs_fence |= store.attribute<bool>(kStoreIsFenced);
    ops.push_back(copy);
    ops.push_back({Opcode::CpCommit, store.location});
  }

  /// A view that passes through a Permute or a Reshape is read by a product alone.
  bool may_overlap(const Flight& flight, const Op& op) const {
    const auto needs_them = [&](const Op& any) {
      if (any.code == Opcode::SharedLoad || any.code == Opcode::TmaStore) {
        return std::ranges::count(flight.views, any.operands[0]) != 0;
      }
      return is_product(any.code) || any.code == Opcode::Exit;
    };
    const auto holds_any = [&](const Region& region) { return contains(region, needs_them); };
    return op.code != Opcode::Yield && analysis::may_outlast(flight.reads, in_.order.of(op)) &&
           !needs_them(op) && std::ranges::none_of(op.regions, holds_any);
  }

  const Survey in_;
  std::map<Value, Op> copies_;  ///< For each loaded tile that is copied instead.
};

}  // namespace

void copy_directly(Function& function, const Context& context) {
  if (!context.target.async_copy || !contains(function.body, Opcode::SharedStore)) return;
  DirectCopier(function, context).rewrite(function.body);
}

}  // namespace despina::gpu
