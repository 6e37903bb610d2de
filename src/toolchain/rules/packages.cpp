// Cycles among packages, and the tools and files that they cannot do without.

#include <algorithm>
#include <set>

#include "toolchain/paths.h"
#include "toolchain/ptxas.h"
#include "toolchain/rules/rules.h"

namespace despina::toolchain {
namespace {

constexpr std::string_view kBreakTheCycle =
    "Take torch out of Triton's install requirements; only its tests and tutorials need it.";

NodeIds nodes_named(const Closure& closure, bool (*matches)(std::string_view)) {
  NodeIds found;
  for (NodeId node = 0; node < std::ssize(closure.nodes); ++node) {
    if (matches(PackageLabel(closure.nodes[node].label).name)) found.push_back(node);
  }
  return found;
}

/// The shortest chain from one of `starts` to one of `ends` that has a last step from outside
/// `ends`. Empty if there is none.
NodeIds chain_between(const Closure& closure, const NodeIds& starts, const NodeIds& ends) {
  const std::set<NodeId> goals(ends.begin(), ends.end());
  const Chains chains = closure.chains_from(starts);
  for (const NodeId node : chains.order) {
    if (goals.contains(node)) continue;
    for (const NodeId next : closure.nodes[node].references) {
      if (!goals.contains(next)) continue;
      NodeIds chain = chains.to(node);
      chain.push_back(next);
      return chain;
    }
  }
  return {};
}

/// Nix cannot express a cycle, so there it shows as a second build of torch or Triton.
std::vector<NodeIds> cycle_through_triton(const Closure& closure) {
  const NodeIds tritons = nodes_named(closure, is_triton);
  if (tritons.empty()) return {};
  if (NodeIds round = chain_between(closure, tritons, tritons); !round.empty()) return {round};
  const NodeIds torches = nodes_named(closure, is_torch);
  const NodeIds out = chain_between(closure, tritons, torches);
  const NodeIds back = chain_between(closure, torches, tritons);
  if (out.empty() || back.empty()) return {};
  return {out, back};
}

bool is_for_another_vendor(const Inventory& inventory) {
  return std::any_of(inventory.packages.begin(), inventory.packages.end(), [](const Package& each) {
    return is_triton(each.name) && (each.name.ends_with("-rocm") || each.name.ends_with("-xpu"));
  });
}

void broken_variables(const Environment& environment, Report& report) {
  for (const char* variable : {"TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH",
                               "TRITON_CUOBJDUMP_PATH", "TRITON_NVDISASM_PATH"}) {
    const std::string path(environment.variable(variable));
    const std::string fault = path.empty() ? "" : program_fault(path);
    if (fault.empty()) continue;
    report.add(
        Severity::kError, concat({variable, " names ", path, ", which ", fault}), {path},
        concat({fault == kLostRunBit ? "Run chmod +x on it" : "Point it at the program itself",
                ", or unset ", variable, "."}));
  }
}

/// The tools that a package recorded, or that a Triton has no stand-in for, and that are gone.
std::vector<Problem> missing_tools(const Facts& facts) {
  const Inventory& inventory = facts.inventory;
  std::set<std::string> accounted_for;
  bool has_stand_in =
      facts.environment != nullptr && !facts.environment->variable("TRITON_PTXAS_PATH").empty();
  for (const Tool& tool : inventory.tools) {
    accounted_for.insert(tool.path);
    // conda and Nix patch Triton to use the toolkit's own ptxas.
    has_stand_in = has_stand_in || tool.is_a_toolkits_ptxas();
  }
  std::vector<Problem> missing;
  for (const Package& package : inventory.packages) {
    for (const std::string& path : package.tools) {
      if (accounted_for.insert(path).second)
        missing.push_back({path, concat({"is missing, though ", package.name, " ", package.version,
                                         " installed it"})});
    }
  }
  if (has_stand_in || is_for_another_vendor(inventory) || !inventory.store_closure.nodes.empty())
    return missing;
  for (const auto& [triton, tools_folder] : inventory.nvidia_backends) {
    const std::string path = join_path(tools_folder, "ptxas");
    if (!accounted_for.contains(path))
      missing.push_back({path, "is missing, and Triton looks nowhere else"});
  }
  return missing;
}

}  // namespace

void rules::dependency_cycle(const Facts& facts, Report& report) {
  const Inventory& inventory = facts.inventory;
  const Closure packages =
      inventory.store_closure.nodes.empty() ? inventory.dependencies() : Closure();
  const Closure& closure = packages.nodes.empty() ? inventory.store_closure : packages;
  Strings evidence;
  std::set<std::string> paths;
  for (const NodeIds& chain : cycle_through_triton(closure)) {
    evidence.push_back(closure.describe(chain));
    for (const NodeId node : chain) paths.insert(closure.nodes[node].path);
  }
  if (!evidence.empty()) {
    report.add(Severity::kError, "packages depend on each other: " + join(evidence, ", and "),
               {paths.begin(), paths.end()}, std::string(kBreakTheCycle));
    return;
  }
  if (!nodes_named(closure, is_torch).empty()) return;
  for (const Package& package : inventory.packages) {
    if (!is_triton(package.name) || std::ranges::none_of(package.requirements, is_torch)) continue;
    report.add(Severity::kWarning,
               concat({package.path, " makes ", package.name,
                       " require torch, whose GPU builds require triton"}),
               {package.path}, std::string(kBreakTheCycle));
  }
}

void rules::broken_tool(const Facts& facts, Report& report) {
  if (facts.environment != nullptr) broken_variables(*facts.environment, report);
  for (const Tool& tool : facts.inventory.tools) {
    if (tool.fault.empty()) continue;
    report.add(Severity::kError, tool.path + " " + tool.fault, {tool.path},
               tool.fault == kLostRunBit ? "Run chmod +x on it, and keep modes when packing."
                                         : "Reinstall the package that provides it.");
  }
  report.add_each(Severity::kError, missing_tools(facts),
                  "Reinstall the package, or set TRITON_PTXAS_PATH to a ptxas.");
}

void rules::missing_libdevice(const Facts& facts, Report& report) {
  if (facts.survey != nullptr) {
    const Search* search = facts.survey->search("JAX", "libdevice");
    if (search == nullptr || search->winner() != nullptr) return;
    const bool for_cuda = facts.survey->has_xla_for_cuda;
    report.add(for_cuda ? Severity::kError : Severity::kInfo,
               concat({"no folder that XLA searches holds nvvm/libdevice/libdevice.10.bc",
                       for_cuda ? "" : ", which JAX would need on a GPU"}),
               {}, search->remedy);
    return;
  }
  const Inventory& inventory = facts.inventory;
  const auto is_searched = [](const std::string& path) {
    return path.ends_with("/nvvm/libdevice/libdevice.10.bc");
  };
  if (!inventory.has_xla_for_cuda ||
      std::any_of(inventory.libdevices.begin(), inventory.libdevices.end(), is_searched))
    return;
  // A single wheel is not expected to be a whole stack.
  if (inventory.package("jaxlib") == nullptr) return;
  report.add(
      Severity::kWarning, "JAX's CUDA plug-in is here, but nvvm/libdevice/libdevice.10.bc is not",
      {inventory.package("jaxlib")->path},
      "Add NVIDIA's nvcc wheel or conda's cuda-nvvm-tools, or set CUDA_ROOT where it is deployed.");
}

}  // namespace despina::toolchain
