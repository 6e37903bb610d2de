// More than one copy of LLVM among shared libraries, judged by their contents.

#include <algorithm>
#include <map>
#include <set>

#include "toolchain/paths.h"
#include "toolchain/rules/rules.h"

namespace despina::toolchain {
namespace {

using Copies = std::vector<const BinaryFile*>;

/// Comparing every pair takes quadratic time, and no real environment comes near this many.
constexpr size_t kMostCompared = 256;

/// The libraries that hold some of LLVM, by the name that others need them by.
using Holders = std::map<std::string_view, const BinaryFile*>;

std::string_view name_needed_by(const BinaryFile& file) {
  return file.linkage.soname.empty() ? base_name(file.path) : file.linkage.soname;
}

/// A package's modules repeat parts of the LLVM in its main library, as TensorFlow's do. They come
/// from one build and are never loaded without it.
bool is_module_of_a_holder(const BinaryFile& file, const Holders& holders) {
  for (const std::string& name : file.linkage.needed) {
    const auto holder = holders.find(name);
    if (holder == holders.end() || name.starts_with("libLLVM")) continue;
    if (parent_of(file.path).starts_with(concat({parent_of(holder->second->path), "/"}))) {
      return true;
    }
  }
  return false;
}

/// A wheel holds no links, so libLLVM.so and libLLVM.so.17 become two like files in it. The loader
/// takes a soname only once.
bool was_a_link_to(const BinaryFile& file, const BinaryFile& other) {
  const bool is_named_alike =
      parent_of(file.path) == parent_of(other.path) &&
      until(base_name(file.path), ".-") == until(base_name(other.path), ".-");
  return is_named_alike && file.size == other.size && file.llvm->exports == other.llvm->exports;
}

/// Leaves out libraries that only extend an LLVM which another one holds: libMLIR, libclang-cpp,
/// the parts of a split build, and passes that a compiler loads on request.
Copies llvm_copies(const Inventory& inventory) {
  Holders holders;
  std::set<std::string_view> parts_of_holders;
  for (const BinaryFile& file : inventory.binaries) {
    if (!file.llvm) continue;
    holders.emplace(name_needed_by(file), &file);
    if (file.llvm->has_option_registry)
      parts_of_holders.insert(file.linkage.needed.begin(), file.linkage.needed.end());
  }
  const auto holds_llvm = [&holders](const std::string& name) {
    return name.starts_with("libLLVM") || holders.contains(name);
  };
  Copies copies;
  for (const BinaryFile& file : inventory.binaries) {
    if (!file.llvm) continue;
    const bool is_whole =
        file.linkage.soname.starts_with("libLLVM-") || file.linkage.soname.starts_with("libLLVM.");
    if (!is_whole && (file.llvm->is_pass_plugin || is_module_of_a_holder(file, holders))) continue;
    const BinaryFile* namesake = holders.at(name_needed_by(file));
    if (namesake != &file && was_a_link_to(file, *namesake)) continue;
    const Strings& needed = file.linkage.needed;
    const bool is_part = std::any_of(needed.begin(), needed.end(), holds_llvm) ||
                         parts_of_holders.contains(file.linkage.soname);
    if (is_whole || file.llvm->has_option_registry || !is_part) copies.push_back(&file);
  }
  return copies;
}

/// Builds for different processors never meet, nor do two wheels of one project.
bool can_meet(const Inventory& inventory, const BinaryFile& first, const BinaryFile& second) {
  if (!first.code[0].platform.admits(second.code[0].platform)) return false;
  const std::string& project = inventory.containers[first.container].project;
  return first.container == second.container || project.empty() ||
         project != inventory.containers[second.container].project;
}

/// The pairs that export the same names, whether or not symbol versions keep them apart.
std::vector<LlvmClash> overlaps(const Inventory& inventory, Copies copies) {
  std::erase_if(copies, [](const BinaryFile* copy) { return copy->llvm->exports.empty(); });
  copies.resize(std::min(copies.size(), kMostCompared));
  std::vector<LlvmClash> found;
  for (size_t index = 0; index < copies.size(); ++index) {
    for (size_t earlier = 0; earlier < index; ++earlier) {
      if (!can_meet(inventory, *copies[earlier], *copies[index])) continue;
      const LlvmTraces& first = *copies[earlier]->llvm;
      const LlvmTraces& second = *copies[index]->llvm;
      std::vector<uint64_t> shared;
      std::set_intersection(first.exports.begin(), first.exports.end(), second.exports.begin(),
                            second.exports.end(), std::back_inserter(shared));
      if (shared.empty()) continue;
      found.push_back({copies[earlier], copies[index], shared.size()});
      for (const LlvmTraces* traces : {&first, &second}) {
        if (traces->samples.contains(shared[0]))
          found.back().example = traces->samples.at(shared[0]);
      }
    }
  }
  return found;
}

bool versions_keep_apart(const LlvmClash& pair) {
  const std::string& first = pair.first->llvm->symbol_version;
  const std::string& second = pair.second->llvm->symbol_version;
  return !first.empty() && !second.empty() && first != second;
}

std::string describe(const BinaryFile& copy) {
  const LlvmTraces& llvm = *copy.llvm;
  Strings notes = {human_size(copy.size)};
  if (llvm.version.known()) notes.push_back("LLVM " + llvm.version.str());
  notes.push_back(llvm.exports.empty()
                      ? "private"
                      : concat({"exports ", std::to_string(llvm.exports.size()), " symbols"}));
  if (!llvm.symbol_version.empty()) notes.push_back("as " + llvm.symbol_version);
  return concat({copy.path, " (", join(notes, ", "), ")"});
}

void report_copies(Report& report, Severity severity, const Copies& copies,
                   std::string_view verdict, std::string fix) {
  Strings paths;
  Strings descriptions;
  for (const BinaryFile* copy : copies) {
    paths.push_back(copy->path);
    descriptions.push_back(describe(*copy));
  }
  const std::string count =
      copies.size() == 1 ? "1 copy" : std::to_string(copies.size()) + " copies";
  report.add(severity, concat({count, " of LLVM ", verdict, ": ", abridge(descriptions, 8)}), paths,
             std::move(fix));
}

Copies members_of(const std::vector<LlvmClash>& pairs) {
  std::set<const BinaryFile*> members;
  for (const LlvmClash& pair : pairs) members.insert({pair.first, pair.second});
  return {members.begin(), members.end()};
}

/// Whether the rule for Nix closures has reported these copies already, with their chains.
bool are_store_builds(const Closure& closure, const Copies& copies) {
  const std::vector<NodeIds> builds = llvm_builds(closure);
  const auto is_in_a_build = [&](const BinaryFile* copy) {
    for (const NodeIds& build : builds) {
      for (const NodeId output : build) {
        if (copy->path.starts_with(closure.nodes[output].path)) return true;
      }
    }
    return false;
  };
  return builds.size() > 1 && std::all_of(copies.begin(), copies.end(), is_in_a_build);
}

}  // namespace

std::vector<LlvmClash> llvm_clashes(const Inventory& inventory) {
  std::vector<LlvmClash> pairs = overlaps(inventory, llvm_copies(inventory));
  std::erase_if(pairs, versions_keep_apart);
  return pairs;
}

void rules::duplicate_llvm_libraries(const Facts& facts, Report& report) {
  const Inventory& inventory = facts.inventory;
  const Copies copies = llvm_copies(inventory);
  if (copies.size() < 2 || are_store_builds(inventory.store_closure, copies)) return;
  const Copies overlapping = members_of(overlaps(inventory, copies));
  const std::vector<LlvmClash> clashes = llvm_clashes(inventory);
  if (!clashes.empty()) {
    const LlvmClash& first = clashes[0];
    const std::string verdict =
        concat({"export clashing symbols (", std::to_string(first.shared_symbols), " in common",
                first.example.empty() ? "" : ", such as ", first.example, ")"});
    report_copies(
        report, Severity::kError, members_of(clashes), verdict,
        "Remove one, or link it with hidden symbols (-Wl,--exclude-libs,ALL). Until then, "
        "keep them out of one process.");
  } else if (!overlapping.empty()) {
    report_copies(report, Severity::kWarning, overlapping,
                  "are public, and only their symbol versions keep them apart",
                  "Build their users against one LLVM to save the space.");
  }
  Copies harmless;
  std::set_difference(copies.begin(), copies.end(), overlapping.begin(), overlapping.end(),
                      std::back_inserter(harmless));
  if (harmless.empty()) return;
  report_copies(report, Severity::kInfo, harmless, "cannot clash with any other",
                "Nothing to do; they cost only space.");
}

}  // namespace despina::toolchain
