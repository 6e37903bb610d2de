#include "emit/ptx/dialect.h"

#include <algorithm>
#include <limits>

#include "despina/error.h"
#include "target/nvidia.h"

namespace despina::emit::nvptx {
namespace {

constexpr int kNoLimit = std::numeric_limits<int>::max();
constexpr int kFirstSpecificVersion = 80;
/// What Triton 3.6 declares, and so what inline assembly is written against.
constexpr int kInlineAssemblyVersion = 87;

std::string dotted(int version) {
  return std::to_string(version / 10) + "." + std::to_string(version % 10);
}

}  // namespace

Dialect::Dialect(const Target& target)
    : limit_(target.ptx_limit == 0 ? kNoLimit : target.ptx_limit) {
  for (const NvidiaGpu& gpu : nvidia_gpus()) {
    if (gpu.capability > target.capability || gpu.first_ptx > limit_) continue;
    capability_ = gpu.capability;
    version_ = gpu.first_ptx;
  }
  if (capability_ == 0) {
    throw CompileError(
        "Despina needs sm_75 and PTX 7.0 (CUDA 11.0) or later, but the target is sm_" +
        std::to_string(target.capability) + " with PTX " + dotted(target.ptx_limit));
  }
  is_exact_ = capability_ == target.capability;
}

bool Dialect::try_use(const Feature& feature) {
  if (feature.capability > capability_ || feature.version > limit_) return false;
  const bool is_specific = feature.last_capability != 0;
  if (is_specific && (capability_ > feature.last_capability || !is_exact_)) return false;
  version_ = std::max(version_, feature.version);
  is_specific_ = is_specific_ || is_specific;
  return true;
}

void Dialect::use(const Feature& feature) {
  if (try_use(feature)) return;
  std::string message = std::string(feature.name) + " needs sm_" +
                        std::to_string(feature.capability) +
                        (feature.last_capability != 0 ? "a" : "") + " and PTX " +
                        dotted(feature.version) + ", but the target is " + architecture();
  if (limit_ != kNoLimit) message += " with PTX up to " + dotted(limit_);
  throw CompileError(message);
}

void Dialect::use_everything() {
  version_ = std::max(version_, limit_ == kNoLimit ? kInlineAssemblyVersion : limit_);
  if (is_exact_ && capability_ >= 90 && version_ >= kFirstSpecificVersion) is_specific_ = true;
}

std::string Dialect::architecture() const {
  return "sm_" + std::to_string(capability_) + (is_specific_ ? "a" : "");
}

}  // namespace despina::emit::nvptx
