#pragma once

#include <atomic>
#include <cstdint>
#include <set>

#include "backend/gpu_driver.h"

// A module outlives its owner until the GPU is known to have finished with it. That is learnt from
// an event in each stream that it was launched into. A stream's owner may destroy it or capture it
// at any time, so the event is recorded only when a later launch names that stream again.
// All of a process's modules are one driver's.

namespace despina::backend {

class OwnedModule {
 public:
  /// `handle` was loaded into `context`.
  OwnedModule(const GpuDriver& driver, Context context, Module handle);
  OwnedModule(const OwnedModule&) = delete;
  OwnedModule& operator=(const OwnedModule&) = delete;
  /// Calls no driver, so any thread may do it at any time, a forked child's too.
  ~OwnedModule();

  /// To be called after each launch, while its context is current.
  void note_launch(Stream stream);

 private:
  void note_stream(Stream stream);

  const GpuDriver& driver_;
  uint64_t context_id_;
  Module handle_;
  /// A graph may use it for good, and nothing tells when that graph is destroyed.
  std::atomic<bool> is_kept_ = false;
  std::atomic<uintptr_t> last_stream_ = UINTPTR_MAX;
  std::set<Stream> streams_;  ///< Under the lock of the retired modules.
};

/// Unloads the context's modules that nothing can use any more. Unloading may wait for the whole
/// GPU, as loading may, so the moment for it is just after a load. It returns within 0.1 s.
void unload_retired_modules(const GpuDriver& driver, Context context);

}  // namespace despina::backend
