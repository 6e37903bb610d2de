#include "gpu/cluster/order_blocks.h"

#include <utility>

#include "ir/continued.h"

namespace despina::gpu {

using namespace ir;
using analysis::Accesses;
using analysis::Places;

namespace {

class BlockOrderer {
 public:
  explicit BlockOrderer(const analysis::MemoryOrder& order) : order_(order) {}

  /// Takes and returns the accesses since the blocks last met.
  Accesses visit(const Region& region, Accesses pending) {
    Accesses pieces;  // Those of one store need no order among themselves.
    for (const Op& op : region.ops) {
      const Accesses own = order_.of(op);
      if (own.empty()) continue;
      if (op.code != Opcode::Store) pending |= std::exchange(pieces, {});
      meet_if_needed(op, own, pending);
      if (op.code == Opcode::Barrier) continue;
      if (is_continued(op)) {
        pieces |= own;
        continue;
      }
      const bool repeats = op.code != Opcode::If;
      for (const Region& inner : op.regions) visit(inner, repeats ? pending | own : pending);
      pending |= own | std::exchange(pieces, {});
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
};

}  // namespace

std::unordered_map<const Op*, Places> meetings_of_blocks(const Function& function,
                                                         const analysis::MemoryOrder& order) {
  BlockOrderer orderer(order);
  orderer.visit(function.body, {});
  return std::move(orderer.meetings);
}

}  // namespace despina::gpu
