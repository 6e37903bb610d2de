#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "fault.h"
#include "module.h"
#include "order.h"

// The state of a launch: its clusters, their blocks and their warps.

namespace executor {

/// The ends of the stretches of memory that kernels may reach, by their beginnings.
using Allocations = std::map<uint64_t, uint64_t>;

class GlobalMemory {
 public:
  GlobalMemory(Allocations allocations, bool tracks_writers)
      : allocations_(std::move(allocations)), tracks_writers_(tracks_writers) {}

  uint8_t* reach(uint64_t address, uint64_t size);
  /// By an instruction of the generic proxy.
  void write(uint8_t* place, const void* bytes, size_t size, uint32_t instruction);
  void write_async(uint8_t* place, const void* bytes, size_t size);
  /// The instruction that has changed one of these bytes since then, or -1.
  int64_t writer_since(const uint8_t* place, size_t size, uint64_t changes) const;
  uint64_t changes() const { return changes_; }

 private:
  struct Change {
    uint64_t number;
    uint32_t instruction;
    uint32_t first_byte;
  };

  Allocations allocations_;
  bool tracks_writers_;
  uint64_t last_begin_ = 0;
  uint64_t last_end_ = 0;
  uint64_t changes_ = 0;
  /// The last one in each 16 bytes.
  std::unordered_map<uintptr_t, Change> last_changes_;
};

struct Launch {
  const Module& module;
  const Function& kernel;
  Extent grid;
  Extent block;
  Extent cluster;
  uint32_t dynamic_shared_bytes;
  uint64_t parameters;
  GlobalMemory global;
  /// For text that is known to leave out `tcgen05.fence`.
  bool waives_tensor_fences;
  /// Asynchronous work ends at once and the last warp runs first, where both are otherwise late.
  bool is_eager;
  uint32_t multiprocessors;
  uint64_t nanoseconds = 0;
  uint64_t started_clusters = 0;

  /// The id of the next cluster, which counts as started from now on.
  std::optional<Extent> take_cluster();
  Extent clusters() const {
    return {grid[0] / cluster[0], grid[1] / cluster[1], grid[2] / cluster[2]};
  }
  uint32_t threads() const { return block[0] * block[1] * block[2]; }
  uint32_t dynamic_shared_offset() const {
    return aligned(kSharedBase + module.static_shared_bytes, module.dynamic_shared_alignment);
  }
};

/// Throws Fault.
void run(Launch& launch);

/// Runs over the lanes of a mask: `for (const int lane : Each{mask})`.
struct Each {
  LaneMask mask;

  Each begin() const { return *this; }
  Each end() const { return {0}; }
  int operator*() const { return std::countr_zero(mask); }
  void operator++() { mask &= mask - 1; }
  bool operator==(const Each&) const = default;
};

/// Asynchronous copies that each lane commits in groups and waits for.
class CopyQueue {
 public:
  /// The epoch of the copies that the next instruction starts.
  uint32_t next_epoch() { return ++epoch_; }
  /// `land` is called when the copy has to be over.
  void add(int lane, std::function<void()> land);
  void commit(LaneMask lanes);
  /// Ends all but the lanes' last `pending` groups. With `only_reading`, they do not land yet.
  void wait(LaneMask lanes, uint32_t pending, bool only_reading = false);
  void land_through(LaneMask lanes, uint32_t epoch);

  uint32_t last_epoch() const { return epoch_; }
  /// The last epoch that has been waited for by all lanes with a part in it, and by one lane.
  uint32_t over() const;
  uint32_t over(int lane) const { return over_[lane]; }

 private:
  struct Copy {
    int lane;
    uint32_t epoch;
    uint32_t group;
    std::function<void()> land;
    bool is_awaited = false;
  };

  std::vector<Copy> copies_;
  std::array<uint32_t, kLanes> groups_{};
  std::array<uint32_t, kLanes> over_{};
  uint32_t epoch_ = 0;
};

struct Mbarrier {
  bool is_valid = false;
  uint16_t agent = 0;
  Access initialisation;
  uint32_t expected = 0;
  uint32_t pending = 0;
  int64_t bytes = 0;
  uint32_t phase = 0;
  /// The agent's, which goes on counting when the same bytes become an mbarrier again.
  uint32_t epoch = 1;
  bool is_awaited = false;
  Knowledge gathered;
  Knowledge published;

  void arrive(uint32_t count);
  void add_bytes(int64_t count);

 private:
  void end_phase_if_complete();
};

/// A warp's part in one round of a barrier.
struct Ticket {
  enum class State : uint8_t { Unused, Waiting, Open };

