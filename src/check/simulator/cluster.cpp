#include "check/simulator/cluster.h"

#include <algorithm>
#include <string>

#include "ir/cluster.h"

namespace despina::check::simulator {
namespace {

using ir::Opcode;
using Outcome = Program::Outcome;

/// Above these bits a mapped address has its block's rank, plus one.
constexpr uint32_t kLocalBits = (1U << ir::kRankShift) - 1;

}  // namespace

Cluster::Cluster(Launch& launch, int size) : launch_(launch) {
  for (int rank = 0; rank < size; ++rank) {
    blocks_.push_back(std::make_unique<Program>(launch, *this, rank));
  }
}

void Cluster::start(Grid id) {
  timeline.reset(size() * static_cast<int>(blocks_[0]->warps.size()));
  phase_ = 0;
  gathering_ = completed_ = {};
  for (const auto& block : blocks_) {
    block->start(id);
    if (launch_.function.joins_programs) ++id[0];
  }
}

Outcome Cluster::run() {
  for (const auto& block : blocks_) block->resume();
  for (bool moved = true; moved;) {
    moved = false;
    for (const auto& block : blocks_) moved = block->run() || moved;
  }
  for (const Warp::State state : {Warp::State::Paused, Warp::State::Spinning}) {
    const auto has_one = [&](const auto& block) { return block->count(state) != 0; };
    if (std::ranges::none_of(blocks_, has_one)) continue;
    return state == Warp::State::Paused ? Outcome::Paused : Outcome::Stalled;
  }
  if (!std::ranges::all_of(blocks_, &Program::has_ended)) fail_with_deadlock();
  return Outcome::Ended;
}

void Cluster::fail_with_deadlock() const {
  std::string message = "deadlock:";
  const Program* blamed = nullptr;
  const ir::Op* culprit = nullptr;
  for (const auto& block : blocks_) {
    if (size() > 1) {
      message +=
          "\n block " + std::to_string(block->rank) + (block->has_ended ? " has ended" : ":");
    }
    if (block->has_ended) continue;
    const ir::Op* const own = block->describe_deadlock(message);
    if (culprit != nullptr && culprit->code != Opcode::ClusterWait) continue;
    blamed = block.get();
    culprit = own;
  }
  ensure(blamed != nullptr, "a deadlock has no block");
  blamed->fail(message, culprit);
}

Program& Cluster::visit(const Program& own, uint32_t rank, const Access& access) {
  const std::string name = "block " + std::to_string(rank);
  if (rank >= blocks_.size()) throw KernelFault("out of bounds: the cluster has no " + name);
  Program& block = *blocks_[rank];
  if (&block == &own) return block;
  const std::string who = own.shared.who(access);
  if (block.has_ended) {
    throw KernelFault("race in shared memory: " + who + " reaches " + name + ", which has ended");
  }
  const auto has_begun = [&](const Warp& warp) {
    return timeline.is_seen(warp.birth, access.warp);
  };
  const Warp& visitor = own.warps[access.warp % own.warps.size()];
  if (visitor.cluster_waits == 0 && std::ranges::none_of(block.warps, has_begun)) {
    throw KernelFault("race in shared memory: " + who + " reaches " + name +
                      ", with no barrier to show that it has started");
  }
  block.visits[{access.op, access.warp}] = access;
  return block;
}

bool Cluster::have_all_arrived() const {
  const auto is_missing = [&](const Warp& warp) {
    return warp.state != Warp::State::Ended && warp.cluster_arrivals <= phase_;
  };
  return std::ranges::none_of(
      blocks_, [&](const auto& block) { return std::ranges::any_of(block->warps, is_missing); });
}

void Cluster::publish_mbarriers(const Warp& warp) {
  for (auto& [address, mbarrier] : blocks_[warp.index / blocks_[0]->warps.size()]->mbarriers) {
    if (mbarrier.initialised.warp != warp.index) continue;
    mbarrier.known_after = std::min(mbarrier.known_after, warp.cluster_arrivals);
  }
}

void Cluster::arrive(Warp& warp, bool is_relaxed) {
  if (warp.cluster_arrivals++ != warp.cluster_waits) {
    throw KernelFault("bad barrier: a warp arrives at its cluster's twice, with no wait between");
  }
  if (is_relaxed) return publish_mbarriers(warp);
  timeline.release(warp.index, gathering_);
}

void Cluster::wait(Warp& warp) {
  if (warp.cluster_arrivals == warp.cluster_waits) {
    throw KernelFault("bad barrier: a warp waits at its cluster's before it has arrived");
  }
  if (phase_ == warp.cluster_waits) {
    if (!have_all_arrived()) {
      warp.state = Warp::State::Waiting;
      return;
    }
    ++phase_;
    completed_ = gathering_;
  }
  ++warp.cluster_waits;
  timeline.acquire(warp.index, completed_);
}

SharedPlace place_of(Program& program, uint32_t address, const Access& access) {
  if (address <= kLocalBits || program.function.cluster == 1) return {program, address};
  const uint32_t rank = (address >> ir::kRankShift) - 1;
  return {program.cluster.visit(program, rank, access), address & kLocalBits};
}

std::vector<Program*> receivers_of(Program& program, const Warp& warp, const Access& access) {
  if (!ir::is_multicast(program.function, *access.op)) return {&program};
  std::vector<Program*> blocks;
  for (uint64_t set = warp[access.op->operands[1]][access.lane]; set != 0; set &= set - 1) {
    blocks.push_back(&program.cluster.visit(program, std::countr_zero(set), access));
  }
  return blocks;
}

void run_cluster_op(Program& program, Warp& warp, const ir::Op& op) {
  switch (op.code) {
    case Opcode::ClusterRank: return warp[op.result()].fill(program.rank);
    case Opcode::ClusterSize: return warp[op.result()].fill(program.cluster.size());
    case Opcode::MapShared:
      for (int lane = 0; lane < warp.width; ++lane) {
        const uint64_t rank = std::min<uint64_t>(warp[op.operands[1]][lane], ir::kMostCluster);
        const uint64_t local = warp[op.operands[0]][lane] & kLocalBits;
        warp[op.result()][lane] = local | (rank + 1) << ir::kRankShift;
      }
      return;
    default: break;
  }
  require_whole_warp(warp);
  if (op.code == Opcode::ClusterWait) return program.cluster.wait(warp);
  program.cluster.arrive(warp, op.attribute<bool>(0));
}

}  // namespace despina::check::simulator
