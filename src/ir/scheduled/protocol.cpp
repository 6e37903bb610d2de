// Plays the roles' events against each other in the least kind order: the producer runs as far
// ahead as it may, and whatever is asynchronous ends only when it is waited for.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "ir/scheduled/events.h"
#include "ir/scheduled/rules.h"

namespace despina::ir {
namespace {

/// Counts groups that finish in the order in which they started.
struct Groups {
  int64_t started = 0;
  int64_t finished = 0;

  void wait(int64_t allowed) {
    finished = std::max(finished, started - std::max<int64_t>(allowed, 0));
  }
  bool are_done() const { return finished == started; }
};

struct StageState {
  enum class Filling : uint8_t {
    Empty,
    Copying,
    Copied,  ///< Each thread has its own copies, but not yet the others'.
    Loading,
    Full,
  };

  Filling filling = Filling::Empty;
  int64_t contents = -1;
  int64_t copy_group = 0;
  // The latest asynchronous readers.
  int64_t mma = 0;
  int64_t tma_store = 0;
  // Accesses by threads since the last proxy fence.
  bool has_unfenced_write = false;
  bool has_unfenced_read = false;
  /// All warps know that all are done with it; and that a proxy fence followed their reads.
  bool is_free = true;
  bool is_free_for_tma = true;
};

using Filling = StageState::Filling;

struct PipeState {
  const Op* creation = nullptr;
  int64_t stages = 0;
  // How many positions have been through each step.
  int64_t expected = 0;
  int64_t awaited = 0;
  int64_t released = 0;
  std::map<int64_t, int64_t> missing_bytes;
};

class ProtocolChecker {
 public:
  ProtocolChecker(const Function& function, const Events& events)
      : function_(function), events_(events), definitions_(definitions(function)) {}

  Violation violation() {
    for (const Event& event : events_.consumers) {
      play(event);
      has_producer_ |= event.op->code == Opcode::Specialise;
      if (has_producer_) run_other_roles();
      if (!found_.reason.empty()) return found_;
    }
    if (events_.is_cut_short) return found_;
    if (const Event* stuck = next_of_producer()) {
      current_ = stuck->op;
      require(false, "the producer would wait here for ever");
    }
    if (multiplied_ < events_.multiplier.size()) {
      current_ = events_.multiplier[multiplied_].op;
      require(false, "the multiplier would wait here for ever");
    }
    current_ = &function_.body.ops.back();
    end();
    for (const auto& [value, pipe] : pipes_) close(pipe);
    return found_;
  }

 private:
  bool require(bool holds, std::string_view reason) {
    if (!holds && found_.reason.empty()) found_ = {reason, current_};
    return holds;
  }

  const Event* next_of_producer() const {
    return produced_ < events_.producer.size() ? &events_.producer[produced_] : nullptr;
  }

  void run_producer() {
    for (; next_of_producer() != nullptr && found_.reason.empty(); ++produced_) {
      const Event& event = *next_of_producer();
      if (event.op->code == Opcode::Meet) return;
      if (event.op->code == Opcode::PipeAcquire && !is_released(event)) return;
      if (event.op->code != Opcode::Exit) play(event);
    }
  }

  void run_multiplier() {
    for (; multiplied_ < events_.multiplier.size() && found_.reason.empty(); ++multiplied_) {
      const Event& event = events_.multiplier[multiplied_];
      const Opcode code = event.op->code;
      if (code == Opcode::PipeAcquire && !is_released(event)) return;
      if (code == Opcode::PipeWait && event.position >= pipe_in(*event.op).expected) return;
      if (code != Opcode::Exit) play(event);
    }
  }

  void run_other_roles() {
    size_t before = 0;
    do {
      before = multiplied_;
      run_producer();
      run_multiplier();
    } while (multiplied_ != before);
  }

