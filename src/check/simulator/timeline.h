#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

// Which accesses are ordered before which, by vector clocks. An agent is a warp, or an mbarrier on
// behalf of the copies that report to it. Its epoch grows at each point where it synchronises.

namespace despina::check::simulator {

/// A stretch of one agent's time, or some asynchronous work.
enum class Event : uint32_t { None = 0 };

/// What is known to have happened: for each agent, its last epoch.
struct Knowledge {
  std::vector<uint32_t> seen;
  /// The part of it that a proxy fence has made visible to tensor cores and TMA.
  std::vector<uint32_t> fenced;
  /// How many changes global memory had seen at the last proxy fence for it.
  uint64_t fenced_changes = 0;

  void merge(const Knowledge& other);
  void add(int agent, uint32_t epoch);
};

class Timeline {
 public:
  /// Forgets all. The first agents are the warps.
  void reset(int warps);
  int add_agent() { return agents_++; }

  Event now(int warp) const { return warps_[warp].now; }

  /// Work that is ordered before nothing until it is finished.
  Event start();
  void finish(Event work, int agent, uint32_t epoch);
  /// The warp has just waited for the work.
  void finish(Event work, int warp) { finish(work, warp, warps_[warp].epoch); }

  /// Tells `channel` all that the warp has done and seen.
  void release(int warp, Knowledge& channel);
  void acquire(int warp, const Knowledge& channel) { warps_[warp].knowledge.merge(channel); }
  void fence(int warp);
  void fence_global(int warp, uint64_t changes) { warps_[warp].knowledge.fenced_changes = changes; }
  uint64_t fenced_changes(int warp) const { return warps_[warp].knowledge.fenced_changes; }

  bool is_finished(Event event) const { return moment(event).epoch != kUnfinished; }
  /// Whether it is finished in the warp's own time, so that each lane has seen its own part.
  bool is_own(Event event, int warp) const { return moment(event).agent == warp; }
  bool is_seen(Event event, int warp) const { return covers(warps_[warp].knowledge.seen, event); }
  bool is_fenced(Event event, int warp) const {
    return covers(warps_[warp].knowledge.fenced, event);
  }

 private:
  static constexpr uint32_t kUnfinished = UINT32_MAX;

  struct Moment {
    int agent = -1;
    uint32_t epoch = kUnfinished;
  };

  struct WarpClock {
    Knowledge knowledge;
    uint32_t epoch = 0;
    Event now = Event::None;
  };

  const Moment& moment(Event event) const { return moments_[static_cast<size_t>(event)]; }
  bool covers(const std::vector<uint32_t>& epochs, Event event) const {
    const Moment& when = moment(event);
    return static_cast<size_t>(when.agent) < epochs.size() && when.epoch <= epochs[when.agent];
  }
  void tick(int warp);

  std::vector<Moment> moments_;
  std::vector<WarpClock> warps_;
  int agents_ = 0;
};

}  // namespace despina::check::simulator
