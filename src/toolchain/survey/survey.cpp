#include "toolchain/survey/survey.h"

#include <algorithm>
#include <set>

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

Survey survey_machine(Environment environment, const LlvmNeeds& llvm_needs,
                      std::string_view target) {
  environment.exhaustive = true;
  Survey survey{.environment = environment};
  find_upstream_triton(survey);
  const auto add = [&survey](const char* user, std::vector<Search> searches) {
    for (Search& search : searches) survey.choices.push_back({user, std::move(search)});
  };
  add("Despina",
      {find_libcuda(environment), find_ptxas(target, environment), find_nvrtc(environment),
       find_libdevice(environment), find_llvm(llvm_needs, environment)});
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
