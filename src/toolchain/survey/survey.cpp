#include "toolchain/survey/survey.h"

#include <algorithm>
#include <set>

#include "toolchain/find_rocm.h"
#include "toolchain/loader.h"
#include "toolchain/paths.h"

namespace despina::toolchain {
namespace {

/// Despina's companion package also answers to `import triton`, and needs none of Triton's tools.
void find_upstream_triton(Survey& survey) {
  const std::string folder = package_folder("triton", survey.environment);
  if (folder.empty()) return;
  const std::string source = text_of(join_path(folder, "__init__.py"));
  if (contains(source, "despina")) return;
  survey.triton_folder = folder;
  const auto words = split(until(after(source, "__version__"), "\n"), " ='\"");
  if (!words.empty()) survey.triton_version = Version::parse(words[0]).value_or(Version{});
}

/// None if the machine has neither a GPU of AMD's nor a trace of ROCm.
std::vector<Search> searches_for_amd(const Survey& survey) {
  const Environment& environment = survey.environment;
  std::vector<Search> searches = {find_hip(environment), find_comgr(environment)};
  const auto has_candidate = [](const Search& search) {
    return std::ranges::any_of(search.candidates,
                               [](const Candidate& each) { return each.path != "none"; });
  };
  if (survey.amd_processors.empty() && std::ranges::none_of(searches, has_candidate)) return {};
  for (const std::string& processor : survey.amd_processors) {
    searches.push_back(find_amd_llvm(processor, environment));
  }
  searches.push_back(find_lld(environment));
  searches.push_back(find_ocml(environment));
  return searches;
}

}  // namespace

const Search* Survey::search(std::string_view user, std::string_view tool) const {
  for (const Choice& choice : choices) {
    if (choice.user == user && choice.search.tool == tool) return &choice.search;
  }
  return nullptr;
}

const Candidate* Survey::chosen(std::string_view user, std::string_view tool) const {
  const Search* found = search(user, tool);
  return found != nullptr ? found->winner() : nullptr;
}

std::string package_folder(std::string_view name, const Environment& environment) {
  std::string without_code;
  for (const std::string& packages : environment.package_folders) {
    std::string folder = join_path(packages, name);
    if (is_file(join_path(folder, "__init__.py"))) return folder;
    if (without_code.empty() && is_folder(folder)) without_code = folder;
  }
  return without_code;
}

Survey survey_machine(Environment environment, const LlvmNeeds& llvm_needs, std::string_view target,
                      Strings amd_processors) {
  environment.exhaustive = true;
  Survey survey{.environment = environment, .amd_processors = std::move(amd_processors)};
  find_upstream_triton(survey);
  const auto add = [&survey](const char* user, std::vector<Search> searches) {
    for (Search& search : searches) survey.choices.push_back({user, std::move(search)});
  };
  add("Despina",
      {find_libcuda(environment), find_ptxas(target, environment), find_nvrtc(environment),
       find_libdevice(environment), find_llvm(llvm_needs, environment)});
  add("Despina", searches_for_amd(survey));
  add("Triton", replay_triton(survey.triton_folder, environment));
  add("PyTorch", replay_torch(survey.triton_folder, environment));
  add("JAX", replay_jax(environment));
  survey.has_xla_for_cuda = !xla_cuda_plugin(environment).empty();
  return survey;
}

Version installed_glibcxx(const Environment& environment) {
  Version newest;
  try {
    const OpenFile file(resolve_library("libstdc++.so.6", "", {}, environment));
    for (const std::string& version : ElfFile(file.bytes()).defined_versions()) {
      newest = std::max(newest, version_after(version, "GLIBCXX_"));
    }
  } catch (const BadFile&) {
    return {};
  }
  return newest;
}

Strings load_closure(const Strings& libraries, const Environment& environment) {
  Strings loaded = libraries;
  std::set<std::string> files;
  for (const std::string& library : libraries) files.insert(real_path(library));
  std::set<std::string> names;  // The loader meets a name once in a process.
  for (size_t done = 0; done < loaded.size(); ++done) {
    const std::string requester = loaded[done];
    const Linkage linkage = linkage_of(requester);
    for (const std::string& name : linkage.needed) {
      if (names.contains(name)) continue;
      const std::string path = real_path(resolve_library(name, requester, linkage, environment));
      // Another requester's own search path may lead to another LLVM of the same name.
      if (!name.starts_with("libLLVM")) names.insert(name);
      if (!path.empty() && files.insert(path).second) loaded.push_back(path);
    }
  }
  loaded.erase(loaded.begin(), loaded.begin() + std::ssize(libraries));
  return loaded;
}

}  // namespace despina::toolchain
