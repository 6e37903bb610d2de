#include "check/simulator/shared_memory.h"
#include "ir/evaluate.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace despina::check::simulator {
namespace {

constexpr uint32_t kMbarrierBytes = 8;

uint8_t halves_of(uint32_t offset, uint32_t size) {
  return size == SharedMemory::kChunk ? 3 : 1 << (offset / kMbarrierBytes % 2);
}

}  // namespace

std::string describe(const ir::Function& function, const ir::Op& op) {
  std::string text = "'";
  text.append(ir::info(op.code).mnemonic).append("'");
  const std::vector<SourceFrame> frames = function.frames(op.location);
  if (!frames.empty()) text += " at " + frames[0].file + ":" + std::to_string(frames[0].line);
  return text;
}

SharedMemory::SharedMemory(const ir::Function& function, const Timeline& timeline, int warp_width)
    : function_(function),
      timeline_(timeline),
      warp_width_(warp_width),
      warps_(function.threads / warp_width),
      chunks_((function.shared_bytes() + kChunk - 1) / kChunk),
      chunk_reads_(chunks_.size() * warps_),
      matrix_reads_(function.tensor_maps.empty() ? 0 : chunk_reads_.size()) {
  bytes_.resize(chunks_.size() * kChunk);
}

void SharedMemory::reset(bool poisons) {
  is_poisoned_ = poisons;
  if (poisons) std::ranges::fill(bytes_, UINT8_MAX);
  std::ranges::fill(chunks_, Chunk{});
}

std::string SharedMemory::who(const Access& access) const {
  const size_t place = access.warp % warps_;
  const std::string block =
      function_.cluster > 1 ? " of block " + std::to_string(access.warp / warps_) : "";
  if (access.lane == Access::kNoLane) return "warp " + std::to_string(place) + block;
  return "thread " + std::to_string(place * warp_width_ + access.lane) + block;
}

void SharedMemory::fail(const std::string& what, uint32_t address, const Access& access,
                        const std::string& why) const {
  const auto within = static_cast<int32_t>(address - base_of(access.buffer));
  throw KernelFault(what + ": " + who(access) + " reaches byte " + std::to_string(within) +
                    " of shared buffer " + std::to_string(access.buffer) + " (" +
                    function_.buffers[access.buffer].purpose + "), " + why);
}

uint32_t SharedMemory::locate(uint32_t address, uint32_t size, const Access& access) const {
  const ir::SharedBuffer& buffer = function_.buffers.at(access.buffer);
  const uint32_t offset = address - kBase;
  if (uint64_t{offset - buffer.offset} + size > static_cast<uint64_t>(buffer.bytes)) {
    fail("out of bounds", address, access, "which has " + std::to_string(buffer.bytes) + " bytes");
  }
  if (offset % size != 0) {
    fail("misaligned access", address, access, "for " + std::to_string(size) + " bytes");
  }
  if ((chunks_[offset / kChunk].reserved_halves & halves_of(offset, size)) != 0) {
    fail("mbarrier in use", address, access, "where an mbarrier has not been invalidated");
  }
  return offset;
}

bool SharedMemory::is_ordered(const Access& earlier, const Access& access) const {
  if (earlier.op == nullptr || timeline_.is_seen(earlier.event, access.warp)) return true;
  return earlier.lane == access.lane && access.lane != Access::kNoLane &&
         timeline_.is_own(earlier.event, access.warp);
}

void SharedMemory::require_order(const Access& earlier, const Access& access,
                                 uint32_t address) const {
  if (is_ordered(earlier, access)) return;
  const std::string other = describe(function_, *earlier.op) + " by " + who(earlier);
  fail("race in shared memory", address, access,
       timeline_.is_finished(earlier.event) ? "with no barrier or wait after " + other
                                            : "while " + other + " is still in flight");
}

const Access& SharedMemory::last_write(uint32_t offset) const {
  const Chunk& chunk = chunks_[offset / kChunk];
  return chunk.has_byte_writes ? byte_writes_[offset] : chunk.write;
}

