#include "target/target.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "despina/error.h"

namespace despina {
namespace {

/// What each of NVIDIA's programs takes of shared memory beside its own.
constexpr int kReservedBytes = 1024;

struct AmdProcessor {
  std::string_view name;
  int lane_bits;
  int wave_i8_bytes;
};

constexpr AmdProcessor kAmdProcessors[] = {{"gfx90a", 6, 4}, {"gfx942", 6, 8}, {"gfx1100", 5, 16}};

}  // namespace

std::string Target::name() const {
  return processor.empty() ? "sm_" + std::to_string(capability) : std::string(processor);
}

int Target::wave_run(ir::Scalar element) const {
  if (!wave_mma) return 0;
  const bool is_wmma = lanes() == 32;
  switch (element) {
    case ir::Scalar::I8: return wave_i8_bytes;
    case ir::Scalar::F16:
    case ir::Scalar::BF16: return is_wmma ? 16 : 4;
    case ir::Scalar::F32: return is_wmma ? 0 : 1;
    default: return 0;
  }
}

int Target::wave_groups(int size) const {
  return lanes() == 32 ? 1 : lanes() / size;
}

int Target::shared_budget(int programs) const {
  return (shared_limit + kReservedBytes) / programs - kReservedBytes;
}

int Target::occupancy(int threads, int64_t registers, int64_t shared_bytes) const {
  constexpr int64_t kMostPrograms = 32;
  const int64_t allocated = (std::min<int64_t>(registers, kMostRegisters) + 7) / 8 * 8;
  return static_cast<int>(
      std::min({kRegisterFile / (allocated * threads), int64_t{resident_threads} / threads,
                kMostPrograms, (shared_limit + kReservedBytes) / (shared_bytes + kReservedBytes)}));
}

Target amd_target(std::string_view processor) {
  constexpr int kLocalDataShare = 64 * 1024;
  const auto* known = std::ranges::find(kAmdProcessors, processor, &AmdProcessor::name);
  if (known == std::end(kAmdProcessors)) {
    throw CompileError("Despina supports the AMD GPUs gfx90a, gfx942 and gfx1100, not " +
                       std::string(processor));
  }
  return {.capability = 0,
          .processor = known->name,
          .lane_bits = known->lane_bits,
          .shared_limit = kLocalDataShare,
          .warp_mma = false,
          .load_matrix = false,
          .async_copy = false,
          .wave_mma = true,
          .wave_i8_bytes = known->wave_i8_bytes};
}

Target target_named(std::string_view name) {
  if (name.starts_with("gfx")) return amd_target(name);
  int capability = 0;
  const std::string_view digits = name.starts_with("sm_") ? name.substr(3) : "";
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), capability);
  if (error != std::errc() || end != digits.end()) {
    throw CompileError("'" + std::string(name) + "' names no GPU, as sm_90 and gfx90a do");
  }
  return nvidia_target(capability);
}

}  // namespace despina
