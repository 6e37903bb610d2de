#pragma once

#include <string>
#include <string_view>

#include "target/target.h"

namespace despina::emit::nvptx {

/// What an instruction asks of the GPU and of the assembler. Both numbers are times ten.
struct Feature {
  std::string_view name;
  int capability = 0;
  int version = 0;
  /// If not zero, it exists only under the names such as sm_90a, from `capability` to this.
  int last_capability = 0;
};

constexpr Feature kManyParameters{"passing more than 4,352 bytes of parameters", 75, 81};
constexpr Feature kAmpereFloats{"arithmetic on bf16, or a minimum of f16 or with NaN", 80, 70};
constexpr Feature kWideMma{"mma with 32 bytes of K", 80, 70};
constexpr Feature kEvictionHints{"an eviction policy", 80, 74};
constexpr Feature kIgnoreSource{"cp.async with a predicate", 80, 75};
constexpr Feature kAdaFp8Conversions{"fp8 conversion", 89, 81};
constexpr Feature kFp8Conversions{"fp8 conversion", 90, 78};
constexpr Feature kBf16Instructions{"bf16 arithmetic", 90, 78};
constexpr Feature kStoreMatrix{"stmatrix", 90, 78};
constexpr Feature kWideDoubleMma{"mma.m16n8k8 on f64", 90, 78};
constexpr Feature kFp8Mma{"mma on fp8", 89, 84};
constexpr Feature kProxyFence{"fence.proxy.async", 90, 80};
constexpr Feature kElect{"elect", 90, 80};
constexpr Feature kVectorAtomics{"an atomic on a vector", 90, 81};
constexpr Feature kMbarriers{"an mbarrier", 80, 71};
constexpr Feature kSuspendingWait{"mbarrier.try_wait", 90, 78};
constexpr Feature kTensorCopies{"a tensor copy", 90, 80};
constexpr Feature kClusters{"a cluster of blocks", 90, 80};
constexpr Feature kMulticast{"a tensor copy to several blocks", 90, 80, 121};
/// Assemblers from before PTX 8.6 have it too, but count its strides in other units.
constexpr Feature kDescribedMaps{"a descriptor that is built in the kernel", 90, 86, 121};
constexpr Feature kSetRegisters{"setmaxnreg", 90, 80, 121};
constexpr Feature kGroupMma{"wgmma", 90, 80, 90};
constexpr Feature kLocalTensorCopies{"a tensor copy to shared::cta", 100, 86};
constexpr Feature kRowGather{"TMA's gather", 100, 86};
constexpr Feature kRowScatter{"TMA's scatter", 100, 86, 110};
constexpr Feature kFloatPairs{"arithmetic on pairs of f32", 100, 86};
constexpr Feature kTensorMemory{"tcgen05", 100, 86, 110};
constexpr Feature kScaledTensorMemory{"tcgen05 with block scales", 100, 88, 110};
constexpr Feature kWideningToBf16{"a conversion of narrow floats to bf16", 100, 92, 121};
constexpr Feature kReducingLoads{"tcgen05.ld.red", 103, 88, 110};
constexpr Feature kLaunchControl{"clusterlaunchcontrol", 100, 86};
constexpr Feature kScaledMma{"mma with block scales", 120, 87, 121};

/// The PTX that a target accepts, and how much of it a kernel has used.
class Dialect {
 public:
  explicit Dialect(const Target& target);

  /// Records the use of a feature if the target has it.
  bool try_use(const Feature& feature);
  /// Throws CompileError if the target lacks it.
  void use(const Feature& feature);
  /// For text that we do not read, which may hold anything that the target accepts.
  void use_everything();

  int version() const { return version_; }
  std::string architecture() const;

 private:
  int limit_;
  int capability_ = 0;
  int version_ = 0;
  bool is_exact_ = false;  ///< Whether the declared architecture is the device's own.
  bool is_specific_ = false;
};

}  // namespace despina::emit::nvptx
