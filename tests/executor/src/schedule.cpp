// Who runs when. Each warp runs until it has to wait, and asynchronous work ends only once no warp
// can go on without it. Clusters run in order; a later one starts while an earlier one polls
// memory.

#include <algorithm>
#include <memory>
#include <utility>

#include "step.h"

namespace executor {
namespace {

constexpr size_t kMostResidentClusters = 1024;
/// When nothing can go on, waits give up this many times, in case their loops have a limit.
constexpr uint32_t kTimeoutsInRound = 64;
constexpr int kRoundsOfTimeouts = 2048;
constexpr uint64_t kMostStepsInTurn = uint64_t{1} << 26;

void end_block(Cluster& cluster, Block& block) {
  if (!block.tensor.allocations.empty()) fail("the block exits without freeing its tensor memory");
  for (const Landing& landing : cluster.landings) {
    if (landing.block != &block) continue;
    fail("missing wait: ", cluster.launch.module.describe(landing.instruction),
         " could outlive the block that it reports to");
  }
}

void end_warp(Cluster& cluster, Warp& warp) {
  if (warp.bulk_stores.over() != warp.bulk_stores.last_epoch()) {
    fail("missing wait: a bulk copy could read shared memory after its block has exited");
  }
  warp.bulk_stores.land_through(kAllLanes, warp.bulk_stores.last_epoch());
  Block& block = *warp.block;
  --block.live_warps;
  --cluster.live_warps;
  block.spare_registers += warp.register_limit;
  for (Barrier& barrier : block.barriers) barrier.open_if_complete(block.live_warps);
  // One that has arrived and exits must not count twice.
  if (warp.cluster_ticket.state == Ticket::State::Waiting) --cluster.barrier.arrived;
  cluster.barrier.open_if_complete(cluster.live_warps);
  if (block.live_warps == 0) end_block(cluster, block);
}

/// Returns false if some lanes have yet to come.
bool gather_lanes(Step& step, LaneMask present) {
  using Meeting = Behaviour::Meeting;
  const Meeting meeting = step.instruction.behaviour->meeting;
  if (meeting == Meeting::None) return true;
  LaneMask needed = step.warp.live;
  if (meeting == Meeting::MaskInLastOperand) {
    const Lanes& masks = step.in(step.operands.back());
    LaneMask named = 0;
    for (const int lane : step.lanes()) {
      if ((masks[lane] >> lane & 1) == 0) fail("divergent warp: a lane is not in its own mask");
      named |= static_cast<LaneMask>(masks[lane]);
    }
    needed &= named;
  }
  if ((needed & ~present) != 0) return false;
  if ((needed & ~step.active) != 0) fail("divergent warp: only some of its lanes take part");
  return true;
}

void advance(Step& step, size_t path) {
  Warp& warp = step.warp;
  std::vector<Warp::Path>& paths = warp.paths;
  ++paths[path].next;
  if (step.leaving == 0 && paths.size() == 1) return;
  paths[path].lanes &= ~step.leaving;
  paths.insert(paths.end(), step.jumps.begin(), step.jumps.end());
  std::ranges::sort(paths, {}, &Warp::Path::next);
  for (size_t i = 1; i < paths.size(); ++i) {
    if (paths[i].next == paths[i - 1].next) paths[i].lanes |= std::exchange(paths[i - 1].lanes, 0);
  }
  std::erase_if(paths, [](const Warp::Path& each) { return each.lanes == 0; });
  warp.live = 0;
  for (const Warp::Path& each : paths) warp.live |= each.lanes;
  if (warp.live == 0) end_warp(step.cluster, warp);
}

/// Returns whether it had any effect.
bool try_step(Cluster& cluster, Warp& warp, size_t path) {
  const auto [at, present] = warp.paths[path];
  Step step(cluster, warp, at);
  try {
    const Operand& guard = step.instruction.guard;
    step.active = guard.kind == Operand::Kind::Sink ? present : present & step.truth(guard);
    if (step.active != 0) {
      if (!gather_lanes(step, present)) return false;
      step.instruction.behaviour->run(step);
    }
    if (step.is_blocked) return step.has_arrived;
    advance(step, path);
    return true;
  } catch (const std::exception& fault) {
    fail(fault.what(), "\n  in ", cluster.launch.module.describe(at), " by ",
         cluster.describe(warp, -1));
  }
}

/// Lanes that are earliest in the text go first, so that paths meet again.
bool take_turn(Cluster& cluster, Warp& warp) {
  uint64_t steps = 0;
  for (size_t path = 0; path < warp.paths.size();) {
    if (!try_step(cluster, warp, path)) {
      ++path;
      continue;
    }
    path = 0;
    if (++steps == kMostStepsInTurn && warp.live != 0) {
      fail("endless loop: at ", cluster.launch.module.describe(warp.paths[0].next));
    }
    if (cluster.launch.is_eager && !cluster.landings.empty()) break;
  }
  return steps != 0;
}

/// Ends the oldest work that a warp is waiting for, or else the oldest of all.
void land_some(Cluster& cluster) {
  std::list<Landing>& landings = cluster.landings;
  auto last =
      std::ranges::find_if(landings, [](const Landing& it) { return it.barrier->is_awaited; });
  if (last == landings.end()) last = landings.begin();
  const int agent = last->ordered_by;
  for (auto next = agent < 0 ? last : landings.begin(), end = std::next(last); next != end;) {
    const auto landing = next++;
    if (landing->ordered_by != agent) continue;
    try {
      landing->land();
    } catch (const Fault& fault) {
      fail(fault.what(), "\n  at the end of ",
           cluster.launch.module.describe(landing->instruction));
    }
    landings.erase(landing);
  }
}

void run_until_stalled(Cluster& cluster) {
  const bool is_eager = cluster.launch.is_eager;
  const size_t count = cluster.warps.size();
  for (bool has_moved = true; has_moved;) {
    has_moved = false;
    for (size_t i = 0; i < count; ++i) {
      while (take_turn(cluster, cluster.warps[is_eager ? count - 1 - i : i])) {
        has_moved = true;
        if (!is_eager) break;
        while (!cluster.landings.empty()) land_some(cluster);
      }
    }
    if (!has_moved && !cluster.landings.empty()) {
      land_some(cluster);
      has_moved = true;
    }
  }
}

[[noreturn]] void fail_with_deadlock(const Cluster& cluster) {
  std::string text = "deadlock: no warp can go on";
  for (const Warp& warp : cluster.warps) {
    for (const Warp::Path& path : warp.paths) {
      const int lane = warp.paths.size() == 1 ? -1 : std::countr_zero(path.lanes);
      text += concat("\n  ", cluster.describe(warp, lane), " waits in ",
                     cluster.launch.module.describe(path.next));
    }
  }
  fail(text);
}

class Scheduler {
 public:
  explicit Scheduler(Launch& launch) : launch_(launch) {}

