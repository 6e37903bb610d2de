#include "machine.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace executor {
namespace {

/// A NaN in every float type that has one.
constexpr uint8_t kUnwrittenByte = 0xff;
constexpr uint64_t kUnwrittenRegister = 0x7fff'ffff'7fff'7fff;

Extent coordinates_of(uint32_t number, Extent sizes) {
  return {number % sizes[0], number / sizes[0] % sizes[1], number / sizes[0] / sizes[1]};
}

Extent special_vector(const Cluster& cluster, const Warp& warp, int lane, std::string_view name) {
  const Launch& launch = cluster.launch;
  if (name == "%tid") return coordinates_of(warp.index * kLanes + lane, launch.block);
  if (name == "%ntid") return launch.block;
  if (name == "%ctaid") return warp.block->id;
  if (name == "%nctaid") return launch.grid;
  if (name == "%clusterid") return cluster.id;
  if (name == "%cluster_ctaid") return warp.block->id_in_cluster;
  if (name == "%cluster_nctaid") return launch.cluster;
  if (name != "%nclusterid") fail("unknown register '", name, "'");
  return launch.clusters();
}

uint64_t special(const Cluster& cluster, const Warp& warp, int lane, std::string_view name) {
  if (name.ends_with(".x") || name.ends_with(".y") || name.ends_with(".z")) {
    return special_vector(cluster, warp, lane, name.substr(0, name.size() - 2))[name.back() - 'x'];
  }
  const LaneMask own = LaneMask{1} << lane;
  if (name == "%laneid") return lane;
  if (name == "%warpid") return warp.index;
  if (name == "%lanemask_eq") return own;
  if (name == "%lanemask_lt") return own - 1;
  if (name == "%lanemask_le") return own | (own - 1);
  if (name == "%lanemask_ge") return ~(own - 1);
  if (name == "%lanemask_gt") return ~(own | (own - 1));
  if (name == "%cluster_ctarank") return warp.block->rank;
  if (name == "%cluster_nctarank") return cluster.blocks.size();
  if (name == "%dynamic_smem_size") return cluster.launch.dynamic_shared_bytes;
  if (name == "%smid") return warp.block->id[0] % cluster.launch.multiprocessors;
  if (name == "%nsmid") return cluster.launch.multiprocessors;
  fail("unknown register '", name, "'");
}

uint64_t value_of(const Cluster& cluster, const Warp& warp, int lane, const Preset& preset) {
  const uint32_t window = warp.block->rank << kRankShift;
  switch (preset.kind) {
    case Preset::Kind::Shared: return window + kSharedBase + preset.offset;
    case Preset::Kind::DynamicShared: return window + cluster.launch.dynamic_shared_offset();
    case Preset::Kind::Parameter: return cluster.launch.parameters + preset.offset;
    default: return special(cluster, warp, lane, preset.name);
  }
}

void start_warp(const Cluster& cluster, Warp& warp) {
  const Launch& launch = cluster.launch;
  const uint32_t threads = launch.threads() - warp.index * kLanes;
  warp.live = threads >= kLanes ? kAllLanes : (LaneMask{1} << threads) - 1;
  warp.paths = {{launch.kernel.start, warp.live}};
  Lanes unwritten;
  unwritten.fill(kUnwrittenRegister);
  warp.registers.assign(launch.module.registers, unwritten);
  warp.states.resize(launch.module.registers);
  warp.local.assign(size_t{launch.module.local_bytes} * kLanes, kUnwrittenByte);
  warp.register_limit = launch.kernel.most_registers;
  for (const Preset& preset : launch.module.presets) {
    for (const int lane : Each{warp.live}) {
      warp.registers[preset.target][lane] = value_of(cluster, warp, lane, preset);
    }
  }
}

}  // namespace

uint8_t* GlobalMemory::reach(uint64_t address, uint64_t size) {
  const auto holds = [&] {
    return address >= last_begin_ && address < last_end_ && size <= last_end_ - address;
  };
  if (!holds()) {
    const auto after = allocations_.upper_bound(address);
    if (after != allocations_.begin()) std::tie(last_begin_, last_end_) = *std::prev(after);
    if (!holds()) {
      fail("out of bounds: ", size, " bytes at byte ", address - last_begin_,
           " of an allocation of ", last_end_ - last_begin_);
    }
  }
  return reinterpret_cast<uint8_t*>(address);
}

void GlobalMemory::write(uint8_t* place, const void* bytes, size_t size, uint32_t instruction) {
  const uint64_t before = changes_;
  write_async(place, bytes, size);
  if (!tracks_writers_ || changes_ == before) return;
  const auto address = reinterpret_cast<uintptr_t>(place);
  for (uintptr_t at = address; at < address + size; at += kCellBytes) {
    last_changes_[at / kCellBytes] = {changes_, instruction,
                                      static_cast<uint32_t>(at % kCellBytes)};
  }
}

void GlobalMemory::write_async(uint8_t* place, const void* bytes, size_t size) {
  if (std::memcmp(place, bytes, size) == 0) return;
  std::memcpy(place, bytes, size);
  ++changes_;
}

int64_t GlobalMemory::writer_since(const uint8_t* place, size_t size, uint64_t changes) const {
  if (changes == changes_) return -1;
  const auto address = reinterpret_cast<uintptr_t>(place);
  for (uintptr_t cell = address / kCellBytes; cell * kCellBytes < address + size; ++cell) {
    const auto found = last_changes_.find(cell);
    if (found == last_changes_.end() || found->second.number <= changes) continue;
    const uintptr_t changed = cell * kCellBytes + found->second.first_byte;
    if (changed >= address && changed < address + size) return found->second.instruction;
  }
  return -1;
}

