#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

// Which accesses are ordered before which, by vector clocks. An agent is a warp, one of a warp's
// queues of asynchronous work, or an mbarrier on behalf of the copies that report to it. Each does
// its work in epochs, which end in order.

namespace executor {

/// The agents of one warp.
enum class Queue : uint8_t {
  Threads,
  Copies,
  Wgmma,
  BulkStores,
  TensorCore,
  TensorLoads,
  TensorStores
};
constexpr int kQueues = 7;

/// For each agent, the last of its epochs that is over.
class Clock {
 public:
  uint32_t operator[](size_t agent) const { return agent < epochs_.size() ? epochs_[agent] : 0; }
  void raise(size_t agent, uint32_t epoch);
  void merge(const Clock& other);

 private:
  std::vector<uint32_t> epochs_;
};

/// What synchronising passes on.
struct Knowledge {
  Clock seen;
  /// The part of it that a proxy fence has shown to TMA and the tensor cores.
  Clock fenced;
  /// The part that `tcgen05.commit` or `tcgen05.fence::before_thread_sync` has handed over.
  Clock handed;
  /// How many changes global memory had seen at the last proxy fence for it.
  uint64_t fenced_changes = 0;

  void merge(const Knowledge& other);
};

struct Access {
  enum class Kind : uint8_t { Read, Write, Atomic, Mbarrier };
  /// In the place of a lane.
  static constexpr int8_t kWholeWarp = -1;
  static constexpr int8_t kSeveralLanes = -2;

  uint32_t instruction = 0;
  uint32_t epoch = 0;
  uint16_t agent = 0;
  uint16_t warp = 0;  ///< Counted through the cluster.
  /// Which of a cell's sixteen parts it touches.
  uint16_t parts = 0;
  int8_t lane = kWholeWarp;
  Kind kind = Kind::Read;
  bool is_async_proxy = false;

  bool writes() const { return kind != Kind::Read; }
};

/// The accesses that later ones must be ordered after, for 16 bytes of shared memory or for 16
/// lanes of a column of tensor memory.
using History = std::vector<Access>;

/// Drops what the access supersedes. `seen` is its warp's.
void record(History& history, Access access, const Clock& seen);

}  // namespace executor
