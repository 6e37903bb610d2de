#include "check/simulator/program.h"

#include <algorithm>
#include <utility>

#include "check/simulator/cluster.h"

namespace despina::check::simulator {
namespace {

using State = Warp::State;

constexpr uint32_t kStepsBetweenPolls = 1 << 16;

}  // namespace

void require_whole_warp(const Warp& warp) {
  if (warp.active == warp.all()) return;
  throw KernelFault("divergent warp: only " + std::to_string(warp.active.count()) +
                    " lanes of warp " + std::to_string(warp.place) +
                    " reach an operation that needs all");
}

Program::Program(Launch& launch, Cluster& cluster, int rank)
    : launch(launch),
      function(launch.function),
      cluster(cluster),
      rank(rank),
      timeline(cluster.timeline),
      shared(function, timeline, launch.warp_width),
      tensor_memory(function, timeline),
      warps(function.threads / launch.warp_width) {
  for (size_t index = 0; index < warps.size(); ++index) {
    Warp& warp = warps[index];
    warp.place = static_cast<int>(index);
    warp.index = rank * static_cast<int>(warps.size()) + warp.place;
    warp.width = launch.warp_width;
    // NOLINTNEXTLINE(modernize-avoid-c-arrays)
    warp.cells = std::make_unique_for_overwrite<uint64_t[]>(function.types.size() * warp.width);
    warp.notes.resize(function.types.size());
  }
}

void Program::start(Grid program_id) {
  id = program_id;
  has_ended = false;
  visits.clear();
  shared.reset(launch.poisons);
  tensor_memory.reset();
  mbarriers.clear();
  known_failure = nullptr;
  spare_registers_ = 0;
  for (Warp& warp : warps) {
    warp.state = State::Running;
    warp.active = warp.all();
    warp.exited = {};
    warp.frames.assign(1, {.region = &function.body});
    warp.registers = function.registers;
    warp.birth = timeline.now(warp.index);
    warp.cluster_arrivals = warp.cluster_waits = 0;
    warp.fences = 0;
    warp.copies = {};
    warp.stores = {};
    warp.products = {};
    warp.tmem = {};
    warp.described_maps.clear();
    warp.last_wait = nullptr;
    if (launch.has_group_mma) std::ranges::fill(warp.notes, Note{});
    for (size_t i = 0; i < function.body.arguments.size(); ++i) {
      const ir::Value argument = function.body.arguments[i];
      warp[argument].fill(launch.host.arguments[i]);
      warp.note(argument).origin = static_cast<int>(i);
    }
  }
}

Access Program::access(const Warp& warp, const ir::Op& op, int lane) const {
  return {&op, timeline.now(warp.index), static_cast<int16_t>(warp.index),
          static_cast<int16_t>(lane), op.attribute<int32_t>(0)};
}

void Program::fail(const std::string& message, const ir::Op* op) const {
  std::string text = message + "\nin program (" + std::to_string(id[0]) + ", " +
                     std::to_string(id[1]) + ", " + std::to_string(id[2]) + ")";
  if (cluster.size() > 1) text += ", block " + std::to_string(rank) + " of its cluster";
  if (op == nullptr) throw KernelFault(text);
  throw KernelFault(text + ", running " + describe(function, *op), function.frames(op->location));
}

const ir::Op* Program::describe_deadlock(std::string& message) const {
  const ir::Op* culprit = nullptr;
  std::string waits;
  for (const Warp& warp : warps) {
    if (warp.state == State::Ended) continue;
    const bool spins = warp.state == State::Spinning;
    const ir::Op* const op = spins ? warp.frames.back().owner : warp.current;
    message += "\n  warp " + std::to_string(warp.place) + (spins ? " spins in " : " waits in ") +
               describe(function, *op);
    const bool is_at_barrier = warp.state == State::AtBarrier ||
                               warp.state == State::AtRoleBarrier ||
                               op->code == ir::Opcode::ClusterWait;
    if (culprit == nullptr || !is_at_barrier) culprit = op;
    if (op != warp.last_wait) continue;
    if (const std::string line = describe_last_wait(*this, warp); !waits.ends_with(line))
      waits += line;
  }
  message += waits + describe_uncommitted(*this);
  return culprit;
}

bool Program::advance(Warp& warp) {
  const bool may_wake =
      warp.state == State::Spinning && warp.frames.back().changes != launch.global.changes();
  if (warp.state == State::Waiting || may_wake) warp.state = State::Running;

  bool moved = false;
  try {
    while (warp.state == State::Running) {
      Frame& frame = warp.frames.back();
      warp.current = &frame.region->ops[frame.next++];
      execute(*this, warp, *warp.current);
      // A wait that fails is tried again.
      if (warp.state == State::Waiting) {
        --warp.frames.back().next;
        break;
      }
      moved = true;
      if (++steps_ % kStepsBetweenPolls == 0 && launch.host.poll != nullptr) launch.host.poll();
    }
  } catch (const KernelFault& fault) {
    const std::string message = fault.what();
    const bool is_of_order = message.starts_with("race") || message.starts_with("bad mbarrier") ||
                             message.starts_with("read of unwritten");
    fail(is_of_order ? message + describe_last_wait(*this, warp) + describe_unawaited(*this, warp)
                     : message,
         warp.current);
  }
  return moved;
}

void Program::set_registers(Warp& warp, int count) {
  require_whole_warp(warp);
  if (count - warp.registers > spare_registers_) {
    warp.state = State::Waiting;
    return;
  }
  spare_registers_ += std::exchange(warp.registers, count) - count;
}

bool Program::is_producer(const Warp& warp) const {
  return warp.place * warp.width >= function.threads - function.producer_threads;
}

void Program::reach_barrier(Warp& warp, const ir::Op& op) const {
  require_whole_warp(warp);
  // Workers that are given task after task are not spinning, though they carry no value.
  if (op.code == ir::Opcode::Meet) {
    for (Frame& frame : warp.frames) frame.idle_turns = 0;
  }
  if (op.code == ir::Opcode::MeetRole) {
    warp.state = State::AtRoleBarrier;
    return;
  }
  if (is_producer(warp) && op.code != ir::Opcode::Meet) {
    throw KernelFault("a producer warp reaches a barrier that does not count it");
  }
  warp.state = State::AtBarrier;
}

bool Program::release_barrier() {
  // Hardware does not wait for warps that have ended, unless it is told how many threads come.
  const ir::Op* barrier = nullptr;
  std::vector<int> present;
  for (const Warp& warp : warps) {
    if (warp.state == State::Ended) continue;
    if (is_producer(warp) && barrier != nullptr && barrier->code != ir::Opcode::Meet) break;
    if (warp.state != State::AtBarrier) return false;
    if (barrier == nullptr) barrier = warp.current;
    if (barrier != warp.current && !is_producer(warp)) {
      fail("divergent barrier: other warps wait in " + describe(function, *barrier), warp.current);
    }
    present.push_back(warp.place);
  }
  if (barrier == nullptr) return false;
  const int64_t threads = std::ssize(present) * launch.warp_width;
  if (barrier->code == ir::Opcode::Meet && barrier->attribute(0) != threads) return false;

  let_pass(present);
  return true;
}

bool Program::release_role_barriers() {
  std::map<int64_t, std::vector<int>> waiting;
  for (const Warp& warp : warps) {
    if (warp.state == State::AtRoleBarrier)
      waiting[warp.current->attribute(0)].push_back(warp.place);
  }
  bool moved = false;
  for (const auto& [number, present] : waiting) {
    const ir::Op* barrier = warps[present.front()].current;
    for (const int warp : present) {
      if (warps[warp].current == barrier) continue;
      fail("divergent barrier: other warps wait in " + describe(function, *barrier),
           warps[warp].current);
    }
    if (std::ssize(present) * launch.warp_width != barrier->attribute(1)) continue;
    let_pass(present);
    moved = true;
  }
  return moved;
}

void Program::let_pass(const std::vector<int>& present) {
  Knowledge all;
  for (const int warp : present) timeline.release(warps[warp].index, all);
  for (const int warp : present) {
    timeline.acquire(warps[warp].index, all);
    warps[warp].state = State::Running;
  }
}

void Program::require_no_visitors() const {
  for (const auto& entry : visits) {
    const Access& visit = entry.second;
    const auto knows = [&](const Warp& warp) { return timeline.is_seen(visit.event, warp.index); };
    if (std::ranges::any_of(warps, knows)) continue;
    throw KernelFault("race in shared memory: a block ends, with no barrier or wait after " +
                      describe(function, *visit.op) + " by " + shared.who(visit));
  }
}

void Program::finish() {
  has_ended = true;
  try {
    finish_copies(*this);
    tensor_memory.require_freed();
    require_no_visitors();
  } catch (const KernelFault& fault) {
    fail(fault.what(), nullptr);
  }
}

int64_t Program::count(State state) const {
  return std::ranges::count(warps, state, &Warp::state);
}

void Program::resume() {
  for (Warp& warp : warps) {
    if (warp.state == State::Paused) warp.state = State::Running;
  }
}

bool Program::run() {
  if (has_ended) return false;
  bool has_moved = false;
  for (bool moved = true; moved; has_moved |= moved) {
    moved = false;
    for (Warp& warp : warps) moved = advance(warp) || moved;
    moved = release_barrier() || moved;
    moved = release_role_barriers() || moved;
  }
  if (count(State::Ended) == std::ssize(warps)) finish();
  return has_moved;
}

}  // namespace despina::check::simulator
