#pragma once

#include <array>
#include <bit>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "check/simulator/assembly.h"
#include "check/simulator/global_memory.h"
#include "check/simulator/lanes.h"
#include "check/simulator/shared_memory.h"
#include "check/simulator/tensor_memory.h"
#include "check/simulator/timeline.h"
#include "despina/ir/function.h"
#include "despina/launch.h"

namespace despina::check::simulator {

/// What is tracked of a value besides its bits.
struct Note {
  int origin = kNoOrigin;          ///< The parameter that a pointer comes from.
  Event product = Event::None;     ///< The Wgmma that is writing it.
  Event reader = Event::None;      ///< The Wgmma that is reading it.
  uint32_t fences_before = 0;      ///< How many WgmmaFence came before it was computed.
  const ir::Op* writer = nullptr;  ///< The operation of `product`.
};

/// Asynchronous work of one kind, in the groups that a warp commits and waits for.
template <typename Item>
struct Groups {
  struct Group {
    Event event = Event::None;
    std::vector<Item> items;
  };

  /// The last is still open.
  std::deque<Group> queue{1};

  Group& open(Timeline& timeline) {
    if (timeline.is_finished(queue.back().event)) queue.back().event = timeline.start();
    return queue.back();
  }
  void commit() { queue.emplace_back(); }
  /// How many are older than the `latest` committed ones.
  size_t older_than(size_t latest) const {
    return queue.size() - std::min(queue.size(), latest + 1);
  }
};

struct PendingCopy {
  uint32_t address;
  uint32_t size;
  const uint8_t* source;
};

struct PendingStore {
  uint8_t* place;
  uint32_t size;
  std::array<uint8_t, SharedMemory::kChunk> bytes;
  const ir::Op* op = nullptr;
};

/// A region that a warp is in.
struct Frame {
  const ir::Op* owner = nullptr;  ///< Null for the function's body.
  const ir::Region* region = nullptr;
  size_t next = 0;
  Lanes entered;  ///< The lanes that reached the owner.
  /// Of a While: turns in a row that changed neither its values nor global memory.
  int idle_turns = 0;
  /// And those that polled global memory and left it as it was.
  int polling_turns = 0;
  uint64_t changes = 0;
};

struct Warp {
  enum class State : uint8_t {
    Running,
    AtBarrier,
    AtRoleBarrier,
    Waiting,
    Spinning,
    Paused,
    Ended
  };

  int index = 0;  ///< Within its cluster.
  int place = 0;  ///< Within its block.
  int width = 0;  ///< How many lanes it has.
  State state = State::Running;
  Lanes active;
  Lanes exited;
  std::vector<Frame> frames;
  const ir::Op* current = nullptr;

  std::unique_ptr<uint64_t[]> cells;  // NOLINT(modernize-avoid-c-arrays): left uninitialised.
  std::vector<Note> notes;
  int registers = 0;  ///< As far as SetRegisters is concerned.
  uint32_t fences = 0;
  bool has_polled = false;  ///< By an atomic or a volatile load, since a While last turned.
  Groups<PendingCopy> copies;
  Groups<PendingStore> stores;
  Groups<bool> products;
  TmemWork tmem;
  std::map<size_t, ir::TensorMap::Geometry> described_maps;
  const ir::Op* last_store = nullptr;
  /// Its last MbarWait, with that one's address and parity.
  const ir::Op* last_wait = nullptr;
  uint32_t awaited = 0;
  uint32_t awaited_parity = 0;
  Event birth = Event::None;
  // How often it has been through each half of its cluster's barrier.
  uint32_t cluster_arrivals = 0;
  uint32_t cluster_waits = 0;

  Lanes all() const { return Lanes::first(width); }
  Row operator[](ir::Value value) const { return {&cells[size_t{value.id} * width], width}; }
  Note& note(ir::Value value) { return notes[value.id]; }
};

struct Mbarrier {
  int agent = 0;
  int arrivals = 0;
  int pending = 0;
  int64_t bytes = 0;
  uint32_t phase = 0;
  Knowledge gathering;  ///< All that has been released to it.
  Knowledge completed;  ///< The same, as of the last phase's end.
  Access initialised;
  Access last_load;
  std::vector<Access> last_uses;  ///< One for each warp.
  /// A warp that has waited so often at the cluster's barrier knows that it is initialised.
  uint32_t known_after = UINT32_MAX;
  // These only explain a fault.
  const ir::Op* last_arrival = nullptr;
  const ir::Op* last_expectation = nullptr;
  Access last_commit;   ///< Its event is that of the last work that it commits.
  int64_t brought = 0;  ///< Bytes, in this phase.
};

/// What all programs of a launch share.
struct Launch {
  const ir::Function& function;
  const HostLaunch& host;
  int warp_width;
  GlobalMemory global;
  std::vector<ir::TensorMap::Geometry> maps;
  bool has_group_mma = false;
  std::map<std::string, Assembly> assembly;  ///< By the text of each InlineAsm.
  bool poisons = false;
  bool has_pairs = false;  ///< Whether the GPU has them.
  int64_t programs_taken = 0;