  void start(Extent id) {
    while (resident_.size() == kMostResidentClusters) wait();
    resident_.push_back(std::make_unique<Cluster>(launch_, id));
    run_all();
    // Only what polls memory can be helped by a later cluster.
    while (!resident_.empty() && !std::ranges::any_of(resident_.back()->warps, &Warp::is_polling)) {
      wait();
    }
  }

  void finish() {
    while (!resident_.empty()) wait();
  }

 private:
  /// Returns whether memory has changed, or a cluster has ended.
  bool run_all() {
    const uint64_t changes = launch_.global.changes();
    for (const auto& cluster : resident_) run_until_stalled(*cluster);
    const size_t ended =
        std::erase_if(resident_, [](const auto& it) { return it->live_warps == 0; });
    if (ended == 0 && changes == launch_.global.changes()) return false;
    idle_rounds_ = 0;
    return true;
  }

  void wait() {
    if (run_all()) return;
    idle_rounds_ += static_cast<int>(resident_.size());
    if (idle_rounds_ > kRoundsOfTimeouts) fail_with_deadlock(*resident_.front());
    for (const auto& cluster : resident_) {
      for (Warp& warp : cluster->warps) warp.polls_left = warp.timeouts = kTimeoutsInRound;
    }
  }

  Launch& launch_;
  std::vector<std::unique_ptr<Cluster>> resident_;
  int idle_rounds_ = 0;
};

}  // namespace

void run(Launch& launch) {
  Scheduler scheduler(launch);
  while (const std::optional<Extent> id = launch.take_cluster()) scheduler.start(*id);
  scheduler.finish();
}

}  // namespace executor
