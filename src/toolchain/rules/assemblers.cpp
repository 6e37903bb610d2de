// Whether what one tool writes, the next can read: Triton's PTX, each ptxas, the driver, the GPU.

#include <algorithm>

#include "toolchain/cuda_releases.h"
#include "toolchain/paths.h"
#include "toolchain/ptxas.h"
#include "toolchain/rules/rules.h"
#include "toolchain/triton_releases.h"

namespace despina::toolchain {
namespace {

struct Assembler {
  std::string user;  ///< "Triton", "PyTorch", "XLA" or "Despina".
  Ptxas ptxas;
  bool for_blackwell = false;

  std::string str() const {
    return concat({user, "'s ptxas ", ptxas.release.str(), " (", ptxas.path, ")"});
  }
  /// The variable by which a user chooses another.
  const char* variable() const {
    if (user == "XLA") return "CUDA_ROOT";
    return for_blackwell ? "TRITON_PTXAS_BLACKWELL_PATH" : "TRITON_PTXAS_PATH";
  }
  bool serves_triton() const { return user == "Triton" || user == "PyTorch"; }
};
using Assemblers = std::vector<Assembler>;

Assemblers chosen_on(const Survey& survey) {
  Assemblers assemblers;
  for (const auto& [user, search] : survey.choices) {
    const Candidate* chosen = search.tool.starts_with("ptxas") ? search.winner() : nullptr;
    // Despina leaves the assembling to the driver, unless the user names a ptxas.
    if (chosen == nullptr || (user == "Despina" && !chosen->origin.starts_with("TRITON_")))
      continue;
    assemblers.push_back({user == "JAX" ? "XLA" : user,
                          examine_ptxas(chosen->path, survey.environment), search.tool != "ptxas"});
  }
  return assemblers;
}

const Tool* first_working(const Inventory& inventory,
                          const std::function<bool(const Tool&)>& matches) {
  for (const Tool& tool : inventory.tools) {
    if (tool.fault.empty() && tool.release.known() && matches(tool)) return &tool;
  }
  return nullptr;
}

/// The ptxas that the variable names. It is read, not run, as it may be among the audited files.
std::optional<Ptxas> named_by(std::string_view variable, const Facts& facts) {
  if (facts.environment == nullptr) return std::nullopt;
  try {
    return read_ptxas(std::string(facts.environment->variable(variable)));
  } catch (const ToolError&) {
    return std::nullopt;
  }
}

/// The choices that the frameworks would make among the audited files, and Triton's variables.
Assemblers shipped_in(const Facts& facts) {
  const Inventory& inventory = facts.inventory;
  Assemblers assemblers;
  const auto add = [&](const char* user, const Tool* tool) {
    if (tool == nullptr) return;
    Assembler assembler{user, ptxas_of_release(tool->path, tool->release),
                        tool->path.ends_with("blackwell")};
    if (assembler.serves_triton()) {
      assembler.ptxas = named_by(assembler.variable(), facts).value_or(assembler.ptxas);
    }
    assemblers.push_back(std::move(assembler));
  };
  const auto ending_in = [&](const std::string& ending) {
    return first_working(inventory,
                         [&ending](const Tool& tool) { return tool.path.ends_with(ending); });
  };
  const Tool* toolkit = first_working(inventory, &Tool::is_a_toolkits_ptxas);
  for (const auto& [triton, tools_folder] : inventory.nvidia_backends) {
    const Tool* bundled = ending_in(tools_folder + "/ptxas");
    add("Triton", bundled != nullptr ? bundled : toolkit);
    add("Triton", ending_in(tools_folder + "/ptxas-blackwell"));
  }
  add("PyTorch", ending_in("/torch/bin/ptxas"));
  if (inventory.has_jax || inventory.package("jaxlib") != nullptr ||
      inventory.package("jax") != nullptr) {
    const Tool* wheel = ending_in("/nvidia/cu13/bin/ptxas");
    if (wheel == nullptr) wheel = ending_in("/nvidia/cuda_nvcc/bin/ptxas");
    add("XLA", wheel != nullptr ? wheel : toolkit);
  }
  return assemblers;
}

Version triton_version(const Facts& facts) {
  if (facts.survey != nullptr && facts.survey->triton_version.known())
    return facts.survey->triton_version;
  for (const Package& package : facts.inventory.packages) {
    if (is_triton(package.name)) return Version::parse(package.version).value_or(Version{});
  }
  return {};
}

/// The capability from which this Triton runs its second assembler. Zero if it has none.
int first_for_second(const Facts& facts) {
  std::string folder = facts.survey != nullptr ? facts.survey->triton_folder : "";
  const auto& backends = facts.inventory.nvidia_backends;
  if (folder.empty() && !backends.empty()) folder = backends.begin()->first;
  const std::string source = text_of(folder + "/backends/nvidia/compiler.py");
  const int first = first_for_second_ptxas(triton_version(facts), source);
  return first == 0 && contains(source, "ptxas-blackwell") ? 100 : first;
}

bool is_used_for(const Assembler& assembler, std::string_view gpu, const Assemblers& all,
                 int first_for_second) {
  const bool has_second =
      std::any_of(all.begin(), all.end(), [](const Assembler& each) { return each.for_blackwell; });
  if (!assembler.serves_triton() || !has_second) return true;
  return assembler.for_blackwell ==
         (first_for_second != 0 && capability_of(gpu) >= first_for_second);
}

/// Those that the GPUs would need, or those for sm_80 if none is known.
/// PyTorch's is left out where it is Triton's.
Assemblers in_use(const Facts& facts) {
  const Assemblers all = facts.survey != nullptr ? chosen_on(*facts.survey) : shipped_in(facts);
  const Strings gpus = facts.destination.gpus.empty() ? Strings{"sm_80"} : facts.destination.gpus;
  const int first = first_for_second(facts);
  Assemblers used;
  for (const Assembler& assembler : all) {
    const auto needs_it = [&](const std::string& gpu) {
      return is_used_for(assembler, gpu, all, first);
    };
    const auto is_tritons = [&](const Assembler& earlier) {
      return assembler.user == "PyTorch" && earlier.user == "Triton" &&
             earlier.ptxas.path == assembler.ptxas.path;
    };
    if (std::any_of(gpus.begin(), gpus.end(), needs_it) &&
        std::none_of(used.begin(), used.end(), is_tritons)) {
      used.push_back(assembler);
    }
  }
  return used;
}

struct Reader {
  std::string name;
  std::string path;
  Version limit;
  bool is_driver = false;

