#include "toolchain/find_rocm.h"

#include <algorithm>

#include "toolchain/contest.h"
#include "toolchain/judges.h"
#include "toolchain/paths.h"

namespace despina::toolchain {
namespace {

constexpr std::string_view kComgr = "libamd_comgr.so";
/// Earlier ones hold an LLVM whose square roots are not correctly rounded.
constexpr Version kOldestComgr{2, 8};
/// Each major release numbers its actions anew.
constexpr int kNewestComgr = 3;

/// Folders laid out like /opt/rocm.
Places rocm_roots(const Environment& environment) {
  Places roots;
  for (const char* variable : {"ROCM_PATH", "HIP_PATH"}) {
    const std::string_view root = environment.variable(variable);
    if (!root.empty()) roots.push_back({std::string(root), variable});
  }
  const std::string opt = environment.root + "/opt";
  roots.push_back({opt + "/rocm", "usual ROCm folder"});
  for (const std::string& name : newest_first(opt, "rocm-")) {
    roots.push_back({join_path(opt, name), "usual ROCm folder"});
  }
  for (const std::string& packages : environment.package_folders) {
    roots.push_back({join_path(packages, "_rocm_sdk_core"), "ROCm's wheel"});
  }
  if (!environment.prefix.empty()) roots.push_back({environment.prefix, "Python's prefix"});
  if (const std::string_view conda = environment.variable("CONDA_PREFIX"); !conda.empty()) {
    roots.push_back({std::string(conda), "CONDA_PREFIX"});
  }
  return roots;
}

std::string judge_comgr(Candidate& candidate) {
  const OpenFile file(candidate.path);
  const ElfFile library(file.bytes());
  // PyTorch's copy has no version in its name.
  candidate.version = version_after(library.linkage().soname, ".so.");
  for (const std::string& name : library.defined_versions()) {
    candidate.version = std::max(candidate.version, version_after(name, "amd_comgr_"));
  }
  std::string fault = library_fault(library, {"amd_comgr_do_action"});
  if (!fault.empty()) return fault;
  if (candidate.version < kOldestComgr) return "is older than that of ROCm 6.2";
  if (candidate.version.major > kNewestComgr) return "has an interface that Despina does not know";
  return "";
}

std::string judge_lld(Candidate& candidate) {
  constexpr int kPatienceSeconds = 60;
  const ProcessResult answer = run_process({candidate.path, "--version"}, kPatienceSeconds);
  candidate.version = version_after(answer.output, "LLD ");
  if (answer.status == 0 && candidate.version.known()) return "";
  return concat({"is no ld.lld: it says '", until(answer.output, "\n"), "'"});
}

std::string judge_ocml(Candidate& candidate) {
  if (std::string fault = judge_libdevice(candidate); !fault.empty()) return fault;
  return is_file(join_path(parent_of(candidate.path), "ockl.bc")) ? "" : "has no ockl.bc beside it";
}

/// LLVM 15 knows RDNA 3, but writes illegal instructions around its v_wmma.
int oldest_llvm_for(std::string_view processor) {
  if (processor == "gfx90a") return 15;
  if (processor.starts_with("gfx95")) return 20;
  if (processor.starts_with("gfx12")) return 19;
  return processor.starts_with("gfx115") ? 18 : 17;
}

}  // namespace

Search find_comgr(const Environment& environment) {
  Contest contest("comgr",
                  "Install ROCm 6.2 or later or PyTorch for it, or set DESPINA_COMGR to a "
                  "libamd_comgr.so.",
                  environment, judge_comgr);
  contest.offer_override("DESPINA_COMGR");
  // The HIP runtime loads one, and a second would be one more LLVM in the process.
  contest.offer_loaded("libamd_comgr");
  for (const Place& folder : folders_in("LD_LIBRARY_PATH", environment)) {
    contest.offer_versions(folder, kComgr);
  }
  for (const std::string& packages : environment.package_folders) {
    contest.offer_versions({join_path(packages, "torch/lib"), "PyTorch's wheel"}, kComgr);
  }
  for (const Place& root : rocm_roots(environment)) {
    contest.offer_versions({join_path(root.path, "lib"), root.origin}, kComgr);
  }
  contest.offer_cached(kComgr);
  return contest.finish();
}

Search find_amd_llvm(std::string_view processor, const Environment& environment) {
  // LLVM only warns of a processor that it does not know, and later ends the process.
  const LlvmNeeds needs{
      .lowest_major = oldest_llvm_for(processor),
      .symbols = {"LLVMInitializeAMDGPUTarget", "LLVMLinkModules2", "LLVMRunPasses"}};
  Search search = find_llvm(needs, environment);
  search.tool = concat({"LLVM for ", processor});
  return search;
}

Search find_lld(const Environment& environment) {
  Contest contest("ld.lld",
                  "Install LLVM's linker (`apt install lld`, `dnf install lld`, `conda install "
                  "lld`), or set DESPINA_LLD to an ld.lld.",
                  environment, judge_lld);
  contest.offer_override("DESPINA_LLD");
  for (const char* program : {"llvm/bin/ld.lld", "lib/llvm/bin/ld.lld", "bin/ld.lld"}) {
    contest.offer_in(rocm_roots(environment), program);
  }
  contest.offer_in(folders_in("PATH", environment), "ld.lld");
  const std::string system = environment.root + "/usr/lib";
  for (const std::string& name : newest_first(system, "llvm-")) {
    contest.offer({concat({system, "/", name, "/bin/ld.lld"}), "system folder"});
  }
  return contest.finish();
}

Search find_ocml(const Environment& environment) {
  Contest contest("ROCm device library",
                  "Install it (`apt install rocm-device-libs`, `conda install rocm-device-libs`), "
                  "or set DESPINA_OCML to an ocml.bc.",
                  environment, judge_ocml);
  contest.offer_override("DESPINA_OCML");
  contest.offer_in(folders_in("HIP_DEVICE_LIB_PATH", environment), "ocml.bc");
  for (const char* below : {"", "lib/", "lib/llvm/"}) {
    contest.offer_in(rocm_roots(environment), concat({below, "amdgcn/bitcode/ocml.bc"}));
  }
  contest.offer_in(system_library_folders(environment), "amdgcn/bitcode/ocml.bc");
  // Later distributions keep it among clang's own files.
  const std::string system = environment.root + "/usr/lib";
  for (const std::string& name : newest_first(system, "llvm-")) {
    const std::string folder = concat({system, "/", name, "/lib/clang/", after(name, "llvm-")});
    contest.offer({join_path(folder, "amdgcn/bitcode/ocml.bc"), "system folder"});
  }
  return contest.finish();
}

}  // namespace despina::toolchain
