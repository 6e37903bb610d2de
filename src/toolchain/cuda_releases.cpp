#include "toolchain/cuda_releases.h"

#include <algorithm>
#include <array>

namespace despina::toolchain {
namespace {

struct Release {
  Version cuda;
  Version ptx;
  int driver_branch;
};

// CUDA 12.7 had a driver and a PTX version, but no toolkit.
constexpr std::array<Release, 27> kReleases = {{
    {{10, 0}, {6, 3}, 410}, {{10, 1}, {6, 4}, 418}, {{10, 2}, {6, 5}, 440}, {{11, 0}, {7, 0}, 450},
    {{11, 1}, {7, 1}, 455}, {{11, 2}, {7, 2}, 460}, {{11, 3}, {7, 3}, 465}, {{11, 4}, {7, 4}, 470},
    {{11, 5}, {7, 5}, 495}, {{11, 6}, {7, 6}, 510}, {{11, 7}, {7, 7}, 515}, {{11, 8}, {7, 8}, 520},
    {{12, 0}, {8, 0}, 525}, {{12, 1}, {8, 1}, 530}, {{12, 2}, {8, 2}, 535}, {{12, 3}, {8, 3}, 545},
    {{12, 4}, {8, 4}, 550}, {{12, 5}, {8, 5}, 555}, {{12, 6}, {8, 5}, 560}, {{12, 7}, {8, 6}, 565},
    {{12, 8}, {8, 7}, 570}, {{12, 9}, {8, 8}, 575}, {{13, 0}, {9, 0}, 580}, {{13, 1}, {9, 1}, 590},
    {{13, 2}, {9, 2}, 595}, {{13, 3}, {9, 3}, 610}, {{13, 4}, {9, 4}, 615},
}};

struct TargetSpan {
  std::string_view targets;
  Version first;
  Version gone = {1000};
};

constexpr std::array<TargetSpan, 12> kTargets = {{
    {"sm_50 sm_52 sm_53 sm_60 sm_61 sm_62 sm_70 sm_72", {10, 0}, {13, 0}},
    {"sm_75", {10, 0}},
    {"sm_80", {11, 0}},
    {"sm_86", {11, 1}},
    {"sm_87", {11, 4}},
    {"sm_89 sm_90", {11, 8}},
    {"sm_90a", {12, 0}},
    {"sm_100 sm_100a sm_120 sm_120a", {12, 8}},
    {"sm_101 sm_101a", {12, 8}, {13, 0}},
    {"sm_100f sm_103 sm_103a sm_103f sm_120f sm_121 sm_121a sm_121f", {12, 9}},
    {"sm_88 sm_110 sm_110a sm_110f", {13, 0}},
    {"sm_107 sm_107a sm_107f", {13, 4}},
}};

// Since CUDA 13, a release's PTX version trails its own number by four.
constexpr int kMajorLag = 4;

}  // namespace

Version ptx_limit_of(Version cuda) {
  if (cuda.major >= 13) return {cuda.major - kMajorLag, cuda.minor};
  Version limit;
  for (const Release& release : kReleases) {
    if (release.cuda <= cuda) limit = release.ptx;
  }
  return limit;
}

Version first_cuda_with_ptx(Version ptx) {
  if (ptx == Version{8, 6}) return {12, 8};
  for (const Release& release : kReleases) {
    if (release.ptx >= ptx) return release.cuda;
  }
  return {std::min(ptx.major, 1000) + kMajorLag, ptx.minor};
}

Version cuda_of_driver(Version driver) {
  Version cuda;
  for (const Release& release : kReleases) {
    if (release.driver_branch <= driver.major) cuda = release.cuda;
  }
  return cuda;
}

std::string driver_branch_of(Version cuda) {
  for (const Release& release : kReleases) {
    if (release.cuda >= cuda.without_patch()) return std::to_string(release.driver_branch);
  }
  return "a branch after " + std::to_string(kReleases.back().driver_branch);
}

Strings targets_of(Version cuda) {
  Strings targets;
  for (const TargetSpan& span : kTargets) {
    if (cuda < span.first || cuda >= span.gone) continue;
    for (const std::string_view target : split(span.targets, " ")) targets.emplace_back(target);
  }
  return targets;
}

Version first_cuda_with_target(std::string_view target) {
  for (const TargetSpan& span : kTargets) {
    for (const std::string_view known : split(span.targets, " ")) {
      if (known == target) return span.first;
    }
  }
  return {};
}

int capability_of(std::string_view target) {
  return version_after(target, "sm_").major;
}

}  // namespace despina::toolchain