  State state = State::Unused;
  uint32_t votes = 0;
  uint32_t voters = 0;
  Knowledge knowledge;
};

/// A barrier of a block, or that of a cluster.
struct Barrier {
  uint32_t arrived = 0;   ///< Warps.
  uint32_t expected = 0;  ///< Zero for all that have not exited.
  /// What each of the tickets will get.
  Ticket gathered;
  std::vector<Ticket*> tickets;

  void enrol(Ticket& ticket);
  void open_if_complete(uint32_t live_warps);
};

struct TensorMemory {
  static constexpr uint32_t kRows = 128;
  static constexpr uint32_t kColumns = 512;
  static constexpr uint32_t kRowsInCell = 16;

  /// Both are empty before the first allocation, and run down each column in turn.
  std::vector<uint32_t> words;
  std::vector<History> histories;
  /// The number of columns of each allocation, by its first.
  std::map<uint32_t, uint32_t> allocations;
  uint32_t last_size = kColumns;
  bool may_allocate = true;
};

/// A block's rank in its cluster lies above the offset in a shared address.
constexpr int kRankShift = 24;
constexpr uint32_t kCellBytes = 16;

struct Block {
  uint32_t rank = 0;
  Extent id{};
  Extent id_in_cluster{};
  uint32_t live_warps = 0;
  /// From address zero.
  std::vector<uint8_t> shared;
  std::vector<History> histories;
  std::map<uint32_t, Mbarrier> mbarriers;
  std::array<Barrier, 16> barriers;
  TensorMemory tensor;
  /// What `setmaxnreg` has given up, in registers for each thread of one warp.
  uint32_t spare_registers = 0;
};

struct Warp {
  /// Lanes that are at the same instruction.
  struct Path {
    uint32_t next;
    LaneMask lanes;
  };

  /// For the rules of wgmma. Its groups count from one.
  struct RegisterState {
    uint32_t fences_before_write = 0;
    uint32_t summing_group = 0;
    uint32_t reading_group = 0;
  };

  Block* block = nullptr;
  uint16_t number = 0;  ///< In the cluster.
  uint32_t index = 0;   ///< In the block.
  LaneMask live = 0;
  std::vector<Path> paths;  ///< In the order of the text.
  std::vector<Lanes> registers;
  std::vector<RegisterState> states;
  std::vector<uint8_t> local;
  uint32_t register_limit = 0;
  LaneMask carries = 0;

  Knowledge knowledge;
  /// What had been handed over at the last `tcgen05.fence::after_thread_sync`.
  Clock taken_over;
  /// What it had done and seen at its last memory fence.
  Knowledge fenced_for_release;
  /// The current one of each queue. Those of copies are kept by their own queues.
  std::array<uint32_t, kQueues> epochs = {1, 1, 1, 1, 1, 1, 1};
  CopyQueue copies;
  CopyQueue bulk_stores;
  uint32_t wgmma_fences = 0;
  uint32_t last_wgmma_group = 0;
  /// The lane whose work is in the tensor core's queue.
  int tensor_lane = -1;

  Ticket block_ticket;
  Ticket cluster_ticket;
  /// How often it may poll before it lets others run, and the changes that memory had seen then.
  uint32_t polls_left = 256;
  uint64_t changes_at_pause = 0;
  bool is_polling = false;
  /// How many more waits on an mbarrier may give up, since nothing else can go on.
  uint32_t timeouts = 0;

  uint16_t agent(Queue queue) const { return number * kQueues + static_cast<int>(queue); }
  uint32_t& epoch(Queue queue) { return epochs[static_cast<size_t>(queue)]; }
  uint32_t finished(Queue queue) const { return knowledge.seen[agent(queue)]; }

  /// Adds what the warp's threads have done so far, and starts a new epoch.
  void publish_own(Clock& clock);
  void release(Knowledge& channel);
  /// Passes on only what came before the last fence, and what tcgen05's fence has handed over.
  void release_relaxed(Knowledge& channel) const;
};

/// Asynchronous work that will report to an mbarrier.
struct Landing {
  Block* block;
  Mbarrier* barrier;
  uint32_t instruction;
  /// Those of one agent land in order; -1 for those that keep none.
  int ordered_by;
  std::function<void()> land;
};

struct Cluster {
  Cluster(Launch& launch, Extent id);

  Launch& launch;
  Extent id;
  std::vector<Block> blocks;
  std::vector<Warp> warps;
  uint32_t live_warps = 0;
  uint16_t agents = 0;
  Barrier barrier;
  std::list<Landing> landings;

  Block& block_of_rank(uint32_t rank);
  /// Such as "thread 70 of block (1, 0, 0)".
  std::string describe(const Warp& warp, int lane) const;
};

}  // namespace executor
