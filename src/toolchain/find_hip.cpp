// The search for AMD's HIP runtime.

#include "toolchain/contest.h"
#include "toolchain/paths.h"

namespace despina::toolchain {
namespace {

constexpr std::string_view kLibrary = "libamdhip64.so";
// The soname changes when the interface does, so a release outside these cannot be trusted.
constexpr int kOldestRelease = 6;
constexpr int kNewestRelease = 7;

std::string judge_hip(Candidate& candidate) {
  const OpenFile file(candidate.path);
  const ElfFile library(file.bytes());
  candidate.version = version_after(base_name(real_path(candidate.path)), ".so.");
  if (!candidate.version.known()) {
    candidate.version = version_after(library.linkage().soname, ".so.");
  }
  std::string fault = library_fault(library, {"hipInit", "hipModuleLaunchKernel"});
  if (!fault.empty() || !candidate.version.known()) return fault;
  const int release = candidate.version.major;
  if (release >= kOldestRelease && release <= kNewestRelease) return "";
  return concat({"is HIP ", std::to_string(release), ", and Despina knows ",
                 std::to_string(kOldestRelease), " to ", std::to_string(kNewestRelease)});
}

Places installed_folders(const Environment& environment) {
  Places folders;
  for (const char* variable : {"ROCM_PATH", "HIP_PATH"}) {
    const std::string_view root = environment.variable(variable);
    if (!root.empty()) folders.push_back({join_path(root, "lib"), variable});
  }
  folders.push_back({environment.root + "/opt/rocm/lib", "usual ROCm folder"});
  for (Place& folder : folders_in("LD_LIBRARY_PATH", environment)) {
    folders.push_back(std::move(folder));
  }
  return folders;
}

/// Copies that the loader does not see, for a process that has not imported PyTorch.
Places packaged_folders(const Environment& environment) {
  Places folders;
  for (const std::string& packages : environment.package_folders) {
    folders.push_back({join_path(packages, "torch/lib"), "PyTorch's wheel"});
    folders.push_back({join_path(packages, "_rocm_sdk_core/lib"), "ROCm's wheel"});
  }
  if (!environment.prefix.empty()) {
    folders.push_back({join_path(environment.prefix, "lib"), "Python's prefix"});
  }
  return folders;
}

}  // namespace

Search find_hip(const Environment& environment) {
  Contest contest(
      "libamdhip64",
      "Install ROCm or PyTorch for ROCm, or set TRITON_LIBHIP_PATH to a libamdhip64.so.",
      environment, judge_hip);
  const auto offer_all = [&contest](const Places& folders) {
    for (const Place& folder : folders) contest.offer_versions(folder, kLibrary);
  };
  contest.offer_override("TRITON_LIBHIP_PATH");
  // A second runtime in one process would know nothing of the first one's memory and streams.
  contest.offer_loaded("libamdhip64");
  offer_all(installed_folders(environment));
  contest.offer_cached(kLibrary);
  offer_all(system_library_folders(environment));
  offer_all(packaged_folders(environment));
  return contest.finish();
}

}  // namespace despina::toolchain
