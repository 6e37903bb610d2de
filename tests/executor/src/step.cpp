#include "step.h"

#include <algorithm>
#include <cstring>

namespace executor {

void Step::jump(LaneMask lanes, uint32_t place) {
  leaving |= lanes;
  jumps.push_back({place, lanes});
}

void Step::check_wgmma_registers(uint32_t index, bool writes) const {
  const Behaviour::Role role = instruction.behaviour->role;
  if (role != Behaviour::Role::Plain) return;
  const Warp::RegisterState& state = warp.states[index];
  const uint32_t group = std::max(state.summing_group, writes ? state.reading_group : 0);
  if (group > warp.finished(Queue::Wgmma)) {
    fail("missing wgmma.wait: a wgmma that is in flight has one of the registers");
  }
}

const Lanes& Step::adjusted(const Operand& operand, const Lanes& plain) {
  Lanes& result = scratch_[next_scratch_++ % scratch_.size()];
  for (int lane = 0; lane < kLanes; ++lane) {
    result[lane] = operand.is_negated ? ~plain[lane] & 1 : plain[lane] + operand.offset;
  }
  return result;
}

const Lanes& Step::in(const Operand& operand) {
  const Lanes* plain = nullptr;
  if (operand.kind == Operand::Kind::Register) {
    if (warp.last_wgmma_group != 0) check_wgmma_registers(operand.index, false);
    // Long enough for a wait with a limit of seconds to give up before it counts as a deadlock.
    constexpr uint64_t kTick = 50'000;
    if (operand.index == launch.module.clock) {
      warp.registers[operand.index].fill(launch.nanoseconds += kTick);
    }
    plain = &warp.registers[operand.index];
  } else if (operand.kind == Operand::Kind::Constant) {
    plain = &launch.module.constants[operand.index];
  } else {
    fail("an operand is not a register or a number");
  }
  return operand.is_negated || operand.offset != 0 ? adjusted(operand, *plain) : *plain;
}

uint32_t Step::uniform(size_t index) {
  const Operand& operand = operands.at(index);
  const Lanes& values = in(operand.kind == Operand::Kind::Address ? operand.items.at(0) : operand);
  const auto first = static_cast<uint32_t>(values[first_lane()]);
  for (const int lane : lanes()) {
    if (static_cast<uint32_t>(values[lane]) != first) {
      fail("divergent warp: its lanes differ in operand ", index);
    }
  }
  return first;
}

LaneMask Step::truth(const Operand& operand) {
  const Lanes& values = in(operand);
  LaneMask mask = 0;
  for (int lane = 0; lane < kLanes; ++lane) mask |= static_cast<LaneMask>(values[lane] & 1) << lane;
  return mask;
}

Lanes& Step::out(const Operand& operand) {
  if (operand.kind == Operand::Kind::Sink) return scratch_[next_scratch_++ % scratch_.size()];
  if (operand.kind != Operand::Kind::Register) fail("a result is not a register");
  if (warp.last_wgmma_group != 0) check_wgmma_registers(operand.index, true);
  if (instruction.behaviour->role == Behaviour::Role::Plain) {
    warp.states[operand.index].fences_before_write = warp.wgmma_fences;
  }
  return warp.registers[operand.index];
}

std::span<const Operand> Step::elements(size_t index) const {
  const Operand& operand = operands.at(index);
  return operand.is_list() ? std::span(operand.items) : std::span(&operand, 1);
}

std::span<const Operand> Step::elements(size_t index, size_t count) const {
  const std::span<const Operand> found = elements(index);
  if (found.size() != count) fail("operand ", index, " must have ", count, " elements");
  return found;
}

uint64_t Step::address(size_t index, int lane) {
  const Operand& operand = operands.at(index);
  if (operand.kind != Operand::Kind::Address) fail("operand ", index, " is not an address");
  const Operand& base = operand.items.at(0);
  if (base.kind != Operand::Kind::Register) return in(base)[lane];
  return warp.registers[base.index][lane] + base.offset;
}

Space Step::resolve(Space space, uint64_t& address) {
  // A kernel's parameters are in host memory, and a function's at small offsets.
  if (space == Space::Parameter) return address >> 20 == 0 ? Space::Local : Space::Global;
  if (space != Space::Generic) return space;
  const uint64_t window = address >> 32 << 32;
  if (window != kSharedWindow && window != kLocalWindow) return Space::Global;
  address -= window;
  return window == kSharedWindow ? Space::Cluster : Space::Local;
}

SharedPlace Step::shared_place(Space space, uint64_t address) {
  space = resolve(space, address);
  if (space != Space::Shared && space != Space::Cluster) fail("the address is not a shared one");
  const uint32_t rank = field(address, kRankShift, 32 - kRankShift);
  if (space == Space::Shared && rank != block.rank) {
    fail("out of bounds: ", static_cast<int32_t>(address), " is not in the block's shared memory");
  }
  return {&cluster.block_of_rank(rank), field(address, 0, kRankShift)};
}

uint8_t* Step::local(uint64_t address, uint32_t size, int lane) {
  const uint64_t bytes = launch.module.local_bytes;
  const auto offset = static_cast<uint32_t>(address);
  if (uint64_t{offset} + size > bytes) fail("out of bounds: byte ", offset, " of local memory");
  return &warp.local[lane * bytes + offset];
}

Access Step::access(Access::Kind kind, int lane, Queue queue) {
  return {.instruction = at,
          .epoch = warp.epoch(queue),
          .agent = warp.agent(queue),
          .warp = warp.number,
          .lane = static_cast<int8_t>(lane),
          .kind = kind,
          .is_async_proxy = queue != Queue::Threads && queue != Queue::Copies};
}

bool Step::is_ordered(const Access& earlier, int lane) const {
  if (earlier.epoch <= warp.knowledge.seen[earlier.agent]) return true;
  const bool is_same_lane = lane >= 0 && earlier.lane == lane;
  if (earlier.agent == warp.agent(Queue::Threads)) {
    // What a warp has read as a whole, all its lanes know to be over.
    return is_same_lane || (earlier.lane == Access::kWholeWarp && !earlier.writes());
  }
  return earlier.agent == warp.agent(Queue::Copies) && is_same_lane &&
         earlier.epoch <= warp.copies.over(lane);
}

std::string Step::describe(const Access& access) const {
  return concat(launch.module.describe(access.instruction), " by ",
                cluster.describe(cluster.warps[access.warp], access.lane));
}

void Step::check_cell(SharedPlace place, const Access& access, bool is_duplicate) const {
  using Kind = Access::Kind;
  const int64_t byte = place.offset - kSharedBase;
  uint16_t written = 0;
  for (const Access& earlier : place.block->histories[place.offset / kCellBytes]) {
    if ((earlier.parts & access.parts) == 0) continue;
    if (earlier.writes()) written |= earlier.parts;
    if (earlier.kind == Kind::Mbarrier && access.kind != Kind::Mbarrier) {
      fail("mbarrier in use: byte ", byte, " was never invalidated after ", describe(earlier));
    }
    const bool commutes = earlier.kind == access.kind && access.kind != Kind::Mbarrier &&
                          (access.kind != Kind::Write || is_duplicate);
    if (commutes) continue;
    if (!is_ordered(earlier, access.lane)) {
      fail("race in shared memory: at byte ", byte, ", with no barrier or wait after ",
           describe(earlier));
    }
    if (access.is_async_proxy && !earlier.is_async_proxy &&
        earlier.epoch > warp.knowledge.fenced[earlier.agent]) {
      fail("missing proxy fence: at byte ", byte, " of shared memory, after ", describe(earlier));
    }
  }
  const bool reads = access.kind == Kind::Read || access.kind == Kind::Atomic;
  if (reads && (access.parts & ~written) != 0) {
    fail("read of unwritten shared memory: at byte ", byte);
  }
}

uint8_t* Step::touch(SharedPlace place, uint32_t size, Access access, const void* bytes) {
  std::vector<uint8_t>& shared = place.block->shared;
  const int64_t byte = int64_t{place.offset} - kSharedBase;
  if (byte < 0 || uint64_t{place.offset} + size > shared.size()) {
    fail("out of bounds: byte ", byte, " of shared memory, which has ",
         shared.size() - kSharedBase);
  }
  const uint32_t in_cell = std::min(size, kCellBytes);
  if (place.offset % std::bit_ceil(in_cell) != 0) {
    fail("misaligned access: ", size, " bytes at byte ", byte, " of shared memory");
  }
  uint8_t* const found = &shared[place.offset];
  const bool is_duplicate = bytes != nullptr && std::memcmp(found, bytes, size) == 0;
  access.parts =
      static_cast<uint16_t>(low_bits(static_cast<int>(in_cell)) << place.offset % kCellBytes);
  for (const uint32_t end = place.offset + size; place.offset < end; place.offset += kCellBytes) {
    check_cell(place, access, is_duplicate);
    record(place.block->histories[place.offset / kCellBytes], access, warp.knowledge.seen);
  }
  if (bytes != nullptr) std::memcpy(found, bytes, size);
  return found;
}

Mbarrier& Step::mbarrier(SharedPlace place) {
  const auto found = place.block->mbarriers.find(place.offset);
  if (found == place.block->mbarriers.end() || !found->second.is_valid) {
    fail("bad mbarrier: none is at byte ", int64_t{place.offset} - kSharedBase);
  }
  const Access& made = found->second.initialisation;
  if (made.warp != warp.number && !is_ordered(made, Access::kWholeWarp)) {
    fail("race in shared memory: no barrier comes after ", describe(made));
  }
  return found->second;
}

Access Step::report_to(SharedPlace signal, uint32_t bytes, std::function<void()> land) {
  Mbarrier& barrier = mbarrier(signal);
  const auto end = [&barrier, bytes, epoch = barrier.epoch, land = std::move(land)] {
    if (barrier.epoch != epoch)
      fail("bad mbarrier: its phase ended without these ", bytes, " bytes");
    land();
    barrier.add_bytes(-int64_t{bytes});
  };
  cluster.landings.push_back({signal.block, &barrier, at, -1, end});
  Access write = access(Access::Kind::Write, first_lane());
  write.agent = barrier.agent;
  write.epoch = barrier.epoch;
  write.is_async_proxy = true;
  return write;
}

bool Step::may_poll() {
  constexpr uint32_t kPollsAfterChange = 4;
  if (warp.is_polling && warp.changes_at_pause != launch.global.changes()) {
    warp.polls_left = std::max(warp.polls_left, kPollsAfterChange);
  }
  warp.is_polling = is_blocked = warp.polls_left == 0;
  warp.changes_at_pause = launch.global.changes();
  if (!is_blocked) --warp.polls_left;
  return !is_blocked;
}

}  // namespace executor
