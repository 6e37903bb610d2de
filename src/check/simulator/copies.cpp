// Asynchronous copies and mbarriers.
//
// A copy claims its bytes of shared memory when it starts, and nothing is ordered after it until
// some warp has waited for it. So every access that could overtake it on hardware is a race here.

#include <algorithm>
#include <cstring>

#include "check/simulator/cluster.h"
#include "check/simulator/formats.h"
#include "check/simulator/program.h"
#include "check/simulator/tensor_maps.h"
#include "ir/authored.h"

namespace despina::check::simulator {
namespace {

using ir::Op;
using ir::Opcode;
using Values = std::span<const ir::Value>;

constexpr uint32_t kChunk = SharedMemory::kChunk;
using Chunk = std::array<uint8_t, kChunk>;

// ---- Copies by single threads ----

/// The instruction takes one address for all of its lanes.
void require_wave_in_order(const Warp& warp, const Op& op, uint32_t size) {
  const auto start_of = [&](int lane) { return shared_address(warp, op, lane) - lane * size; };
  for (const int lane : warp.active) {
    if (size != 8 && start_of(lane) == start_of(*warp.active)) continue;
    throw KernelFault("a wave copies 4 or 16 bytes for each lane, to consecutive addresses");
  }
}

void run_copy(Program& program, Warp& warp, const Op& op) {
  const auto size = op.attribute<uint32_t>(3);
  const bool is_all_or_none = program.function.scalar(op.operands[2]) == ir::Scalar::I1;
  if (warp.width == kMostLanes) require_wave_in_order(warp, op, size);
  auto& group = warp.copies.open(program.timeline);
  for (const int lane : warp.active) {
    const uint32_t address = shared_address(warp, op, lane);
    const auto extent = static_cast<uint32_t>(warp[op.operands[2]][lane]);
    const uint32_t read = is_all_or_none ? extent * size : extent;
    if (read > size) throw KernelFault("'cp.async' reads more bytes than it writes");
    Chunk bytes{};
    if (read != 0) {
      const uint64_t pointer = warp[op.operands[1]][lane] + op.attribute(2);
      const uint8_t* source =
          program.launch.global.reach(pointer, read, size, warp.note(op.operands[1]).origin);
      std::copy_n(source, read, bytes.begin());
      group.items.push_back({address, read, source});
    }
    Access access = program.access(warp, op, lane);
    access.event = group.event;
    program.shared.write(address, bytes.data(), size, access);
  }
}

/// Global memory is read again, as it may be at the last moment.
void land(Program& program, std::vector<PendingCopy>& copies) {
  for (const auto& [address, size, source] : copies) program.shared.land(address, source, size);
  copies.clear();
}

void run_wait_copies(Program& program, Warp& warp, const Op& op) {
  // A wave counts copies and not groups, so a wait for all takes in those of no group.
  if (warp.width == kMostLanes && op.attribute(0) == 0) warp.copies.commit();
  for (size_t count = warp.copies.older_than(op.attribute(0)); count > 0; --count) {
    land(program, warp.copies.queue.front().items);
    program.timeline.finish(warp.copies.queue.front().event, warp.index);
    warp.copies.queue.pop_front();
  }
}

// ---- Mbarriers ----

Mbarrier& use_mbarrier(Program& program, const Warp& warp, uint32_t address, const Access& access) {
  const auto found = program.mbarriers.find(address);
  if (found == program.mbarriers.end()) {
    throw KernelFault("bad mbarrier: " + program.shared.who(access) +
                      " uses one in shared buffer " + std::to_string(access.buffer) +
                      " that is not initialised");
  }
  Mbarrier& mbarrier = found->second;
  if (warp.cluster_waits < mbarrier.known_after) {
    program.shared.require_order(mbarrier.initialised, access, address);
  }
  mbarrier.last_uses[access.warp] = access;
  return mbarrier;
}

void end_phase_if_complete(Mbarrier& mbarrier) {
  if (mbarrier.pending != 0 || mbarrier.bytes != 0) return;
  mbarrier.pending = mbarrier.arrivals;
  mbarrier.brought = 0;
  mbarrier.gathering.add(mbarrier.agent, ++mbarrier.phase);
  mbarrier.completed = mbarrier.gathering;
}

void arrive(const Program& program, Mbarrier& mbarrier, const Op& op, int count = 1) {
  if (mbarrier.pending < count) {
    throw KernelFault("bad mbarrier: too many arrivals in one phase\n  the mbarrier" +
                      describe_state(program, mbarrier));
  }
  mbarrier.pending -= count;
  mbarrier.last_arrival = &op;
  end_phase_if_complete(mbarrier);
}

void bring(Mbarrier& mbarrier, int64_t bytes) {
  mbarrier.bytes -= bytes;
  mbarrier.brought += bytes;
  end_phase_if_complete(mbarrier);
}

/// The work is over for whoever sees the current phase end.
void report_to(Program& program, const Mbarrier& mbarrier, Event work) {
  program.timeline.finish(work, mbarrier.agent, mbarrier.phase + 1);
}

void initialise(Program& program, uint32_t address, int arrivals, const Access& access) {
  program.shared.reserve(address, access);
  program.mbarriers[address] = {
      .agent = program.timeline.add_agent(),
      .arrivals = arrivals,
      .pending = arrivals,
      .initialised = access,
      .last_uses = std::vector<Access>(program.warps.size() * program.cluster.size())};
}

void invalidate(Program& program, const Mbarrier& mbarrier, uint32_t address,
                const Access& access) {
  for (const Access& use : mbarrier.last_uses) program.shared.require_order(use, access, address);
  program.shared.require_order(mbarrier.last_load, access, address);
  program.shared.release(address, access);
  program.mbarriers.erase(address);
}

/// One lane speaks for its warp: what it releases and acquires counts for all lanes.
void run_on_mbarrier(Program& program, Warp& warp, uint32_t address, const Access& access) {
  const Op& op = *access.op;
  const int lane = access.lane;
  if (op.code == Opcode::MbarInit)
    return initialise(program, address, op.attribute<int>(2), access);

  Mbarrier& mbarrier = use_mbarrier(program, warp, address, access);
  switch (op.code) {
    case Opcode::MbarInvalidate: return invalidate(program, mbarrier, address, access);
    case Opcode::MbarWait:
      if (warp[op.operands[2]][lane] > 1) throw KernelFault("bad mbarrier: a parity is 0 or 1");
      warp.last_wait = &op;
      warp.awaited = address;
      warp.awaited_parity = static_cast<uint32_t>(warp[op.operands[2]][lane]);
      if (warp[op.operands[2]][lane] == mbarrier.phase % 2) {
        warp.state = Warp::State::Waiting;
      } else {
        program.timeline.acquire(warp.index, mbarrier.completed);
      }
      return;
    case Opcode::MbarBring:
      program.timeline.release(warp.index, mbarrier.gathering);
      return bring(mbarrier, static_cast<int64_t>(warp[op.operands[2]][lane]));
    case Opcode::MbarTrack:
      for (auto& group : warp.copies.queue) {
        land(program, group.items);
        report_to(program, mbarrier, group.event);
      }
      if (op.attributes.size() == 2) arrive(program, mbarrier, op);
      return;
    default:
      if (op.code == Opcode::Tcgen05Commit && warp.tmem.products != 0) {
        if (lane != warp.tmem.lane) throw KernelFault("a commit is for its own thread's products");
        mbarrier.gathering.add(warp.tmem.agent, warp.tmem.products);
        warp.tmem.committed = warp.tmem.products;
        mbarrier.last_commit = {&op, warp.tmem.last.event};
      }
      if (op.code == Opcode::MbarExpect) {
        mbarrier.bytes += static_cast<int64_t>(warp[op.operands[2]][lane]);
        mbarrier.last_expectation = &op;
      }
      program.timeline.release(warp.index, mbarrier.gathering);
      return arrive(program, mbarrier, op, op.attributes.size() > 2 ? op.attribute<int>(2) : 1);
  }
}

void run_mbarrier_lane(Program& program, Warp& warp, const Op& op, int lane) {
  const Access access = program.access(warp, op, lane);
  for (Program* receiver : receivers_of(program, warp, access)) {
    const auto [block, address] = place_of(*receiver, shared_address(warp, op, lane), access);
    run_on_mbarrier(block, warp, address, access);
  }
}

// ---- Tensor copies ----

/// The box that one thread copies, seen as the chunks that it has in shared memory.
class Box {
 public:
  Box(Program& program, const Warp& warp, const Op& op, int lane)
      : Box(program, warp, op, lane, op.attribute<size_t>(2), shared_address(warp, op, lane)) {}