void SharedMemory::check_written(uint32_t offset, const Access& access) const {
  const Access& write = last_write(offset);
  require_order(write, access, kBase + offset);
  if (is_poisoned_) return;
  if (write.op == nullptr) {
    fail("read of unwritten shared memory", kBase + offset, access, "which nothing has written");
  }
  if (write.buffer != access.buffer) {
    fail("read of unwritten shared memory", kBase + offset, access,
         "where " + describe(function_, *write.op) + " last wrote buffer " +
             std::to_string(write.buffer) + " (" + function_.buffers[write.buffer].purpose + ")");
  }
}

const uint8_t* SharedMemory::read(uint32_t address, uint32_t size, const Access& access) {
  const uint32_t offset = locate(address, size, access);
  Chunk& chunk = chunks_[offset / kChunk];
  const uint32_t records = chunk.has_byte_writes ? size : 1;
  for (uint32_t i = 0; i < records; ++i) check_written(offset + i, access);

  if (!chunk.has_byte_reads) {
    byte_reads_.resize(bytes_.size());
    std::fill_n(&byte_reads_[offset - offset % kChunk], kChunk, Readers{});
    chunk.has_byte_reads = true;
  }
  for (uint32_t i = 0; i < size; ++i) {
    auto& [latest, other] = byte_reads_[offset + i];
    // Of two earlier readers, one in another warp takes more to be ordered after.
    const bool keeps_other =
        latest.warp == access.warp && other.warp != access.warp && !is_ordered(other, access);
    if (!keeps_other && !is_ordered(latest, access)) other = latest;
    latest = access;
  }
  return &bytes_[offset];
}

const uint8_t* SharedMemory::read_chunk(uint32_t address, const Access& access, uint32_t used) {
  const uint32_t offset = locate(address, kChunk, access);
  Chunk& chunk = chunks_[offset / kChunk];
  const uint32_t records = chunk.has_byte_writes ? used : 1;
  for (uint32_t i = 0; i < records; ++i) check_written(offset + i, access);

  // Another block's warp shares the record of its like in this one.
  const size_t place = access.warp % warps_;
  Access& previous = chunk_reads_[offset / kChunk * warps_ + place];
  const uint32_t warp_bit = 1U << place;
  const bool previous_ends_later = (chunk.reading_warps & warp_bit) != 0 &&
                                   !timeline_.is_finished(previous.event) &&
                                   timeline_.is_finished(access.event);
  if (!previous_ends_later) previous = access;
  chunk.reading_warps |= warp_bit;
  if (access.op->code == ir::Opcode::LoadMatrix && !matrix_reads_.empty()) {
    matrix_reads_[offset / kChunk * warps_ + place] = access;
    chunk.matrix_reading_warps |= warp_bit;
  }
  return &bytes_[offset];
}

const uint8_t* SharedMemory::read_chunk_async(uint32_t address, const Access& access,
                                              uint32_t used) {
  const uint8_t* const bytes = read_chunk(address, access, used);
  const uint32_t offset = address - kBase;
  const uint32_t records = chunks_[offset / kChunk].has_byte_writes ? used : 1;
  for (uint32_t i = 0; i < records; ++i) require_fence(last_write(offset + i), access, address + i);
  return bytes;
}

void SharedMemory::write_chunk_async(uint32_t address, const uint8_t* bytes, const Access& access) {
  const uint32_t offset = locate(address, kChunk, access);
  check_reads(offset, kChunk, access);
  const Chunk& chunk = chunks_[offset / kChunk];
  for (uint32_t warps = chunk.matrix_reading_warps; warps != 0; warps &= warps - 1) {
    const Access& read = matrix_reads_[offset / kChunk * warps_ + std::countr_zero(warps)];
    require_fence(read, access, address);
  }
  for (uint32_t i = 0; i < (chunk.has_byte_writes ? kChunk : 1); ++i) {
    require_order(last_write(offset + i), access, address + i);
    require_fence(last_write(offset + i), access, address + i);
  }
  for (uint32_t i = 0; i < (chunk.has_byte_reads ? kChunk : 0); ++i) {
    for (const Access& read : byte_reads_[offset + i]) require_fence(read, access, address + i);
  }
  record_write(offset, kChunk, access);
  land(address, bytes, kChunk);
}

