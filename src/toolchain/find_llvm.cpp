// The search for a shared libLLVM.

#include <algorithm>

#include "toolchain/contest.h"
#include "toolchain/llvm_library.h"
#include "toolchain/paths.h"

namespace despina::toolchain {
namespace {

/// True of the library that holds all of LLVM, but not of parts such as libLLVMCore.so.
bool is_whole_library(std::string_view name) {
  return (name.starts_with("libLLVM-") || name.starts_with("libLLVM.")) && contains(name, ".so");
}

/// Folders that only a listing reveals. The loader's cache stands in for the large system ones.
Places llvm_folders(const Environment& environment, bool have_cache) {
  Places folders = folders_in("LD_LIBRARY_PATH", environment);
  if (!environment.prefix.empty() && environment.prefix != "/usr") {
    folders.push_back({join_path(environment.prefix, "lib"), "Python's prefix"});
  }
  if (const std::string_view conda = environment.variable("CONDA_PREFIX"); !conda.empty()) {
    folders.push_back({join_path(conda, "lib"), "CONDA_PREFIX"});
  }
  if (!have_cache || environment.exhaustive) {
    for (Place& folder : system_library_folders(environment)) folders.push_back(std::move(folder));
  }
  for (const char* parent : {"/usr/lib", "/usr/lib64", "/usr/lib/llvm", "/opt"}) {
    const std::string folder = environment.root + parent;
    for (const std::string& name : names_in(folder, folder.ends_with("llvm") ? "" : "llvm")) {
      folders.push_back({concat({folder, "/", name, "/lib"}), "system folder"});
      folders.push_back({concat({folder, "/", name, "/lib64"}), "system folder"});
    }
  }
  folders.push_back({environment.root + "/usr/local/lib", "system folder"});
  folders.push_back({environment.root + "/opt/rocm/llvm/lib", "ROCm"});
  for (const Place& programs : folders_in("PATH", environment)) {
    const std::string config = real_path(join_path(programs.path, "llvm-config"));
    if (config.empty()) continue;
    folders.push_back({join_path(parent_of(parent_of(config)), "lib"), "llvm-config on PATH"});
  }
  return folders;
}

struct Installed {
  Place file;
  Version version;
};

std::vector<Installed> installed_newest_first(const Environment& environment) {
  std::vector<Installed> installed;
  const auto add = [&installed](Place file) {
    if (!is_whole_library(base_name(file.path))) return;
    const Version version = llvm_version_in_name(base_name(real_path(file.path)));
    installed.push_back({std::move(file), version});
  };
  const Strings cached = cached_libraries("libLLVM", environment);
  for (const Place& folder : llvm_folders(environment, !cached.empty())) {
    for (const std::string& name : names_in(folder.path, "libLLVM")) {
      add({join_path(folder.path, name), folder.origin});
    }
  }
  for (const std::string& path : cached) add({path, "loader cache"});
  std::stable_sort(installed.begin(), installed.end(), [](const auto& left, const auto& right) {
    return left.version.major > right.version.major;
  });
  return installed;
}

std::string judge_llvm(Candidate& candidate, const LlvmNeeds& needs) {
  const OpenFile file(candidate.path);
  if (file.bytes().head(5) == "INPUT") return "is a linker script, not a library";
  const ElfFile library(file.bytes());
  candidate.version = llvm_version_of(library);
  if (!candidate.version.known()) {
    candidate.version = llvm_version_in_name(base_name(real_path(candidate.path)));
  }
  if (std::string fault = library_fault(library, {"LLVMContextCreate"}); !fault.empty())
    return fault;
  if (!candidate.version.known()) return "gives no version in its name or its symbols";
  if (candidate.version.major < needs.lowest_major) {
    return "is older than LLVM " + std::to_string(needs.lowest_major);
  }
  return library_fault(library, needs.symbols);
}

}  // namespace

Search find_llvm(const LlvmNeeds& needs, const Environment& environment) {
  const std::string remedy =
      concat({"Install LLVM ", std::to_string(needs.lowest_major),
              " or later as a shared library (`apt install libllvm19`, `dnf install llvm-libs`, "
              "`conda install libllvm21`), or set DESPINA_LLVM to a libLLVM.so."});
  Contest contest("LLVM", remedy, environment,
                  [&needs](Candidate& candidate) { return judge_llvm(candidate, needs); });
  contest.offer_override("DESPINA_LLVM");
  if (environment.this_process) {
    for (const std::string& path : loaded_libraries("libLLVM")) {
      if (is_whole_library(base_name(path))) contest.offer({path, "loaded already"});
    }
  }
#ifdef DESPINA_LLVM_FOLDER
  for (const std::string& name : names_in(DESPINA_LLVM_FOLDER, "libLLVM")) {
    if (is_whole_library(name))
      contest.offer({join_path(DESPINA_LLVM_FOLDER, name), "named at build time"});
  }
#endif
  if (contest.open()) {
    for (const Installed& each : installed_newest_first(environment)) contest.offer(each.file);
  }
  return contest.finish();
}

}  // namespace despina::toolchain
