#include "gpu/distribute/clusters.h"

#include <algorithm>

#include "gpu/buffers.h"
#include "gpu/cluster_barrier.h"
#include "ir/cluster.h"

namespace despina::gpu {

using namespace ir;

namespace {

void fence(ThreadBuilder& out, Ordering ordering) {
  out.effect(Opcode::Fence, {}, {attribute(ordering), attribute(Scope::Device)});
}

/// Each block arrives at every block's mbarrier. None can be two uses ahead of another, so two
/// mbarriers keep the uses apart.
void meet_at_mbarriers(ThreadBuilder& out, int buffer, bool orders_global_memory) {
  const Value base = out.buffer_base(buffer);
  const Value count =
      out.make(Opcode::LoadShared, Scalar::I32, {base}, {buffer, kClusterBarrierCount});
  const Value turn = out.binary(Opcode::Mul, out.binary(Opcode::And, count, 1), kMbarrierBytes);
  const Value mbarrier = out.binary(Opcode::Add, base, turn);
  out.effect(Opcode::Barrier, {});
  const Value thread = out.thread_id();
  const Value is_first = out.compare(Predicate::Eq, thread, 0);
  const Value next = out.binary(Opcode::Add, count, 1);
  out.effect(Opcode::StoreShared, {base, is_first, next}, {buffer, kClusterBarrierCount});
  out.effect(Opcode::SyncWarp, {});
  out.when(out.compare(Predicate::Lt, thread, out.function().cluster), [&] {
    fence(out, Ordering::Release);
    const Value other = out.make(Opcode::MapShared, Scalar::I32, {mbarrier, thread});
    out.effect(Opcode::MbarArrive, {other, out.boolean(true)}, {buffer, 0});
  });
  const Value parity = out.binary(Opcode::And, out.binary(Opcode::ShrU, count, 1), 1);
  out.effect(Opcode::MbarWait, {mbarrier, out.boolean(true), parity}, {buffer, 0});
  if (orders_global_memory) fence(out, Ordering::Acquire);
}

}  // namespace

bool lower_cluster_op(ThreadBuilder& out, const ValueTable& values, const Op& op) {
  if (op.code != Opcode::ClusterBarrier) return op.code == Opcode::PipeShare;
  if (op.operands.empty()) {
    out.effect(Opcode::ClusterArrive, {}, {0});
    out.effect(Opcode::ClusterWait, {});
  } else {
    meet_at_mbarriers(out, values.buffer(op.operands[0]), op.attribute(0) != 0);
  }
  return true;
}

void await_start_of_pair(ThreadBuilder& out, const Function& scheduled) {
  // Blocks that share a pipe meet before they allocate.
  if (!scheduled.has_pairs || contains(scheduled.body, Opcode::PipeShare)) return;
  out.effect(Opcode::ClusterArrive, {}, {1});
  out.effect(Opcode::ClusterWait, {});
}

Value remote_address(ThreadBuilder& out, int buffer, Value offset) {
  const Value within = out.binary(Opcode::And, offset, (1 << kRankShift) - 1);
  const Value own = out.binary(Opcode::Add, out.buffer_base(buffer), within);
  const Value rank = out.binary(Opcode::ShrU, offset, kRankShift);
  return out.make(Opcode::MapShared, Scalar::I32, {own, rank});
}

Value cluster_rank(ThreadBuilder& out) {
  return out.make(Opcode::ClusterRank, Scalar::I32, {});
}

Value blocks_differing_in(ThreadBuilder& out, Value rank_bits) {
  const Value others = out.binary(Opcode::Xor, rank_bits, out.function().cluster - 1);
  const Value first = out.binary(Opcode::And, cluster_rank(out), others);
  Value blocks = out.i32(1);
  for (int bit = 1; bit < out.function().cluster; bit *= 2) {
    const Value distance = out.binary(Opcode::And, rank_bits, bit);
    blocks = out.binary(Opcode::Or, blocks, out.binary(Opcode::Shl, blocks, distance));
  }
  return out.resize(out.binary(Opcode::Shl, blocks, first), Scalar::I16);
}

const Op* sharing_of(const Function& scheduled, Value pipe) {
  if (scheduled.cluster == 1) return nullptr;
  const auto found = std::ranges::find_if(scheduled.body.ops, [&](const Op& op) {
    return op.code == Opcode::PipeShare && op.operands[0] == pipe;
  });
  return found == scheduled.body.ops.end() ? nullptr : &*found;
}

Value in_leading_block(ThreadBuilder& out, Value address) {
  const Value leader = out.binary(Opcode::And, cluster_rank(out), ~1);
  return out.make(Opcode::MapShared, Scalar::I32, {address, leader});
}

Value leads_pair(ThreadBuilder& out) {
  if (!out.function().has_pairs) return out.boolean(true);
  return out.compare(Predicate::Eq, out.binary(Opcode::And, cluster_rank(out), 1), 0);
}

}  // namespace despina::gpu
