#pragma once

#include <cstdint>
#include <span>
#include <unordered_map>

#include "despina/ir/function.h"
#include "despina/launch.h"

namespace despina::check::simulator {

/// For a pointer that is not known to come from one parameter.
constexpr int kNoOrigin = -1;
/// For one that must lie in the storage of some parameter.
constexpr int kAnyOrigin = -2;

/// The host's memory, standing in for the GPU's.
class GlobalMemory {
 public:
  GlobalMemory(const ir::Function& function, const HostLaunch& launch);

  /// Throws KernelFault unless the `size` bytes are aligned to `alignment` and may be accessed
  /// through a pointer derived from the parameter `origin`.
  uint8_t* reach(uint64_t address, uint32_t size, uint32_t alignment, int origin);

  /// Writes to what `reach` gave, within one aligned chunk of 16 bytes. The writer is null for the
  /// TMA.
  void write(uint8_t* place, const void* bytes, size_t size, const ir::Op* writer);

  /// A thread's store or atomic that changed the start of such a chunk after `changes()` had this
  /// value, or null. Only a function with tensor maps has them recorded.
  const ir::Op* writer_since(std::span<const uint8_t> start, uint64_t changes) const;

  /// Grows whenever a write changes anything, which is what a spinning warp waits for.
  uint64_t changes() const { return changes_; }

 private:
  struct Change {
    const ir::Op* writer = nullptr;
    uint64_t number = 0;
    size_t first_byte = 0;
  };

  bool is_known(int origin) const;

  const ir::Function& function_;
  std::span<const Storage> storage_;
  bool knows_all_ = true;
  Storage last_;
  uint64_t changes_ = 0;
  std::unordered_map<uintptr_t, Change> last_changes_;  ///< By the address of their chunk.
};

}  // namespace despina::check::simulator
