#pragma once

#include <cstddef>
#include <span>

#include "runtime/kernel.h"

namespace despina::runtime {

/// A pointer argument whose memory is not where the kernel runs.
struct StagedArgument {
  size_t index = 0;  ///< Into Launch::arguments and Launch::storage.
  bool written = true;
};

/// Copies the storage of these arguments between the host and `gpu`, runs the kernel on the copies
/// and brings back those that it may have written. Arguments that overlap still do, and each keeps
/// its alignment.
void launch_on_copies(const Kernel& kernel, Launch launch, int gpu,
                      std::span<const StagedArgument> staged);

}  // namespace despina::runtime