  Box(Program& program, const Warp& warp, const Op& op, int lane, size_t map, uint32_t start)
      : global_(program.launch.global),
        map_(program.function.tensor_maps.at(map)),
        geometry_(geometry_for(program, warp, map)),
        start_(start) {
    ensure(map_.is_well_formed(), "hardware has no such tensor map");
    if (ir::copies_rows(program.function, op)) rows_ = ir::kRowsInCopy;
    const Values coordinates = Values(op.operands).last(map_.axes.size() + rows_ - 1);
    for (size_t axis = 0; axis < coordinates.size(); ++axis) {
      corner_[axis] = static_cast<int32_t>(warp[coordinates[axis]][lane]);
      if (op.code == Opcode::TensorStore && corner_[axis] < 0)
        throw KernelFault("bad tensor copy: a store has a negative coordinate");
    }
    if (map_.is_im2col) pixels_ = im2col_pixels(map_, geometry_, warp, op, lane);
    // An H100 touches the base when the box lies wholly outside the extents.
    if (geometry_.is_valid) global_.reach(geometry_.base, 1, kChunk, kNoOrigin);
    if (start_ % 128 != 0)
      throw KernelFault("misaligned access: a TMA tile starts at a multiple of 128");
    if (corner_[0] * map_.element_bytes % kChunk != 0) {
      throw KernelFault("misaligned access: the first coordinate of a tensor copy is " +
                        std::to_string(corner_[0]) + ", which is no whole number of 16 bytes");
    }
    if (is_padded() && corner_[0] % ir::TensorMap::kPaddedRow != 0) {
      throw KernelFault("misaligned access: a copy with fp4_padded starts at byte " +
                        std::to_string(corner_[0] / 2) + " of a row, not at a multiple of 64");
    }
  }

