// The searches for NVIDIA's driver, assembler and compiler libraries.

#include "toolchain/contest.h"
#include "toolchain/cuda_releases.h"
#include "toolchain/judges.h"
#include "toolchain/paths.h"
#include "toolchain/triton_releases.h"

namespace despina::toolchain {
namespace {

/// Folders laid out like a toolkit. NVIDIA's CUDA 12 wheels have one for each `component`.
Places toolkit_roots(std::string_view component, const Environment& environment) {
  Places roots;
  for (const std::string& packages : environment.package_folders) {
    const std::string nvidia = join_path(packages, "nvidia");
    for (const std::string& name : newest_first(nvidia, "cu")) {
      if (name == component || version_after(name, "cu").known()) {
        roots.push_back({join_path(nvidia, name), "NVIDIA's wheel"});
      }
    }
  }
  if (!environment.prefix.empty()) roots.push_back({environment.prefix, "Python's prefix"});
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CONDA_PREFIX"}) {
    const std::string_view root = environment.variable(variable);
    if (!root.empty()) roots.push_back({std::string(root), variable});
  }
  for (const Place& folder : folders_in("PATH", environment)) {
    const std::string ptxas = real_path(join_path(folder.path, "ptxas"));
    if (!ptxas.empty())
      roots.push_back({std::string(parent_of(parent_of(ptxas))), "toolkit on PATH"});
  }
  const std::string local = environment.root + "/usr/local";
  roots.push_back({local + "/cuda", "usual toolkit folder"});
  for (const std::string& name : newest_first(local, "cuda-")) {
    roots.push_back({join_path(local, name), "usual toolkit folder"});
  }
  roots.push_back({environment.root + "/opt/cuda", "usual toolkit folder"});
  return roots;
}

/// Offers every version of a library, such as "libnvrtc.so", that a toolkit or the loader has.
void offer_toolkit_library(Contest& contest, std::string_view name, std::string_view component,
                           const Environment& environment) {
  contest.offer_loaded(name);
  for (const Place& folder : folders_in("LD_LIBRARY_PATH", environment)) {
    contest.offer_versions(folder, name);
  }
  for (const Place& root : toolkit_roots(component, environment)) {
    for (const char* folder : {"lib64", "lib", "nvvm/lib64"}) {
      contest.offer_versions({join_path(root.path, folder), root.origin}, name);
    }
  }
  contest.offer_cached(name);
}

/// The variable by which the user chose an assembler for the target. Empty if there is none.
std::string_view ptxas_variable(std::string_view target, const Environment& environment) {
  const auto is_set = [&](std::string_view name) { return !environment.variable(name).empty(); };
  if (capability_of(target) >= first_for_second_ptxas(kNewestKnownTriton) &&
      is_set("TRITON_PTXAS_BLACKWELL_PATH")) {
    return "TRITON_PTXAS_BLACKWELL_PATH";
  }
  return is_set("TRITON_PTXAS_PATH") ? "TRITON_PTXAS_PATH" : "";
}

}  // namespace

Search find_libcuda(const Environment& environment) {
  constexpr std::string_view kName = "libcuda.so.1";
  Contest contest("libcuda",
                  "Install NVIDIA's driver or mount it into the container, or set DESPINA_LIBCUDA "
                  "to its libcuda.so.1.",
                  environment, judge_libcuda);
  contest.offer_override("DESPINA_LIBCUDA");
  // A second driver in one process would know nothing of the first one's memory and streams.
  contest.offer_loaded("libcuda.so");
  contest.offer_in(folders_in("TRITON_LIBCUDA_PATH", environment), kName);
  contest.offer_in(folders_in("LD_LIBRARY_PATH", environment), kName);
  contest.offer({environment.root + "/usr/lib/wsl/lib/libcuda.so.1", "WSL's driver folder"});
  contest.offer_cached(kName);
  contest.offer_in(system_library_folders(environment), kName);
  const std::string& root = environment.root;
  contest.offer_in(
      {{root + "/run/opengl-driver/lib", "NixOS's driver folder"},
       {root + "/usr/local/nvidia/lib64", "container's driver folder"},
       {concat({root, "/usr/lib/", host_triplet(), "/nvidia/current"}), "Debian's driver folder"},
       {root + "/usr/local/cuda/compat", "forward-compatibility package"}},
      kName);
  return contest.finish();
}

