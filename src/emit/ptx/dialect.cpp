#include "emit/ptx/dialect.h"

#include <algorithm>
#include <array>
#include <limits>

#include "despina/error.h"

namespace despina::emit::nvptx {
namespace {

struct Architecture {
  int capability;
  int first_version;
};

/// A GPU that is missing here runs the text of the one before it.
constexpr std::array<Architecture, 12> kArchitectures = {{{80, 70},
                                                          {86, 71},
                                                          {87, 74},
                                                          {88, 90},
                                                          {89, 78},
                                                          {90, 78},
                                                          {100, 86},
                                                          {103, 88},
                                                          {107, 94},
                                                          {110, 90},
                                                          {120, 87},
                                                          {121, 88}}};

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
  for (const auto [capability, first_version] : kArchitectures) {
    if (capability > target.capability || first_version > limit_) continue;
    capability_ = capability;
    version_ = first_version;
  }
  if (capability_ == 0) {
    throw CompileError(
        "Despina needs sm_80 and PTX 7.0 (CUDA 11.0) or later, but the target is sm_" +
        std::to_string(target.capability) + " with PTX " + dotted(target.ptx_limit));
  }
  is_exact_ = capability_ == target.capability;
}

bool Dialect::try_use(const Feature& feature) {
  if (feature.capability > capability_ || feature.version > limit_) return false;
  if (feature.hopper_only && (capability_ != 90 || !is_exact_)) return false;
  version_ = std::max(version_, feature.version);
  is_specific_ = is_specific_ || feature.hopper_only;
  return true;
}

void Dialect::use(const Feature& feature) {
  if (try_use(feature)) return;
  std::string message = std::string(feature.name) + " needs sm_" +
                        std::to_string(feature.capability) + (feature.hopper_only ? "a" : "") +
                        " and PTX " + dotted(feature.version) + ", but the target is " +
                        architecture();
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