  uint32_t bytes() const { return rows_ * map_.box_bytes(); }
  uint32_t bytes_brought() const { return map_.bytes_brought(bytes()); }
  uint32_t shared(uint32_t offset) const { return swizzled(start_ + offset, map_.swizzle_bytes); }

  /// The part of the chunk at `offset` that is inside the tensor: a prefix, which may be empty.
  std::span<uint8_t> global(uint32_t offset) const {
    uint64_t address = geometry_.base;
    uint64_t size = 0;
    int64_t rest = offset / map_.element_bytes;
    for (size_t axis = 0; axis < map_.axes.size(); ++axis) {
      const bool is_of_pixel = map_.is_im2col && axis != 0;
      const size_t own = rows_ > 1 && axis != 0 ? axis + rest : axis;
      const auto index = static_cast<uint64_t>(
          is_of_pixel ? pixels_[offset / map_.element_bytes / map_.axes[0].box][axis]
                      : corner_[own] + rest % map_.axes[axis].box);
      if (index >= geometry_.extents[axis]) return {};
      if (axis == 0) size = (geometry_.extents[0] - index) * map_.element_bytes;
      address += index * geometry_.strides[axis] / (is_padded() && axis == 0 ? 2 : 1);
      rest /= map_.axes[axis].box;
    }
    const uint64_t whole = map_.bytes_brought(kChunk);
    size = std::min(size, whole);
    return {global_.reach(address, size, whole, kAnyOrigin), size};
  }