  /// The next program that has not started, and now counts as started.
  std::optional<Grid> take_program();
};

class Cluster;

/// One block of a program. Each warp runs until it must wait, which is the most skewed schedule
/// there is.
class Program {
 public:
  enum class Outcome : uint8_t {
    Ended,
    Stalled,  ///< It spins until another program changes global memory.
    Paused,   ///< It polls, but may give up by itself.
  };

  Program(Launch& launch, Cluster& cluster, int rank);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  void start(Grid program_id);
  /// Wakes the warps that have paused.
  void resume();
  /// Until no warp can go on. Returns whether any got further.
  bool run();
  int64_t count(Warp::State state) const;
  /// Adds what each warp waits for, and returns the operation that is likeliest to blame.
  const ir::Op* describe_deadlock(std::string& message) const;
  [[noreturn]] void fail(const std::string& message, const ir::Op* op) const;

  Access access(const Warp& warp, const ir::Op& op, int lane = Access::kNoLane) const;

  void reach_barrier(Warp& warp, const ir::Op& op) const;
  void set_registers(Warp& warp, int count);

  Launch& launch;
  const ir::Function& function;
  Grid id{};
  Cluster& cluster;
  const int rank;
  bool has_ended = false;
  /// What other blocks last did to its memory, by each operation and warp.
  std::map<std::pair<const ir::Op*, int>, Access> visits;
  Timeline& timeline;
  SharedMemory shared;
  TensorMemory tensor_memory;
  std::map<uint32_t, Mbarrier> mbarriers;
  std::vector<Warp> warps;
  /// The query that has shown a CancelTry to have failed.
  const ir::Op* known_failure = nullptr;
  /// Room for values that move all at once.
  std::vector<std::pair<Cells, Note>> scratch;

 private:
  /// Returns whether the warp got any further.
  bool advance(Warp& warp);
  bool is_producer(const Warp& warp) const;
  bool release_barrier();
  bool release_role_barriers();
  void let_pass(const std::vector<int>& present);
  void finish();
  void require_no_visitors() const;

  uint32_t steps_ = 0;
  int spare_registers_ = 0;
};

/// Throws KernelFault unless all lanes are running the operation.
void require_whole_warp(const Warp& warp);

/// The shared address of an operation's first operand and second attribute.
inline uint32_t shared_address(const Warp& warp, const ir::Op& op, int lane) {
  return static_cast<uint32_t>(warp[op.operands[0]][lane] + op.attribute(1));
}

/// The address after the swizzle whose rows have `row_bytes`; 16 or less means none.
inline uint32_t swizzled(uint32_t address, uint32_t row_bytes) {
  return row_bytes <= 16 ? address : address ^ (address >> 3 & (row_bytes - 16));
}

// Each of these runs one family of operations.

void execute(Program& program, Warp& warp, const ir::Op& op);
void run_control_op(Program& program, Warp& warp, const ir::Op& op);
void run_memory_op(Program& program, Warp& warp, const ir::Op& op);
void run_matrix_op(Program& program, Warp& warp, const ir::Op& op);
void run_tcgen05_op(Program& program, Warp& warp, const ir::Op& op);
void run_wave_mma(const Program& program, Warp& warp, const ir::Op& op);
void run_load_transposed(Program& program, Warp& warp, const ir::Op& op);
void run_assembly(const Program& program, Warp& warp, const ir::Op& op);
void run_copy_op(Program& program, Warp& warp, const ir::Op& op);
void run_cancel_query(Program& program, Warp& warp, const ir::Op& op);
void run_print(Program& program, Warp& warp, const ir::Op& op);

/// The answer to a CancelTry.
std::array<uint8_t, SharedMemory::kChunk> cancel_program(Program& program);

/// Lines on the products and copies of tcgen05 that no commit follows.
std::string describe_uncommitted(const Program& program);

/// Who set it up, and the arrivals and bytes of its present phase. It continues a sentence.
std::string describe_state(const Program& program, const Mbarrier& mbarrier);

/// A line on the warp's last wait for an mbarrier, and on how far that has come; or nothing.
std::string describe_last_wait(const Program& program, const Warp& warp);

/// Lines on the other mbarriers to which TMA or tcgen05 reports, and for which the warp has not
/// waited.
std::string describe_unawaited(const Program& program, const Warp& warp);

/// Throws KernelFault if `op` touches a register that a Wgmma in flight still has.
void check_registers(const Program& program, Warp& warp, const ir::Op& op);
/// Lands the last tensor stores, and throws KernelFault if a copy could outlive the program.
void finish_copies(Program& program);

}  // namespace despina::check::simulator