Search find_nvrtc(const Environment& environment) {
  Contest contest("NVRTC",
                  "Run `pip install nvidia-cuda-nvrtc`, or set DESPINA_NVRTC to a libnvrtc.so.",
                  environment, judge_nvrtc);
  contest.offer_override("DESPINA_NVRTC");
  offer_toolkit_library(contest, "libnvrtc.so", "cuda_nvrtc", environment);
  return contest.finish();
}

std::string nvrtc_builtins(const std::string& nvrtc_path) {
  constexpr std::string_view kPrefix = "libnvrtc-builtins.so.";
  const std::string real = real_path(nvrtc_path);
  const std::string folder(parent_of(real));
  const Version wanted = version_after(base_name(real), ".so.");
  for (const std::string& name : newest_first(folder, kPrefix)) {
    const bool same_major = version_after(name, kPrefix).major == wanted.major;
    if (same_major || !wanted.known()) return join_path(folder, name);
  }
  return "";
}

Search find_nvvm(const Environment& environment) {
  Contest contest("libNVVM", "Run `pip install nvidia-nvvm`, or set DESPINA_NVVM to a libnvvm.so.",
                  environment, judge_nvvm);
  contest.offer_override("DESPINA_NVVM");
  offer_toolkit_library(contest, "libnvvm.so", "cuda_nvcc", environment);
  return contest.finish();
}

Search find_libdevice(const Environment& environment) {
  Contest contest("libdevice",
                  "Run `pip install nvidia-nvvm`, or set DESPINA_LIBDEVICE to a libdevice.10.bc.",
                  environment, judge_libdevice);
  contest.offer_override("DESPINA_LIBDEVICE");
  contest.offer_override("TRITON_LIBDEVICE_PATH");
  contest.offer_in(toolkit_roots("cuda_nvcc", environment), "nvvm/libdevice/libdevice.10.bc");
  contest.offer({environment.root + "/usr/lib/nvidia-cuda-toolkit/libdevice/libdevice.10.bc",
                 "Debian's toolkit"});
  for (const std::string& packages : environment.package_folders) {
    contest.offer(
        {join_path(packages, "triton/backends/nvidia/lib/libdevice.10.bc"), "Triton's wheel"});
  }
  return contest.finish();
}

bool ptxas_is_named(std::string_view target, const Environment& environment) {
  return !ptxas_variable(target, environment).empty();
}

Search find_ptxas(std::string_view target, const Environment& environment) {
  const auto judge = [target](Candidate& candidate) {
    const Ptxas ptxas = probe_ptxas(candidate.path);
    candidate.version = ptxas.release;
    return target.empty() || ptxas.knows(target) ? "" : concat({"does not know ", target});
  };
  Contest contest("ptxas",
                  "Run `pip install nvidia-cuda-nvcc`, or set TRITON_PTXAS_PATH to a ptxas.",
                  environment, judge);
  if (ptxas_is_named(target, environment))
    contest.offer_override(ptxas_variable(target, environment));
  for (Place& root : toolkit_roots("cuda_nvcc", environment)) {
    contest.offer({join_path(root.path, "bin/ptxas"), std::move(root.origin)});
  }
  contest.offer_in(folders_in("PATH", environment), "ptxas");
  for (const std::string& packages : environment.package_folders) {
    for (const char* bundled :
         {"triton/backends/nvidia/bin/ptxas", "triton/backends/nvidia/bin/ptxas-blackwell",
          "triton/third_party/cuda/bin/ptxas"}) {
      contest.offer({join_path(packages, bundled), "Triton's wheel"});
    }
    contest.offer({join_path(packages, "torch/bin/ptxas"), "PyTorch's wheel"});
  }
  return contest.finish();
}

}  // namespace despina::toolchain