 private:
  bool is_padded() const { return map_.format == ir::TensorMap::Format::PaddedFp4; }

  GlobalMemory& global_;
  const ir::TensorMap& map_;
  const ir::TensorMap::Geometry& geometry_;
  uint32_t start_;
  uint32_t rows_ = 1;  ///< More for a gather or a scatter, whose corner has a coordinate for each.
  Coordinates corner_{};
  std::vector<Coordinates> pixels_;
};

void require_global_fence(const Program& program, const Warp& warp, std::span<uint8_t> place) {
  const Op* const writer =
      program.launch.global.writer_since(place, program.timeline.fenced_changes(warp.index));
  if (writer == nullptr) return;
  throw KernelFault("missing proxy fence: warp " + std::to_string(warp.index) +
                    " uses TMA on global memory with no 'fence.global' after " +
                    describe(program.function, *writer));
}

/// That of the receiver. If the address is mapped, it is that of the receiver's pair, in the block
/// which is as odd or even as the one named.
Mbarrier& mbarrier_of_load(Program& program, const Warp& warp, Program& receiver, Access access) {
  const Op& op = *access.op;
  access.buffer = op.attribute<int32_t>(3);
  const auto given = static_cast<uint32_t>(warp[op.operands[2]][access.lane] + op.attribute(4));
  const auto [named, address] = place_of(program, given, access);
  if (address == given) return use_mbarrier(receiver, warp, address, access);
  if (!program.launch.has_pairs || named.rank / 2 != program.rank / 2) {
    throw KernelFault("bad mbarrier: TMA reports to its own block, or to the other of a pair");
  }
  const int rank = (receiver.rank & ~1) | (named.rank & 1);
  return use_mbarrier(program.cluster.visit(program, rank, access), warp, address, access);
}

void run_tensor_load(Program& program, Warp& warp, const Op& op, int lane) {
  const Box box(program, warp, op, lane);
  Access access = program.access(warp, op, lane);
  // Each receiver's own wait shows that the copy is over there.
  access.event = Event::None;
  for (Program* receiver : receivers_of(program, warp, access)) {
    access.event = program.timeline.start();
    Mbarrier& mbarrier = mbarrier_of_load(program, warp, *receiver, access);
    report_to(program, mbarrier, access.event);
    for (uint32_t offset = 0; offset < box.bytes(); offset += kChunk) {
      const std::span<uint8_t> place = box.global(offset);
      require_global_fence(program, warp, place);
      const Chunk chunk = as_loaded(program.function.tensor_maps[op.attribute(2)], place);
      receiver->shared.write_chunk_async(box.shared(offset), chunk.data(), access);
    }
    mbarrier.last_load = access;
    bring(mbarrier, box.bytes_brought());
  }
}

/// Every block of the cluster gets the answer.
void run_cancel(Program& program, Warp& warp, const Op& op, int lane) {
  const Chunk answer = cancel_program(program);
  for (int rank = 0; rank < program.cluster.size(); ++rank) {
    Access access = program.access(warp, op, lane);
    access.event = Event::None;
    Program& block = program.cluster.visit(program, rank, access);
    access.event = program.timeline.start();
    Access on_mbarrier = access;
    on_mbarrier.buffer = op.attribute<int32_t>(2);
    Mbarrier& mbarrier = use_mbarrier(block, warp, warp[op.operands[2]][lane], on_mbarrier);
    report_to(program, mbarrier, access.event);
    block.shared.write_chunk_async(shared_address(warp, op, lane), answer.data(), access);
    mbarrier.last_load = access;
    bring(mbarrier, kChunk);
  }
}

/// It changes nothing, but may reach no further than a load could.
void run_tensor_prefetch(Program& program, const Warp& warp, const Op& op) {
  for (const int lane : warp.active.where(warp[op.operands[0]])) {
    const Box box(program, warp, op, lane, op.attribute<size_t>(0), 0);
    for (uint32_t offset = 0; offset < box.bytes(); offset += kChunk) box.global(offset);
  }
}

void run_tensor_store(Program& program, Warp& warp, const Op& op, int lane) {
  auto& group = warp.stores.open(program.timeline);
  warp.last_store = &op;
  Access access = program.access(warp, op, lane);
  access.event = group.event;
  const Box box(program, warp, op, lane);
  for (uint32_t offset = 0; offset < box.bytes(); offset += kChunk) {
    const std::span<uint8_t> place = box.global(offset);
    if (place.empty()) continue;
    // An H100 would write the whole chunk, and so elements beyond the extent.
    if (place.size() < kChunk)
      throw KernelFault("bad tensor copy: a store's rows end within 16 bytes");
    require_global_fence(program, warp, place);
    PendingStore store{place.data(), static_cast<uint32_t>(place.size()), {}, &op};
    std::memcpy(store.bytes.data(), program.shared.read_chunk_async(box.shared(offset), access),
                kChunk);
    group.items.push_back(store);
  }
}

void land(Program& program, const std::vector<PendingStore>& stores) {
  for (auto [place, size, bytes, op] : stores) {
    if (op->attributes.size() > 3) {
      reduce_into(bytes, program.function.tensor_maps[op->attribute(2)],
                  op->attribute<ir::AtomicKind>(3), place);
    }
    program.launch.global.write(place, bytes.data(), size, nullptr);
  }
}

void run_tensor_wait(Program& program, Warp& warp, const Op& op) {
  auto& queue = warp.stores.queue;
  size_t count = warp.stores.older_than(op.attribute(0));
  for (size_t i = 0; i < count; ++i) program.timeline.finish(queue[i].event, warp.index);
  if (op.attribute<bool>(1)) return;
  for (; count > 0; --count) {
    land(program, queue.front().items);
    queue.pop_front();
  }
}

}  // namespace

void run_copy_op(Program& program, Warp& warp, const Op& op) {
  switch (op.code) {
    case Opcode::CpAsync: return run_copy(program, warp, op);
    case Opcode::CpCommit: return warp.copies.commit();
    case Opcode::CpWait: return run_wait_copies(program, warp, op);
    case Opcode::TensorCommit: return warp.stores.commit();
    case Opcode::TensorWait: return run_tensor_wait(program, warp, op);
    case Opcode::TensorPrefetch: return run_tensor_prefetch(program, warp, op);
    default: break;
  }
  for (const int lane : warp.active.where(warp[op.operands[1]])) {
    if (op.code == Opcode::TensorLoad) {
      run_tensor_load(program, warp, op, lane);
    } else if (op.code == Opcode::TensorDescribe) {
      describe_map(program, warp, op, lane);
    } else if (op.code == Opcode::TensorStore) {
      run_tensor_store(program, warp, op, lane);
    } else if (op.code == Opcode::CancelTry) {
      run_cancel(program, warp, op, lane);
    } else {
      run_mbarrier_lane(program, warp, op, lane);
    }
  }
}

void finish_copies(Program& program) {
  for (const Warp& warp : program.warps) {
    for (const auto& group : warp.stores.queue) {
      if (!program.timeline.is_finished(group.event)) {
        throw KernelFault("missing 'tensor.wait': a store still reads shared memory at the end, " +
                          describe(program.function, *warp.last_store));
      }
      land(program, group.items);
    }
  }
  for (const auto& [address, mbarrier] : program.mbarriers) {
    const Access& load = mbarrier.last_load;
    const auto has_waited = [&](const Warp& warp) {
      return program.timeline.is_seen(load.event, warp.index);
    };
    if (std::ranges::any_of(program.warps, has_waited)) continue;
    throw KernelFault("missing 'mbar.wait': " + describe(program.function, *load.op) +
                      " may still write shared memory at the end\n  its mbarrier" +
                      describe_state(program, mbarrier));
  }
}

}  // namespace despina::check::simulator
