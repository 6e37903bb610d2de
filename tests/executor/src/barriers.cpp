// Barriers, mbarriers and fences. A lane that arrives, waits or fences does so for its whole warp.

#include <algorithm>

#include "step.h"

namespace executor {
namespace {

using Meeting = Behaviour::Meeting;

void synchronise_warp(Step& step) {
  step.warp.publish_own(step.warp.knowledge.seen);
}

/// Returns false, and blocks, if the barrier has not opened.
bool pass(Step& step, Ticket& ticket) {
  step.is_blocked = ticket.state == Ticket::State::Waiting;
  if (step.is_blocked) return false;
  ticket.state = Ticket::State::Unused;
  step.warp.knowledge.merge(ticket.knowledge);
  return true;
}

/// `bar.sync`, `bar.arrive` or `bar.red`.
Behaviour block_barrier(Mnemonic& mnemonic) {
  mnemonic.take("cta");
  mnemonic.take("aligned");
  const std::string_view kind = mnemonic.take_any({"sync", "arrive", "red"});
  if (kind.empty()) mnemonic.refuse();
  const bool reduces = kind == "red";
  const std::string_view how = reduces ? mnemonic.take_any({"popc", "and", "or"}) : "";
  if (reduces) mnemonic.take_type();
  const auto arrive = [=](Step& step, Barrier& barrier) {
    const bool has_count = step.operands.size() == (reduces ? 4 : 2);
    const uint32_t threads = has_count ? step.uniform(reduces ? 2 : 1) : 0;
    if (threads % kLanes != 0) fail("bad barrier: ", threads, " threads are not whole warps");
    const auto warps_of = [&](uint32_t count) {
      return count != 0 ? count : step.block.live_warps;
    };
    if (barrier.arrived != 0 && warps_of(barrier.expected) != warps_of(threads / kLanes)) {
      fail("divergent barrier: warps meet at it with different counts");
    }
    barrier.expected = threads / kLanes;
    barrier.gathered.voters += std::popcount(step.active);
    if (reduces)
      barrier.gathered.votes += std::popcount(step.truth(step.operands.back()) & step.active);
    step.warp.release(barrier.gathered.knowledge);
    ++barrier.arrived;
    barrier.open_if_complete(step.block.live_warps);
    step.has_arrived = true;
  };
  const auto run = [=](Step& step) {
    Barrier& barrier = step.block.barriers.at(step.uniform(reduces ? 1 : 0));
    if (kind == "arrive") return arrive(step, barrier);
    Ticket& ticket = step.warp.block_ticket;
    if (ticket.state == Ticket::State::Unused) {
      barrier.enrol(ticket);
      arrive(step, barrier);
    }
    if (!pass(step, ticket) || !reduces) return;
    const uint32_t votes = ticket.votes;
    step.out(0).fill(how == "popc" ? votes : how == "or" ? votes != 0 : votes == ticket.voters);
  };
  return {run, 1, Meeting::WholeWarp};
}

void arrive_in_cluster(Step& step, bool is_relaxed) {
  Barrier& barrier = step.cluster.barrier;
  Ticket& ticket = step.warp.cluster_ticket;
  if (ticket.state != Ticket::State::Unused)
    fail("bad barrier: the warp arrives twice without waiting");
  barrier.enrol(ticket);
  if (is_relaxed) {
    step.warp.release_relaxed(barrier.gathered.knowledge);
  } else {
    step.warp.release(barrier.gathered.knowledge);
  }
  ++barrier.arrived;
  barrier.open_if_complete(step.cluster.live_warps);
}

void wait_in_cluster(Step& step) {
  Ticket& ticket = step.warp.cluster_ticket;
  if (ticket.state == Ticket::State::Unused)
    fail("bad barrier: the warp waits without having arrived");
  pass(step, ticket);
}

Behaviour cluster_barrier(Mnemonic& mnemonic) {
  mnemonic.take("aligned");
  if (mnemonic.take("wait")) {
    mnemonic.take("acquire");
    return {wait_in_cluster, 0, Meeting::WholeWarp};
  }
  mnemonic.require({"arrive"});
  const bool is_relaxed = mnemonic.take_any({"release", "relaxed"}) == "relaxed";
  return {[=](Step& step) { arrive_in_cluster(step, is_relaxed); }, 0, Meeting::WholeWarp};
}

constexpr uint32_t kMbarrierBytes = 8;

void initialise(Step& step, SharedPlace place, int lane) {
  const auto count = static_cast<uint32_t>(step.in(1)[lane]);
  if (count == 0 || count >= 1 << 20) fail("bad mbarrier: it cannot count ", count, " arrivals");
  const Access access = step.access(Access::Kind::Mbarrier, lane);
  step.touch(place, kMbarrierBytes, access);
  const auto [entry, is_new] = place.block->mbarriers.try_emplace(place.offset);
  Mbarrier& barrier = entry->second;
  if (is_new) barrier.agent = step.cluster.agents++;
  barrier.is_valid = true;
  barrier.initialisation = access;
  barrier.expected = barrier.pending = count;
  barrier.bytes = barrier.phase = 0;
  barrier.gathered = barrier.published = {};
}

void invalidate(Step& step, SharedPlace place, int lane) {
  Mbarrier& barrier = step.mbarrier(place);
  for (const Landing& landing : step.cluster.landings) {
    if (landing.barrier != &barrier) continue;
    fail("missing wait: ", step.launch.module.describe(landing.instruction), " has yet to report");
  }
  barrier.is_valid = false;
  Access access = step.access(Access::Kind::Write, lane);
  access.parts = 0xff << place.offset % kCellBytes;
  record(place.block->histories[place.offset / kCellBytes], access, step.warp.knowledge.seen);
}

Behaviour arrival(Mnemonic& mnemonic, Space space, bool is_relaxed) {
  const bool expects = mnemonic.take("expect_tx");
  mnemonic.take("noComplete");
  const auto run = [=](Step& step) {
    const Mbarrier* told = nullptr;
    for (const int lane : step.lanes()) {
      Mbarrier& barrier = step.mbarrier(step.shared_place(space, 1, lane));
      const auto given = static_cast<uint32_t>(step.operands.size() > 2 ? step.in(2)[lane] : 1);
      if (told != &barrier && is_relaxed) step.warp.release_relaxed(barrier.gathered);
      if (told != &barrier && !is_relaxed) step.warp.release(barrier.gathered);
      told = &barrier;
      step.out(0)[lane] = barrier.phase;
      if (expects) barrier.add_bytes(given);
      barrier.arrive(expects ? 1 : given);
    }
  };
  return {run, 2};
}

/// It holds the warp until the phase is over, or until nothing else can go on.
void wait_for_phase(Step& step, Space space) {
  LaneMask done = 0;
  const Mbarrier* heard = nullptr;
  for (const int lane : step.lanes()) {
    const SharedPlace place = step.shared_place(space, 1, lane);
    if (place.block != &step.block) fail("bad mbarrier: no warp can wait on another block's");
    Mbarrier& barrier = step.mbarrier(place);
    if (barrier.phase % 2 == step.in(2)[lane] % 2) {
      barrier.is_awaited = true;
      step.is_blocked = step.warp.timeouts == 0;
      if (step.is_blocked) return;
      continue;
    }
    done |= LaneMask{1} << lane;
    if (heard != &barrier) step.warp.knowledge.merge(barrier.published);
    heard = &barrier;
  }
  step.warp.timeouts = done == step.active ? 0 : step.warp.timeouts - 1;
  for (const int lane : step.lanes()) step.out(0)[lane] = done >> lane & 1;
}

Behaviour mbarrier(Mnemonic& mnemonic) {
  const Space space = mnemonic.take_space();
  const bool is_relaxed = mnemonic.take_any({"release", "acquire", "relaxed"}) == "relaxed";
  mnemonic.ignore_scope();
  mnemonic.require({"b64"});
  if (mnemonic.take("arrive")) return arrival(mnemonic, space, is_relaxed);
  const std::string_view kind =
      mnemonic.take_any({"init", "inval", "expect_tx", "complete_tx", "try_wait", "test_wait"});
  if (kind.empty()) mnemonic.refuse();
  if (kind.ends_with("wait")) {
    // The state that an arrival gives is the number of its phase, so both forms are alike.
    mnemonic.take("parity");
    return {[=](Step& step) { wait_for_phase(step, space); }, 3};
  }
  const auto run = [=](Step& step) {
    for (const int lane : step.lanes()) {
      const SharedPlace place = step.shared_place(space, 0, lane);
      if (kind == "init") {
        initialise(step, place, lane);
      } else if (kind == "inval") {
        invalidate(step, place, lane);
      } else {
        const int64_t bytes = static_cast<uint32_t>(step.in(1)[lane]);
        if (kind == "complete_tx") step.warp.release_relaxed(step.mbarrier(place).gathered);
        step.mbarrier(place).add_bytes(kind == "expect_tx" ? bytes : -bytes);
      }
    }
  };
  return {run, 1};
}

Behaviour proxy_fence(Mnemonic& mnemonic) {
  const Space space = mnemonic.take_space();
  return {[=](Step& step) {
    Knowledge& knowledge = step.warp.knowledge;
    if (space == Space::Generic || space == Space::Global) {
      knowledge.fenced_changes = step.launch.global.changes();
    }
    if (space == Space::Global) return;
    knowledge.fenced.merge(knowledge.seen);
    step.warp.publish_own(knowledge.fenced);
  }};
}

Behaviour fence(Mnemonic& mnemonic) {
  const bool is_of_proxies = mnemonic.take("proxy");
  if (is_of_proxies && mnemonic.take("async")) return proxy_fence(mnemonic);
  if (is_of_proxies) mnemonic.require({"tensormap::generic"});
  const bool only_acquires =
      mnemonic.take_any({"sc", "acq_rel", "acquire", "release"}) == "acquire";
  mnemonic.take("mbarrier_init");
  mnemonic.take_any({"sync_restrict::shared::cta", "sync_restrict::shared::cluster", "gl"});
  mnemonic.ignore_scope();
  if (is_of_proxies || only_acquires) return no_effect();
  return {[](Step& step) { step.warp.release(step.warp.fenced_for_release); }};
}

}  // namespace

Decoded decode_barrier(Mnemonic& mnemonic) {
  const std::string_view name = mnemonic.name();
  if (name == "bar" && mnemonic.take("warp")) {
    mnemonic.require({"sync"});
    return Behaviour{synchronise_warp, 1, Meeting::MaskInLastOperand};
  }
  if (name == "barrier" && mnemonic.take("cluster")) return cluster_barrier(mnemonic);
  if (name == "bar" || name == "barrier") return block_barrier(mnemonic);
  if (name == "mbarrier") return mbarrier(mnemonic);
  if (name == "fence" || name == "membar") return fence(mnemonic);
  return std::nullopt;
}

}  // namespace executor
