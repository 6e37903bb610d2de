#pragma once

#include <array>
#include <string>
#include <vector>

#include "check/simulator/timeline.h"
#include "despina/ir/function.h"

namespace despina::check::simulator {

struct Access {
  /// For the lane: all of a warp at once, or hardware acting for it.
  static constexpr int16_t kNoLane = -1;

  const ir::Op* op = nullptr;  ///< Null for no access.
  Event event = Event::None;
  int16_t warp = 0;
  int16_t lane = kNoLane;
  int32_t buffer = 0;
};

/// Such as "'load.shared' at kernel.py:12".
std::string describe(const ir::Function& function, const ir::Op& op);

/// One program's shared memory. Every access is checked, and throws KernelFault if it is
/// misaligned, outside its buffer, or not ordered after an access that it conflicts with.
class SharedMemory {
 public:
  /// Not zero, as hardware may keep the first bytes for itself.
  static constexpr uint32_t kBase = 1024;
  /// What the instructions of a whole warp read at a time.
  static constexpr uint32_t kChunk = 16;

  SharedMemory(const ir::Function& function, const Timeline& timeline, int warp_width);

  /// Poison may be read. It is NaN in every standard type.
  void reset(bool poisons);
  uint32_t base_of(size_t buffer) const { return kBase + function_.buffers.at(buffer).offset; }

  // An access is of 1, 2, 4, 8 or 16 bytes.

  const uint8_t* read(uint32_t address, uint32_t size, const Access& access);
  /// Only the first `used` bytes need have been written.
  const uint8_t* read_chunk(uint32_t address, const Access& access, uint32_t used = kChunk);
  /// For tensor cores and TMA, which see only what was fenced.
  const uint8_t* read_chunk_async(uint32_t address, const Access& access, uint32_t used = kChunk);
  void write(uint32_t address, const uint8_t* bytes, uint32_t size, const Access& access);
  /// For TMA, which may overtake any access by a thread that was not fenced.
  void write_chunk_async(uint32_t address, const uint8_t* bytes, const Access& access);
  /// Overwrites what an unfinished copy has claimed.
  void land(uint32_t address, const uint8_t* bytes, uint32_t size);
  /// An atomic operation, which gives the old value.
  uint64_t update(uint32_t address, ir::AtomicKind kind, ir::Scalar scalar, uint64_t operand,
                  const Access& access);

  /// Makes 8 bytes an mbarrier, which no other access may touch, or frees them again.
  void reserve(uint32_t address, const Access& access);
  void release(uint32_t address, const Access& access);

  /// Such as "thread 70" or "warp 2".
  std::string who(const Access& access) const;

  /// Throws unless `earlier` is ordered before `access`.
  void require_order(const Access& earlier, const Access& access, uint32_t address) const;

 private:
  /// Most accesses cover a chunk. Records for single bytes are only kept once one does not.
  struct Chunk {
    Access write;
    bool has_byte_writes = false;
    bool has_byte_reads = false;
    uint8_t reserved_halves = 0;
    uint32_t reading_warps = 0;
    uint32_t matrix_reading_warps = 0;
  };

  /// The last reader of a byte, and the last before it that is not ordered before it.
  using Readers = std::array<Access, 2>;

  /// Returns the offset from kBase.
  uint32_t locate(uint32_t address, uint32_t size, const Access& access) const;
  bool is_ordered(const Access& earlier, const Access& access) const;
  const Access& last_write(uint32_t offset) const;
  void check_written(uint32_t offset, const Access& access) const;
  void check_reads(uint32_t offset, uint32_t size, const Access& access) const;
  void require_fence(const Access& earlier, const Access& access, uint32_t address) const;
  void record_write(uint32_t offset, uint32_t size, const Access& access);
  [[noreturn]] void fail(const std::string& what, uint32_t address, const Access& access,
                         const std::string& why) const;

  const ir::Function& function_;
  const Timeline& timeline_;
  bool is_poisoned_ = false;
  int warp_width_;
  size_t warps_;
  std::vector<uint8_t> bytes_;
  std::vector<Chunk> chunks_;
  std::vector<Access> chunk_reads_;   ///< For each chunk, one for each warp.
  std::vector<Access> matrix_reads_;  ///< The same, of LoadMatrix alone.
  std::vector<Access> byte_writes_;
  std::vector<Readers> byte_reads_;
};

}  // namespace despina::check::simulator