void SharedMemory::require_fence(const Access& earlier, const Access& access,
                                 uint32_t address) const {
  if (earlier.op == nullptr || earlier.op->code == ir::Opcode::TensorLoad) return;
  if (earlier.op->code == ir::Opcode::CancelTry) return;
  if (timeline_.is_fenced(earlier.event, access.warp)) return;
  fail("missing proxy fence", address, access,
       "with no 'fence.shared' after " + describe(function_, *earlier.op) + " by " + who(earlier));
}

void SharedMemory::check_reads(uint32_t offset, uint32_t size, const Access& access) const {
  const Chunk& chunk = chunks_[offset / kChunk];
  for (uint32_t warps = chunk.reading_warps; warps != 0; warps &= warps - 1) {
    const Access& read = chunk_reads_[offset / kChunk * warps_ + std::countr_zero(warps)];
    // What a warp has read as a whole, all of its lanes know to be over.
    if (!timeline_.is_own(read.event, access.warp)) require_order(read, access, kBase + offset);
  }
  if (!chunk.has_byte_reads) return;
  for (uint32_t i = 0; i < size; ++i) {
    for (const Access& read : byte_reads_[offset + i])
      require_order(read, access, kBase + offset + i);
  }
}

void SharedMemory::record_write(uint32_t offset, uint32_t size, const Access& access) {
  Chunk& chunk = chunks_[offset / kChunk];
  if (size == kChunk) {
    chunk = {.write = access};
    return;
  }
  if (!chunk.has_byte_writes) {
    byte_writes_.resize(bytes_.size());
    std::fill_n(&byte_writes_[offset - offset % kChunk], kChunk, chunk.write);
    chunk.has_byte_writes = true;
  }
  std::fill_n(&byte_writes_[offset], size, access);
}

void SharedMemory::write(uint32_t address, const uint8_t* bytes, uint32_t size,
                         const Access& access) {
  const uint32_t offset = locate(address, size, access);
  check_reads(offset, size, access);
  for (uint32_t i = 0; i < size; ++i) {
    const Access& write = last_write(offset + i);
    const bool is_duplicate = bytes_[offset + i] == bytes[i] && write.buffer == access.buffer;
    if (!is_duplicate) require_order(write, access, address + i);
  }
  record_write(offset, size, access);
  land(address, bytes, size);
}

void SharedMemory::land(uint32_t address, const uint8_t* bytes, uint32_t size) {
  std::memcpy(&bytes_[address - kBase], bytes, size);
}

uint64_t SharedMemory::update(uint32_t address, ir::AtomicKind kind, ir::Scalar scalar,
                              uint64_t operand, const Access& access) {
  const auto size = static_cast<uint32_t>(ir::byte_width(scalar));
  const uint32_t offset = locate(address, size, access);
  check_reads(offset, size, access);
  for (uint32_t i = 0; i < size; ++i) {
    const ir::Op* const writer = last_write(offset + i).op;
    if (writer == nullptr || writer->code != access.op->code) check_written(offset + i, access);
  }
  record_write(offset, size, access);
  uint64_t old = 0;
  std::memcpy(&old, &bytes_[offset], size);
  const uint64_t next = ir::evaluate_atomic(kind, scalar, old, operand);
  std::memcpy(&bytes_[offset], &next, size);
  return old;
}

void SharedMemory::reserve(uint32_t address, const Access& access) {
  const uint32_t offset = locate(address, kMbarrierBytes, access);
  check_reads(offset, kMbarrierBytes, access);
  for (uint32_t i = 0; i < kMbarrierBytes; ++i) {
    require_order(last_write(offset + i), access, address + i);
  }
  chunks_[offset / kChunk].reserved_halves |= halves_of(offset, kMbarrierBytes);
}

void SharedMemory::release(uint32_t address, const Access& access) {
  const uint32_t offset = address - kBase;
  chunks_[offset / kChunk].reserved_halves &= ~halves_of(offset, kMbarrierBytes);
  record_write(offset, kMbarrierBytes, access);
}

}  // namespace despina::check::simulator