  std::string remedy(Version ptx) const {
    const Version cuda = first_cuda_with_ptx(ptx);
    return is_driver ? concat({"Upgrade the driver to ", driver_branch_of(cuda), " or later"})
                     : concat({"Use a ptxas from CUDA ", cuda.str(), " or later in its place"});
  }
  Strings paths_with(const std::string& other) const {
    return path.empty() ? Strings{other} : Strings{other, path};
  }
};

std::vector<Reader> readers_at(const Destination& destination) {
  std::vector<Reader> readers;
  if (const auto& ptxas = destination.ptxas) {
    readers.push_back({concat({"ptxas ", ptxas->release.str(), " (", ptxas->path, ")"}),
                       ptxas->path, ptxas->ptx_limit});
  }
  if (destination.driver_cuda.known()) {
    readers.push_back({destination.driver_name, "", ptx_limit_of(destination.driver_cuda), true});
  }
  return readers;
}

/// An installed package chooses among its own PTX by the GPU and the driver that it meets.
std::vector<PtxFile> ptx_to_judge(const Facts& facts) {
  std::vector<PtxFile> files = facts.inventory.ptx_files;
  std::erase_if(files, [&](const PtxFile& file) {
    return facts.destination.is_here && !facts.destination.ptxas &&
           contains(file.path, "-packages/");
  });
  return files;
}

void check_ptx_files(const Facts& facts, Report& report) {
  for (const Reader& reader : readers_at(facts.destination)) {
    std::vector<Problem> too_new;
    Version highest;
    for (const PtxFile& file : ptx_to_judge(facts)) {
      if (file.version <= reader.limit) continue;
      highest = std::max(highest, file.version);
      too_new.push_back({file.path, concat({"is PTX ", file.version.str(), ", but ", reader.name,
                                            " stops at ", reader.limit.str()})});
    }
    report.add_each(
        Severity::kError, too_new,
        concat({reader.remedy(highest), ", or generate PTX ", reader.limit.str(), "."}));
  }
}

/// Silence must not pass for a clean result.
void note_unknown_versions(const Facts& facts, Report& report) {
  if (facts.host != nullptr) return;
  for (const Tool& tool : facts.inventory.tools) {
    if (!tool.fault.empty() || tool.release.known() || !base_name(tool.path).starts_with("ptxas"))
      continue;
    report.add(Severity::kUnchecked,
               tool.path + " does not say its release, so it was not compared", {tool.path},
               "`despina doctor` runs it to ask.");
  }
  const std::vector<PtxFile> files = ptx_to_judge(facts);
  if (!files.empty() && readers_at(facts.destination).empty()) {
    report.add(Severity::kUnchecked,
               files[0].path + " is PTX, and nothing was named that must read it", {files[0].path},
               "Give --ptxas or --driver to have all PTX files compared with it.");
    return;
  }
  for (const PtxFile& file : files) {
    if (file.version.known()) continue;
    report.add(Severity::kWarning, file.path + " has no .version directive", {file.path},
               "Generate it again; no assembler accepts it as it is.");
  }
}

}  // namespace

void rules::ptx_version(const Facts& facts, Report& report) {
  check_ptx_files(facts, report);
  note_unknown_versions(facts, report);
  const Assemblers assemblers = in_use(facts);
  std::vector<Reader> readers = readers_at(facts.destination);
  bool has_xla = facts.inventory.has_jax || facts.inventory.package("jaxlib") != nullptr;
  for (const Assembler& each : assemblers) {
    if (each.user != "XLA") continue;
    readers.push_back({each.str(), each.ptxas.path, each.ptxas.ptx_limit});
    has_xla = true;
  }
  for (const Assembler& writer : assemblers) {
    // Triton declares the highest version that its ptxas knows, whatever the kernel uses.
    const Version written = writer.ptxas.ptx_limit;
    for (const Reader& reader : readers) {
      if (writer.user != "Triton" || written <= reader.limit) continue;
      // Triton itself gives the driver cubins, which load on any driver of their major release.
      const bool cubins_load = reader.is_driver && !has_xla &&
                               writer.ptxas.release.major <= facts.destination.driver_cuda.major;
      // PyTorch gives it nothing else, and the second assembler is ahead of most drivers by design.
      const bool is_harmless = writer.for_blackwell || facts.inventory.package("torch") != nullptr;
      const Severity if_cubins_load = is_harmless ? Severity::kInfo : Severity::kWarning;
      report.add(
          cubins_load ? if_cubins_load : Severity::kError,
          concat({writer.str(), " makes it write PTX ", written.str(), ", but ", reader.name,
                  " stops at ", reader.limit.str(),
                  cubins_load ? "; Triton's cubins still load, but its PTX will not" : ""}),
          reader.paths_with(writer.ptxas.path),
          concat({reader.remedy(written), ", or set ", writer.variable(), " to a ptxas from CUDA ",
                  first_cuda_with_ptx(reader.limit).str(), " or earlier."}));
    }
  }
}

void rules::driver_version(const Facts& facts, Report& report) {
  const Destination& destination = facts.destination;
  if (!destination.driver_cuda.known()) return;
  for (const Assembler& each : in_use(facts)) {
    const int major = each.ptxas.release.major;
    if (major <= destination.driver_cuda.major) continue;
    report.add(Severity::kError,
               concat({each.str(), " makes CUDA ", std::to_string(major), " cubins, which ",
                       destination.driver_name, " cannot load"}),
               {each.ptxas.path},
               concat({"Upgrade the driver to ", driver_branch_of({major}), " or later, or set ",
                       each.variable(), " so that a ptxas from CUDA ",
                       std::to_string(destination.driver_cuda.major), " is used."}));
  }
}

void rules::unsupported_gpu(const Facts& facts, Report& report) {
  const auto remedy = [](std::string_view target, Version release) -> std::string {
    const Version first = first_cuda_with_target(target);
    if (!first.known()) return "a ptxas that knows it.";
    if (first <= release) return "an older ptxas, as this release has dropped it.";
    return concat({"a ptxas that knows it; the first was CUDA ", first.str(), "'s."});
  };
  const Assemblers assemblers = in_use(facts);
  const int first = first_for_second(facts);
  for (const std::string& gpu : facts.destination.gpus) {
    for (const Assembler& each : assemblers) {
      // From Hopper on, Triton asks for the instructions that only that very GPU has.
      const int capability = capability_of(gpu);
      const std::string target = concat(
          {"sm_", std::to_string(capability), each.serves_triton() && capability >= 90 ? "a" : ""});
      if (!is_used_for(each, gpu, assemblers, first) || each.ptxas.knows(target)) continue;
      report.add(
          Severity::kError, concat({each.str(), " does not know ", target}), {each.ptxas.path},
          concat({"Use ", each.variable(), " to choose ", remedy(target, each.ptxas.release)}));
    }
  }
  const auto& ptxas = facts.destination.ptxas;
  for (const PtxFile& file : facts.inventory.ptx_files) {
    // A ptxas compiles text for targets that it has dropped, but not for those that came after it.
    const bool came_later = ptxas && first_cuda_with_target(file.target) > ptxas->release;
    if (!came_later || ptxas->knows(file.target)) continue;
    report.add(Severity::kError,
               concat({file.path, " is for ", file.target, ", which ptxas ", ptxas->release.str(),
                       " does not know"}),
               {file.path, ptxas->path}, "Use " + remedy(file.target, ptxas->release));
  }
}

void rules::missing_blackwell_ptxas(const Facts& facts, Report& report) {
  const int first = first_for_second(facts);
  const Search* search =
      facts.survey != nullptr ? facts.survey->search("Triton", "ptxas-blackwell") : nullptr;
  bool is_missing = search != nullptr && search->winner() == nullptr;
  if (facts.survey == nullptr && !facts.inventory.nvidia_backends.empty()) {
    // Nix patches the toolkit's own ptxas into Triton.
    is_missing = facts.inventory.store_closure.nodes.empty() &&
                 !named_by("TRITON_PTXAS_BLACKWELL_PATH", facts) &&
                 std::ranges::none_of(facts.inventory.tools, [](const Tool& tool) {
                   return tool.path.ends_with("/ptxas-blackwell");
                 });
  }
  for (const std::string& gpu : facts.destination.gpus) {
    if (!is_missing || first == 0 || capability_of(gpu) < first) continue;
    report.add(Severity::kError,
               concat({"Triton assembles for ", gpu, " with ptxas-blackwell, and finds none"}), {},
               search != nullptr
                   ? search->remedy
                   : "Reinstall Triton, or set TRITON_PTXAS_BLACKWELL_PATH to a ptxas.");
  }
}

void rules::unknown_triton(const Facts& facts, Report& report) {
  const Version triton = triton_version(facts);
  if (triton.without_patch() <= kNewestKnownTriton) return;
  report.add(Severity::kUnchecked,
             concat({"Triton ", triton.str(),
                     " is newer than any release that this checker knows, "
                     "so it was judged by the rules of ",
                     kNewestKnownTriton.str()}),
             {}, "Upgrade Despina.");
}

void rules::ptxas_too_new(const Facts& facts, Report& report) {
  const Version triton = triton_version(facts);
  if (!triton.known()) return;
  const Version newest = newest_ptxas_for(triton);
  for (const Assembler& each : in_use(facts)) {
    if (!each.serves_triton() || each.ptxas.release.without_patch() <= newest) continue;
    report.add(Severity::kError,
               concat({each.str(), " is too new for Triton ", triton.str(),
                       ", which knows the PTX versions of CUDA releases up to ", newest.str()}),
               {each.ptxas.path},
               concat({"Upgrade Triton, or set ", each.variable(), " to a ptxas from CUDA ",
                       newest.str(), " or earlier."}));
  }
}

void rules::shadowed_ptxas(const Facts& facts, Report& report) {
  const Search* search = facts.survey != nullptr ? facts.survey->search("JAX", "ptxas") : nullptr;
  const Candidate* chosen = search != nullptr ? search->winner() : nullptr;
  if (chosen == nullptr) return;
  for (const Candidate& other : search->candidates) {
    const bool is_the_environments = is_one_of(other.origin, {"NVIDIA's wheel", "conda's prefix"});
    const bool is_newer = other.version.without_patch() > chosen->version.without_patch();
    if (!is_the_environments || !is_newer) continue;
    report.add(Severity::kWarning,
               concat({"XLA picks ptxas ", chosen->version.str(), " (", chosen->path, ", by ",
                       chosen->origin, "), which stops at PTX ",
                       examine_ptxas(chosen->path, facts.survey->environment).ptx_limit.str(),
                       ", over this environment's ", other.version.str(), " (", other.path, ")"}),
               {chosen->path, other.path},
               concat({"Set CUDA_ROOT to ", parent_of(parent_of(other.path)), "."}));
  }
}

}  // namespace despina::toolchain