  void play(const Event& event) {
    const Op& op = *event.op;
    current_ = &op;
    const auto is_lost = [](const Place& place) { return place.stage < 0; };
    if (!require(event.position >= 0 && std::ranges::none_of(event.places, is_lost),
                 "its stage does not follow from constants")) {
      return;
    }
    for (const Value scratch : std::span(op.operands).subspan(own_operands(function_, op).size())) {
      overwrite_others(scratch);
    }
    switch (op.code) {
      case Opcode::SharedStore: return store(event);
      case Opcode::CopyAsync:
        write(event.places[0], Filling::Copying).copy_group = copies_.started + 1;
        return;
      case Opcode::TmaLoad: return load_by_tma(event);
      case Opcode::SharedLoad:
      case Opcode::Mma:
      case Opcode::MmaAsync:
      case Opcode::TmemMma:
      case Opcode::TmaStore: return read(event);
      case Opcode::TmemReserve:
      case Opcode::TmemFree: return reserve_tensor_memory(op.code == Opcode::TmemReserve);
      case Opcode::CpCommit: ++copies_.started; return;
      case Opcode::CopyWait: return wait_for_copies(op.attribute(0));
      case Opcode::TmaWait: return tma_stores_.wait(op.attribute(0));
      case Opcode::MmaWait:
        mmas_.wait(op.attribute(0));
        require(event.position <= mmas_.finished, "its sums are still being computed");
        return;
      case Opcode::FenceShared: return fence();
      case Opcode::Specialise:
      case Opcode::Barrier:
      case Opcode::SyncShared: return barrier();
      case Opcode::Meet: return meet();
      case Opcode::Exit: return end();
      default: return play_on_pipe(event);
    }
  }

  void play_on_pipe(const Event& event) {
    const Op& op = *event.op;
    switch (op.code) {
      case Opcode::PipeCreate: return create(op);
      case Opcode::PipeAcquire: return acquire(event);
      case Opcode::PipeExpect: return expect(event);
      case Opcode::PipeWait: return await(event);
      case Opcode::PipeRelease: return release(event);
      case Opcode::PipeCommit: return commit(event);
      case Opcode::MbarrierInit:
        overwrite_others(op.operands[0]);
        live_mbarriers_.insert(op.operands[0]);
        return;
      case Opcode::MbarrierInvalidate:
        live_mbarriers_.erase(op.operands[0]);
        for (const auto& [value, pipe] : pipes_) {
          if (pipe.creation->operands.back() == op.operands[0]) close(pipe);
        }
        return;
      default: return;
    }
  }

  // ---- Buffers ----

  StageState& state_of(const Place& place) { return stages_[{place.buffer, place.stage}]; }

  const PipeState* pipe_of(Value buffer) const {
    for (const auto& [value, pipe] : pipes_) {
      if (std::ranges::count(pipe.creation->operands, buffer) != 0) return &pipe;
    }
    return nullptr;
  }

  bool is_being_read(const StageState& stage) const {
    return stage.mma > mmas_.finished || stage.tma_store > tma_stores_.finished;
  }

  /// Padding between stages is left out, so only a certain overlap counts.
  bool overlap(Value a, Value b) const {
    const auto extent = [&](Value value) {
      const Op& alloc = *definitions_[value.id];
      const Type& type = function_.type(value);
      if (alloc.code != Opcode::Alloc || alloc.attributes.empty())
        return std::pair<int64_t, int64_t>();
      const int64_t each = type.kind() == Kind::Mbarriers ? sizeof(uint64_t) : type.bytes();
      return std::pair(alloc.attribute(0), alloc.attribute(0) + each * std::max(type.count(), 1));
    };
    const auto [x, y] = std::pair(extent(a), extent(b));
    return a != b && x.first < y.second && y.first < x.second;
  }

  /// Whatever shares the bytes of what is written is lost.
  void overwrite_others(Value written) {
    const auto is_hit = [&](Value other) { return overlap(written, other); };
    require(std::ranges::none_of(live_mbarriers_, is_hit),
            "it overwrites mbarriers that are in use");
    std::erase_if(stages_, [&](const auto& entry) {
      if (!is_hit(entry.first.first)) return false;
      const StageState& stage = entry.second;
      return require(!is_being_read(stage) && stage.filling != Filling::Copying &&
                         stage.filling != Filling::Loading,
                     "it overwrites another buffer that is in use");
    });
  }

  /// Buffers outside pipes get their barriers later, wherever they need them.
  StageState& write(const Place& place, Filling filling) {
    overwrite_others(place.buffer);
    StageState& stage = state_of(place);
    require(stage.filling != Filling::Copying && stage.filling != Filling::Loading,
            "the stage is refilled while it is being filled");
    require(!is_being_read(stage) && (stage.is_free || pipe_of(place.buffer) == nullptr),
            "the stage is refilled before it is free");
    require(filling != Filling::Loading || stage.is_free_for_tma,
            "no proxy fence follows the threads' reads of what TMA overwrites");
    stage = {.filling = filling, .contents = place.contents, .is_free = false};
    return stage;
  }

