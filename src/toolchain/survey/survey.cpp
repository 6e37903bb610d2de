#include "toolchain/survey/survey.h"

#include <algorithm>

#include "toolchain/file_range.h"
#include "toolchain/find_rocm.h"
#include "toolchain/paths.h"
#include "toolchain/ptxas.h"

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

void add_choices(std::vector<Choice>& choices, const char* user, std::vector<Search> searches) {
  for (Search& search : searches) choices.push_back({user, std::move(search)});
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

Survey survey_frameworks(Environment environment) {
  environment.exhaustive = true;
  Survey survey{.environment = environment};
  find_upstream_triton(survey);
  add_choices(survey.choices, "Triton", replay_triton(survey.triton_folder, environment));
  add_choices(survey.choices, "PyTorch", replay_torch(survey.triton_folder, environment));
  add_choices(survey.choices, "JAX", replay_jax(environment));
  survey.has_xla_for_cuda = !xla_cuda_plugin(environment).empty();
  return survey;
}

Survey survey_machine(Environment environment, const LlvmNeeds& llvm_needs, std::string_view target,
                      Strings amd_processors) {
  Survey survey = survey_frameworks(std::move(environment));
  survey.amd_processors = std::move(amd_processors);
  const Environment& where = survey.environment;
  std::vector<Choice> own;
  add_choices(own, "Despina",
              {find_libcuda(where), find_ptxas(target, where), find_nvrtc(where),
               find_libdevice(where), find_llvm(llvm_needs, where)});
  add_choices(own, "Despina", searches_for_amd(survey));
  survey.choices.insert(survey.choices.begin(), own.begin(), own.end());
  return survey;
}

Ptxas examine_ptxas(const std::string& path, const Environment& environment) {
  return environment.runs_nothing ? read_ptxas(path) : probe_ptxas(path);
}

}  // namespace despina::toolchain
