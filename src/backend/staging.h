#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "backend/backend.h"
#include "backend/gpu.h"

namespace despina::backend {

/// A pointer argument whose memory is not where the kernel runs.
struct StagedArgument {
  size_t index = 0;  ///< Into Launch::arguments and Launch::storage.
  bool written = true;
};

/// The memory in which a kernel runs, when its data is elsewhere. Allocations last as long as it.
class OtherMemory {
 public:
  OtherMemory() = default;
  OtherMemory(const OtherMemory&) = delete;
  OtherMemory& operator=(const OtherMemory&) = delete;
  virtual ~OtherMemory() = default;

  /// Whether it is the host's, and the data a GPU's.
  virtual bool is_on_host() const { return false; }
  virtual uintptr_t allocate(size_t size) = 0;
  /// In either direction. It returns when the bytes are there.
  virtual void copy(uintptr_t to, uintptr_t from, size_t size) = 0;
};

/// Copies the storage of these arguments into `memory`, lets `run` work on the copies and brings
/// back the bytes that it changed, since other threads may write the rest. Arguments that overlap
/// still do, and each keeps its alignment.
void run_on_copies(Launch launch, OtherMemory& memory, std::span<const StagedArgument> staged,
                   const std::function<void(Launch)>& run);

/// The same between the host and `gpu`, on whichever of them the kernel runs.
void launch_on_copies(const Kernel& kernel, Launch launch, Gpu gpu,
                      std::span<const StagedArgument> staged);

}  // namespace despina::backend
