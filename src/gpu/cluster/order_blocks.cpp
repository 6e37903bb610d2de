#include "gpu/cluster/order_blocks.h"

#include <utility>

#include "gpu/queries.h"
#include "ir/continued.h"

namespace despina::gpu {

using namespace ir;
using analysis::Accesses;
using analysis::Places;

namespace {

class BlockOrderer {
 public:
  BlockOrderer(const analysis::MemoryOrder& order, bool is_authored)
      : order_(order), is_authored_(is_authored) {}

  /// Takes and returns the accesses since the blocks last met.
  Accesses visit(const Region& region, Accesses pending) {
    Accesses pieces;  // Those of one store need no order among themselves.
    Accesses of_workers;
    for (const Op& op : region.ops) {
      if (op.code == Opcode::Rejoin) pending |= std::exchange(of_workers, {});
      if (op.code == Opcode::ClusterBarrier && op.attribute(0) != 0) pending = {};
      Accesses own = order_.of(op);
      // An author's barriers and atomics say themselves how far they reach.
      if (is_authored_) own.acquires = own.releases = false;
      if (own.empty()) continue;
      if (op.code != Opcode::Store) pending |= std::exchange(pieces, {});
      meet_if_needed(op, own, pending);
      if (op.code == Opcode::Barrier) continue;
      if (is_continued(op)) {
        pieces |= own;
        continue;
      }
      const bool repeats = op.code != Opcode::If && op.code != Opcode::Fork;
      for (const Region& inner : op.regions) visit(inner, repeats ? pending | own : pending);
      (op.code == Opcode::Fork ? of_workers : pending) |= own | std::exchange(pieces, {});
    }
    return pending | pieces;
  }

  std::unordered_map<const Op*, Places> meetings;

 private:
  void meet_if_needed(const Op& op, const Accesses& own, Accesses& pending) {
    if (op.code != Opcode::Barrier && analysis::may_pass(own, pending)) return;
    if (pending.acquires || own.releases) {
      meetings[&op] = analysis::kAnywhere;
      pending = {};
      return;
    }
    // Other accesses may be moved past the meeting, so they stay pending.
    const Places places =
        (pending.writes & (own.reads | own.writes)) | (pending.reads & own.writes);
    meetings[&op] = places;
    pending.reads &= ~places;
    pending.writes &= ~places;
  }

  const analysis::MemoryOrder& order_;
  const bool is_authored_;
};

/// Whether an author's blocks may take different branches, and so wait at a meeting for ever.
bool may_part_ways(const Function& function, const analysis::MemoryOrder& order) {
  return contains(function.body, [&](const Op& op) {
    if (op.code == Opcode::Load) return order.of(op).acquires;
    return op.code == Opcode::InlineAsm && (has_effects(op) || op.text.find('%') != op.text.npos);
  });
}

}  // namespace

std::unordered_map<const Op*, Places> meetings_of_blocks(const Function& function,
                                                         const analysis::MemoryOrder& order,
                                                         bool is_authored) {
  if (is_authored && may_part_ways(function, order)) return {};
  BlockOrderer orderer(order, is_authored);
  orderer.visit(function.body, {});
  return std::move(orderer.meetings);
}

}  // namespace despina::gpu