std::optional<Extent> Launch::take_cluster() {
  const Extent counts = clusters();
  if (started_clusters == uint64_t{counts[0]} * counts[1] * counts[2]) return std::nullopt;
  return coordinates_of(static_cast<uint32_t>(started_clusters++), counts);
}

void CopyQueue::add(int lane, std::function<void()> land) {
  copies_.push_back({lane, epoch_, groups_[lane], std::move(land)});
}

void CopyQueue::commit(LaneMask lanes) {
  for (const int lane : Each{lanes}) ++groups_[lane];
}

void CopyQueue::wait(LaneMask lanes, uint32_t pending, bool only_reading) {
  for (Copy& copy : copies_) {
    if ((lanes >> copy.lane & 1) == 0 || copy.group + pending >= groups_[copy.lane]) continue;
    copy.is_awaited = true;
    over_[copy.lane] = std::max(over_[copy.lane], copy.epoch);
    if (!only_reading && copy.land) std::exchange(copy.land, nullptr)();
  }
  std::erase_if(copies_, [](const Copy& copy) { return copy.is_awaited && !copy.land; });
}

void CopyQueue::land_through(LaneMask lanes, uint32_t epoch) {
  for (Copy& copy : copies_) {
    if ((lanes >> copy.lane & 1) != 0 && copy.epoch <= epoch && copy.land) {
      std::exchange(copy.land, nullptr)();
    }
  }
}

uint32_t CopyQueue::over() const {
  const auto first = std::ranges::find(copies_, false, &Copy::is_awaited);
  return first == copies_.end() ? epoch_ : first->epoch - 1;
}

void Mbarrier::arrive(uint32_t count) {
  if (count == 0 || count > pending) {
    fail("bad mbarrier: ", count, " arrivals where its phase lacks only ", pending);
  }
  pending -= count;
  end_phase_if_complete();
}

void Mbarrier::add_bytes(int64_t count) {
  bytes += count;
  if (std::abs(bytes) >= 1 << 20) fail("bad mbarrier: it cannot count ", bytes, " bytes");
  end_phase_if_complete();
}

void Mbarrier::end_phase_if_complete() {
  if (pending != 0 || bytes != 0) return;
  gathered.seen.raise(agent, epoch++);
  published = gathered;
  pending = expected;
  is_awaited = false;
  ++phase;
}

void Barrier::open_if_complete(uint32_t live_warps) {
  if (arrived == 0 || arrived < (expected != 0 ? expected : live_warps)) return;
  gathered.state = Ticket::State::Open;
  for (Ticket* const ticket : tickets) *ticket = gathered;
  *this = {};
}

void Barrier::enrol(Ticket& ticket) {
  ticket.state = Ticket::State::Waiting;
  tickets.push_back(&ticket);
}

void Warp::publish_own(Clock& clock) {
  clock.raise(agent(Queue::Threads), epoch(Queue::Threads)++);
  clock.raise(agent(Queue::Copies), copies.over());
}

void Warp::release(Knowledge& channel) {
  channel.merge(knowledge);
  publish_own(channel.seen);
}

void Warp::release_relaxed(Knowledge& channel) const {
  channel.merge(fenced_for_release);
  channel.seen.merge(knowledge.handed);
  channel.handed.merge(knowledge.handed);
}

Cluster::Cluster(Launch& launch, Extent id)
    : launch(launch), id(id), blocks(launch.cluster[0] * launch.cluster[1] * launch.cluster[2]) {
  const uint32_t warps_in_block = aligned(launch.threads(), kLanes) / kLanes;
  warps.resize(blocks.size() * warps_in_block);
  for (Block& block : blocks) {
    block.rank = static_cast<uint32_t>(&block - blocks.data());
    block.id_in_cluster = coordinates_of(block.rank, launch.cluster);
    for (size_t axis = 0; axis < id.size(); ++axis) {
      block.id[axis] = id[axis] * launch.cluster[axis] + block.id_in_cluster[axis];
    }
    block.shared.assign(launch.dynamic_shared_offset() + launch.dynamic_shared_bytes,
                        kUnwrittenByte);
    block.histories.resize(block.shared.size() / kCellBytes + 1);
    for (; block.live_warps < warps_in_block; ++block.live_warps, ++live_warps) {
      Warp& warp = warps[live_warps];
      warp.block = &block;
      warp.number = static_cast<uint16_t>(live_warps);
      warp.index = block.live_warps;
      start_warp(*this, warp);
    }
  }
  agents = static_cast<uint16_t>(live_warps * kQueues);
}

Block& Cluster::block_of_rank(uint32_t rank) {
  if (rank >= blocks.size()) fail("out of bounds: the cluster has no block of rank ", rank);
  if (blocks[rank].live_warps == 0) fail("out of bounds: the block of rank ", rank, " has exited");
  return blocks[rank];
}

std::string Cluster::describe(const Warp& warp, int lane) const {
  const auto& [x, y, z] = warp.block->id;
  const std::string who =
      lane < 0 ? concat("warp ", warp.index) : concat("thread ", warp.index * kLanes + lane);
  return concat(who, " of block (", x, ", ", y, ", ", z, ")");
}

}  // namespace executor