  void store(const Event& event) {
    const bool is_piped = pipe_of(event.places[0].buffer) != nullptr;
    write(event.places[0], is_piped ? Filling::Copied : Filling::Full).has_unfenced_write = true;
    if (event.op->attribute<bool>(kStoreIsFenced)) fence();
  }

  void read(const Event& event) {
    const Op& op = *event.op;
    const bool runs_on = op.code == Opcode::MmaAsync || op.code == Opcode::TmemMma;
    if (runs_on) ++mmas_.started;
    if (op.code == Opcode::TmaStore) ++tma_stores_.started;
    const bool by_threads =
        op.code == Opcode::SharedLoad ||
        (op.code == Opcode::Mma && op.attribute<Instruction>(kMmaInstruction) == Instruction::Fma);
    for (const Place& place : event.places) {
      StageState& stage = state_of(place);
      const bool holds_it = place.contents < 0 || stage.contents == place.contents;
      require(stage.contents <= place.contents || holds_it,
              "the stage is read after it was refilled");
      require(stage.filling == Filling::Full && holds_it, "the stage is read before it is full");
      const PipeState* pipe = pipe_of(place.buffer);
      require(pipe == nullptr || place.contents + 1 >= pipe->released,
              "the stage is read after it was released");
      require(by_threads || !stage.has_unfenced_write,
              "no proxy fence follows the threads' writes to what it reads");
      stage.is_free = stage.is_free_for_tma = false;
      stage.has_unfenced_read |= by_threads;
      if (runs_on) stage.mma = mmas_.started;
      if (op.code == Opcode::TmaStore) stage.tma_store = tma_stores_.started;
    }
  }

  void wait_for_copies(int64_t allowed) {
    copies_.wait(allowed);
    for (auto& [place, stage] : stages_) {
      if (stage.filling != Filling::Copying || stage.copy_group > copies_.finished) continue;
      stage.filling = pipe_of(place.first) != nullptr ? Filling::Copied : Filling::Full;
      stage.has_unfenced_write = true;
    }
  }

  void fence() {
    for (auto& [place, stage] : stages_) stage.has_unfenced_write = stage.has_unfenced_read = false;
  }

  void barrier() {
    for (auto& [place, stage] : stages_) {
      if (stage.filling == Filling::Copied) stage.filling = Filling::Full;
      if (stage.filling != Filling::Full || is_being_read(stage)) continue;
      stage.is_free = true;
      stage.is_free_for_tma = !stage.has_unfenced_read;
    }
  }

  void meet() {
    const Event* other = next_of_producer();
    const bool comes = other != nullptr && other->op->code == Opcode::Meet;
    if (require(comes || events_.is_cut_short, "the producer does not come to this meeting")) {
      ++produced_;
    }
  }

  void end() {
    const auto is_copying = [](const auto& entry) {
      return entry.second.filling == Filling::Copying;
    };
    require(mmas_.are_done() && tma_stores_.are_done() && std::ranges::none_of(stages_, is_copying),
            "the kernel ends with work in flight");
    require(!has_tensor_memory_, "the kernel ends with tensor memory that it has not freed");
  }

  void reserve_tensor_memory(bool takes) {
    require(takes || mmas_.are_done(), "tensor memory is freed while it is in use");
    has_tensor_memory_ = takes;
  }

  // ---- Pipes ----

  void create(const Op& op) {
    PipeState& pipe = pipes_[op.result()];
    close(pipe);
    pipe = {&op, function_.type(op.result()).count()};
    // Commits need no first release.
    walk(function_.body, [&](const Op& use) {
      const bool commits = use.code == Opcode::PipeCommit && use.operands[0] == op.result();
      if (commits && !holds_sums(pipe)) pipe.released = 1;
    });
    for (auto& [place, stage] : stages_) {
      if (std::ranges::count(op.operands, place.first) != 0) stage.contents = -1;
    }
  }

  bool holds_sums(const PipeState& pipe) const {
    return function_.type(pipe.creation->operands[0]).kind() == Kind::Tmem;
  }

  /// Whoever hears of a commit knows that the products before it have ended.
  void commit(const Event& event) {
    PipeState& pipe = pipe_in(*event.op);
    mmas_.wait(0);
    if (!holds_sums(pipe)) return release({event.op, event.position + 1});
    require(event.position == pipe.expected++, "positions must be filled in order");
    require(event.position < pipe.stages || is_released(event),
            "the stage is refilled before it is free");
  }

  void close(const PipeState& pipe) {
    require(pipe.awaited == pipe.expected, "the pipe ends with loads in flight");
  }

