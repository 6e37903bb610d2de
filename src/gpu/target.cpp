#include "gpu/target.h"

#include <algorithm>
#include <string>

#include "despina/error.h"

namespace despina::gpu {
namespace {

/// The most shared memory that one program can opt in to.
int shared_limit(int capability) {
  constexpr int kKiB = 1024;
  if (capability == 80 || capability == 87) return 163 * kKiB;
  if (capability >= 90 && capability < 120) return 227 * kKiB;
  return 99 * kKiB;
}

}  // namespace

int Target::resident_programs(int threads, int64_t registers, int64_t shared_bytes) const {
  constexpr int64_t kRegisterFile = 65536;
  constexpr int64_t kMostThreads = 2048;
  constexpr int64_t kReservedBytes = 1024;
  const int64_t allocated = (std::min<int64_t>(registers, 255) + 7) / 8 * 8;
  return static_cast<int>(
      std::min({kRegisterFile / (allocated * threads), kMostThreads / threads,
                (shared_limit + kReservedBytes) / (shared_bytes + kReservedBytes)}));
}

Target nvidia_target(int capability, int ptx_limit) {
  if (capability < 80) {
    throw CompileError("Despina needs an NVIDIA GPU of sm_80 (Ampere) or later, not sm_" +
                       std::to_string(capability));
  }
  const auto accepts = [&](int version) { return ptx_limit == 0 || ptx_limit >= version; };
  Target target;
  target.capability = capability;
  target.ptx_limit = ptx_limit;
  target.shared_limit = shared_limit(capability);
  target.group_mma = capability == 90 && accepts(80);
  target.copy_engine = target.group_mma;
  target.store_matrix = capability >= 90;
  target.fp8_mma = capability >= 89 && capability != 90 && accepts(84);
  return target;
}

}  // namespace despina::gpu
