#include "target/target.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "despina/error.h"
#include "ir/wave_mma.h"

namespace despina {
namespace {

/// What each of NVIDIA's programs takes of shared memory beside its own.
constexpr int kReservedBytes = 1024;

}  // namespace

bool Target::widens_to_bf16(bool from_e2m1) const {
  constexpr int kFirstPtx = 92;
  if (amd.scales_products) return from_e2m1;
  // With no known limit, the ptxas that the text will meet is likely to be older.
  return block_scales && ptx_limit >= kFirstPtx;
}

std::string Target::name() const {
  return processor.empty() ? "sm_" + std::to_string(capability) : std::string(processor);
}

int Target::wave_groups(int size) const {
  return amd.repeats_operands ? 1 : lanes() / size;
}

bool Target::has_instruction(const ir::WaveProduct& product) const {
  const auto takes = [&](const ir::WaveProduct::Factor& factor) {
    if (factor.scale && !amd.scales_products) return false;
    return factor.bits == 4 || amd.longest_run(factor.element, product.run) == product.run;
  };
  if (product.a.bits == 64 && product.size != 16) return false;
  return takes(product.a) && takes(product.b) &&
         std::ssize(product.sums) == product.size * product.size / lanes();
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
  const AmdProcessor& known = amd_processor(processor);
  return {.capability = 0,
          .processor = known.name,
          .lane_bits = known.lanes == 64 ? 6 : 5,
          .shared_limit = known.shared_kibibytes * 1024,
          .warp_mma = false,
          .load_matrix = false,
          .async_copy = known.features.copies_by_waves,
          .amd = known.features};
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