  PipeState& pipe_in(const Op& op) {
    PipeState& pipe = pipes_[op.operands[0]];
    pipe.creation = definitions_[op.operands[0].id];
    require(function_.type(pipe.creation->operands.back()).kind() == Kind::Mbarriers,
            "the pipe has no mbarriers");
    return pipe;
  }

  template <typename Visitor>
  void for_stages(const PipeState& pipe, int64_t position, Visitor visit) {
    for (auto& [place, stage] : stages_) {
      const bool is_ours = std::ranges::count(pipe.creation->operands, place.first) != 0;
      if (is_ours && stage.contents == position) visit(stage);
    }
  }

  /// A warp releases a position by arriving at the next.
  bool is_released(const Event& acquisition) {
    const PipeState& pipe = pipe_in(*acquisition.op);
    return acquisition.position + 1 - pipe.stages < pipe.released;
  }

  void acquire(const Event& event) {
    if (!require(is_released(event), "no release comes for this wait")) return;
    const PipeState& pipe = pipe_in(*event.op);
    if (event.position < pipe.stages) return;
    for_stages(pipe, event.position - pipe.stages,
               [](StageState& stage) { stage.is_free = stage.is_free_for_tma = true; });
  }

  void expect(const Event& event) {
    PipeState& pipe = pipe_in(*event.op);
    require(event.position == pipe.expected++, "positions must be filled in order");
    pipe.missing_bytes[event.position] = event.op->attribute(0);
  }

  void load_by_tma(const Event& event) {
    const Op& expectation = *definitions_[event.op->operands[0].id];
    const Place& place = event.places[0];
    if (!require(expectation.code == Opcode::PipeExpect &&
                     expectation.operands[1] == event.op->operands[2] &&
                     pipe_of(place.buffer) == &pipe_in(expectation),
                 "it does not report to its own stage's mbarrier")) {
      return;
    }
    pipe_in(expectation).missing_bytes[event.position] -= function_.type(place.buffer).bytes();
    write(place, Filling::Loading);
  }

  void await(const Event& event) {
    PipeState& pipe = pipe_in(*event.op);
    require(event.position == pipe.awaited++, "positions must be waited for in order");
    require(event.position < pipe.expected || events_.is_cut_short, "no load comes for this wait");
    require(pipe.missing_bytes[event.position] == 0, "the loads bring other bytes than expected");
    for_stages(pipe, event.position, [](StageState& stage) {
      if (stage.filling == Filling::Loading) stage.filling = Filling::Full;
    });
  }

  void release(const Event& event) {
    PipeState& pipe = pipe_in(*event.op);
    require(event.position == pipe.released++, "each position must be released once, in order");
    require(event.position <= pipe.awaited, "the stage is released before it is full");
    if (event.position == 0) return;
    for_stages(pipe, event.position - 1, [&](const StageState& stage) {
      require(!is_being_read(stage), "the stage is released while it is being read");
      require(!stage.has_unfenced_read,
              "no proxy fence follows the threads' reads of what TMA overwrites");
    });
  }

  const Function& function_;
  const Events& events_;
  const std::vector<const Op*> definitions_;
  std::map<std::pair<Value, int64_t>, StageState> stages_;
  std::map<Value, PipeState> pipes_;
  std::set<Value> live_mbarriers_;
  Groups copies_;
  Groups mmas_;
  Groups tma_stores_;
  bool has_producer_ = false;
  bool has_tensor_memory_ = false;
  size_t produced_ = 0;
  size_t multiplied_ = 0;
  const Op* current_ = nullptr;
  Violation found_;
};

}  // namespace

Violation protocol_violation(const Function& function) {
  // A longer pipe fits in no GPU's shared memory, and is followed for less than two laps.
  constexpr int kMostStages = 256;
  int stages = 0;
  walk(function.body, [&](const Op& op) {
    if (op.code != Opcode::Alloc || function.type(op.result()).kind() != Kind::Shared) return;
    stages = std::max(stages, function.type(op.result()).count());
  });
  if (stages == 0) return {};
  const int64_t laps = 2 * std::min(stages, kMostStages) + 1;
  for (Scenario scenario : {Scenario{laps, 2}, Scenario{1, 2}, Scenario{0, 2}, Scenario{0, 0}}) {
    for (const bool takes_branches : {true, false}) {
      scenario.takes_branches = takes_branches;
      const Violation found = ProtocolChecker(function, events_of(function, scenario)).violation();
      if (!found.reason.empty()) return found;
    }
  }
  return {};
}

}  // namespace despina::ir
