// More than one build of LLVM in a Nix closure, judged by the names of its paths.

#include <algorithm>
#include <map>

#include "toolchain/rules/rules.h"

namespace despina::toolchain {
namespace {

constexpr size_t kMostDescribed = 16;

/// True of llvm, libllvm, llvm17 and llvm_17.
bool names_llvm(std::string_view word) {
  return is_one_of(word.substr(0, word.find_last_not_of("_0123456789") + 1), {"llvm", "libllvm"});
}

/// A word that says whose LLVM it is or how it was built, as opposed to naming a part or a tool.
bool is_flavour(std::string_view word) {
  return is_one_of(word, {"amd", "amdgpu", "cuda", "for", "intel", "nvptx", "openai", "rocm",
                          "triton", "xpu"}) ||
         is_one_of(word, {"assertions", "asserts", "custom", "debug", "full", "git", "minimal",
                          "patched", "pinned", "prebuilt", "project", "release", "shared", "static",
                          "unstable", "unwrapped"});
}

/// True of llvm-17.0.6-lib, rocm-llvm-llvm-5.7.1 and llvm-for-triton-19.1, but not of llvmlite, of
/// rocm-llvm-clang, or of LLVM's sources, patches, manuals and bindings.
bool is_llvm(std::string_view label) {
  if (!contains(label, "llvm") && !contains(label, "LLVM")) return false;
  for (const std::string_view ending :
       {".drv", ".patch", ".diff", ".sh", ".gz", ".xz", ".zst", ".src", "-src", "-source"}) {
    if (label.ends_with(ending)) return false;
  }
  const PackageLabel package(label);
  if (is_one_of(package.output, {"doc", "info", "man"})) return false;
  const std::string name = lower_case(package.name);
  // These hold LLVM and more, whereas rocm-llvm-mlir is only MLIR.
  for (const std::string_view bundle : {"llvm+", "llvm-mlir", "llvm-with-"}) {
    if (name.starts_with(bundle)) return true;
  }
  if (name.starts_with("ocaml") || name.starts_with("vscode-")) return false;
  auto words = split(name, "-+");
  // Cross builds carry their triple behind the name.
  const auto is_machine = [](std::string_view word) {
    return machine_of_word(word) != Machine::kOther;
  };
  words.erase(std::find_if(words.begin(), words.end(), is_machine), words.end());
  while (!words.empty() && is_flavour(words.back())) words.pop_back();
  if (words.size() > 1 && is_one_of(words[words.size() - 2], {"spirv", "with", "using"}))
    return false;
  return !words.empty() && names_llvm(words.back());
}

/// Sorts store paths into builds. A build has one name and version, and each output at most once.
class Builds {
 public:
  explicit Builds(const Closure& closure) : closure_(closure) {
    for (NodeId node = 0; node < std::ssize(closure.nodes); ++node) {
      if (is_llvm(closure.nodes[node].label)) members_[leader_[node] = node] = {node};
    }
    join_by_deriver();
    join_by_reference();
    join_by_name();
  }

  std::vector<NodeIds> list() const {
    std::vector<NodeIds> builds;
    for (const auto& [leader, members] : members_) builds.push_back(members);
    return builds;
  }

 private:
  PackageLabel label(NodeId node) const { return PackageLabel(closure_.nodes[node].label); }

  bool could_be_one_build(NodeId left, NodeId right) const {
    for (const NodeId one : members_.at(leader_.at(left))) {
      for (const NodeId other : members_.at(leader_.at(right))) {
        const PackageLabel first = label(one);
        const PackageLabel second = label(other);
        if (first.name != second.name || first.version != second.version ||
            first.output == second.output) {
          return false;
        }
      }
    }
    return true;
  }

  void merge(NodeId left, NodeId right) {
    const NodeId kept = leader_[left];
    const NodeId dropped = leader_[right];
    if (kept == dropped) return;
    for (const NodeId member : members_[dropped]) {
      leader_[member] = kept;
      members_[kept].push_back(member);
    }
    members_.erase(dropped);
  }

  void join_by_deriver() {
    std::map<std::string_view, NodeId> first_output;
    for (const auto& [node, leader] : leader_) {
      const std::string& deriver = closure_.nodes[node].deriver;
      if (!deriver.empty()) merge(first_output.emplace(deriver, node).first->second, node);
    }
  }

  /// Outputs substituted at different times can name different derivers, yet refer to each other.
  void join_by_reference() {
    for (const auto& [node, leader] : leader_) {
      for (const NodeId next : closure_.nodes[node].references) {
        if (leader_.contains(next) && could_be_one_build(node, next)) merge(node, next);
      }
    }
  }

  /// With nothing else to go by, different outputs under one name and version are one build.
  void join_by_name() {
    std::map<std::pair<std::string_view, std::string_view>, NodeIds> namesakes;
    for (const auto& [node, leader] : leader_) {
      NodeIds& earlier = namesakes[{label(node).name, label(node).version}];
      for (const NodeId other : earlier) {
        const bool known_apart =
            !closure_.nodes[node].deriver.empty() && !closure_.nodes[other].deriver.empty();
        if (!known_apart && could_be_one_build(other, node)) merge(other, node);
      }
      if (earlier.size() < kMostDescribed) earlier.push_back(node);
    }
  }

  const Closure& closure_;
  std::map<NodeId, NodeId> leader_;
  std::map<NodeId, NodeIds> members_;
};

}  // namespace

std::vector<NodeIds> llvm_builds(const Closure& closure) {
  return Builds(closure).list();
}

void rules::duplicate_llvm_builds(const Facts& facts, Report& report) {
  const Closure& closure = facts.inventory.store_closure;
  std::vector<NodeIds> builds = llvm_builds(closure);
  if (builds.size() < 2) return;
  const std::vector<uint64_t> added = closure.added_sizes(builds);
  const Chains chains = closure.chains_from(closure.roots());
  std::vector<size_t> rank(closure.nodes.size());
  for (size_t index = 0; index < chains.order.size(); ++index) rank[chains.order[index]] = index;

  Strings paths;
  Strings evidence;
  for (NodeIds& build : builds) {
    std::sort(build.begin(), build.end(),
              [&rank](NodeId left, NodeId right) { return rank[left] < rank[right]; });
    for (const NodeId output : build) paths.push_back(closure.nodes[output].path);
    if (evidence.size() == kMostDescribed) continue;
    evidence.push_back(concat({closure.nodes[build[0]].path, " adds ", human_size(added[build[0]]),
                               ", through ", closure.describe(chains.to(build[0]))}));
  }
  report.add(Severity::kError,
             concat({"the closure holds ", std::to_string(builds.size()),
                     " builds of LLVM: ", join(evidence, "; ")}),
             paths,
             "Build both users against one LLVM, or drop the reference that keeps the other, "
             "as by moving it out of propagatedBuildInputs.");
}

}  // namespace despina::toolchain
