#include "target/tuning.h"

#include "target/target.h"

namespace despina {
namespace {

constexpr Tuning kNvidia{};

/// For AMD and OpenCL, whose compilers unroll loops and move loads across iterations themselves.
constexpr Tuning kLlvm{.adjusts_warps = false,
                       .hides_accumulating_loads = false,
                       .branches_on_scales = false,
                       .rasterises = false,
                       .least_fma_depth = 1,
                       .most_merged_atomics = 0};

}  // namespace

const Tuning& Target::tuning() const {
  return capability != 0 ? kNvidia : kLlvm;
}

}  // namespace despina
