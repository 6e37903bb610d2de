// Whether binaries suit the platform that they are meant for.

#include <algorithm>
#include <map>
#include <set>

#include "toolchain/paths.h"
#include "toolchain/rules/rules.h"

namespace despina::toolchain {
namespace {

/// pip and setuptools carry Windows launchers for every processor, wherever they are installed.
bool is_launcher(const BinaryFile& file) {
  return file.path.ends_with(".exe") &&
         (contains(file.path, "/distlib/") || contains(file.path, "/setuptools/") ||
          contains(file.path, "/distutils/"));
}

/// The platform that each container's files must suit, and who says so.
class Expectations {
 public:
  struct Expected {
    Platform platform;
    std::string reason;
    bool is_guess = false;
  };

  explicit Expectations(const Facts& facts) {
    const Platform& asked = facts.destination.platform;
    const Platform commonest = commonest_platform(facts.inventory);
    std::set<std::string_view> served;
    for (const Container& container : facts.inventory.containers) {
      if (asked.installs(container.claim)) served.insert(container.project);
    }
    for (const Container& container : facts.inventory.containers) {
      // A wheelhouse may hold wheels for other platforms too: each of those answers to its name.
      const bool is_spare = !container.project.empty() && served.contains(container.project) &&
                            !asked.installs(container.claim);
      Expected expected{commonest, "most files here are for", true};
      if (asked.machine != Machine::kOther && !is_spare) {
        expected = {asked, "the platform is"};
      } else if (container.claim.machine != Machine::kOther) {
        expected = {container.claim, concat({base_name(container.path), " is named for"})};
      }
      if (expected.platform.system == System::kUnknown) expected.platform.system = commonest.system;
      expected.platform.glibc =
          asked.glibc.known() && !is_spare ? asked.glibc : container.claim.glibc;
      expected_.push_back(expected);
    }
  }

  const Expected& of(size_t container) const { return expected_[container]; }

 private:
  static Platform commonest_platform(const Inventory& inventory) {
    std::map<std::pair<Machine, System>, int> counts;
    for (const BinaryFile& file : inventory.binaries) {
      for (const Code& code : file.code) {
        if (!file.borrowed && !is_launcher(file))
          counts[{code.platform.machine, code.platform.system}] += code.members;
      }
    }
    const auto most = std::max_element(
        counts.begin(), counts.end(),
        [](const auto& left, const auto& right) { return left.second < right.second; });
    return most == counts.end() ? Platform{} : Platform{most->first.first, most->first.second};
  }

  std::vector<Expected> expected_;
};

std::string mismatch(const Code& code, const Expectations::Expected& expected) {
  const std::string but =
      concat({code.platform.str(), ", but ", expected.reason, " ", expected.platform.str()});
  if (code.first_member.empty()) return "is built for " + but;
  const std::string others =
      code.members > 1 ? concat({" and ", std::to_string(code.members - 1), " more"}) : "";
  return concat({"holds ", code.first_member, others, ", built for ", but});
}

bool suits(const BinaryFile& file, const Platform& platform) {
  const auto fits = [&platform](const Code& code) { return platform.admits(code.platform); };
  return file.is_universal ? std::any_of(file.code.begin(), file.code.end(), fits)
                           : std::all_of(file.code.begin(), file.code.end(), fits);
}

/// Compilers carry run-time libraries and link stubs for the processors that they compile for.
bool is_for_cross_compiling(std::string_view path) {
  for (const std::string_view part :
       {"/sysroot/", "/libclang_rt.", "/lib/gcc/", "/lib/gcc-cross/", "/lib/rustlib/", "/stubs/"}) {
    if (contains(path, part)) return true;
  }
  return false;
}

/// A package that serves several processors holds a file once for each, under names that differ
/// only in the processor.
class RightBuilds {
 public:
  RightBuilds(const Inventory& inventory, const Expectations& expectations)
      : inventory_(inventory) {
    for (const BinaryFile& file : inventory.binaries) {
      if (suits(file, expectations.of(file.container).platform)) {
        containers_[without_machine_words(file.path)].insert(file.container);
      }
    }
  }

  /// A file that belies its own wheel's or folder's name is not excused by another's.
  bool excuse(const BinaryFile& file) const {
    const auto twins = containers_.find(without_machine_words(file.path));
    if (twins == containers_.end()) return false;
    return twins->second.contains(file.container) ||
           suits(file, inventory_.containers[file.container].claim);
  }

 private:
  const Inventory& inventory_;
  std::map<std::string, std::set<size_t>> containers_;
};

/// The folder that an LLVM is installed in, from the path of one of its files.
std::string_view installation_of(std::string_view path) {
  size_t end = 0;
  for (const std::string_view folder : {"/include/", "/lib/", "/lib64/"}) {
    if (const size_t at = path.rfind(folder); at != std::string_view::npos) end = std::max(end, at);
  }
  return end == 0 ? parent_of(path) : path.substr(0, end);
}

struct TargetList {
  std::string path;
  Strings targets;
  Severity severity = Severity::kError;
};

/// What each installation of LLVM says that it was built with, by each of the ways it says so.
std::vector<TargetList> target_lists(const Facts& facts) {
  const Inventory& inventory = facts.inventory;
  std::vector<TargetList> lists;
  for (const LlvmSettingsFile& file : inventory.llvm_settings) {
    if (file.targets) lists.push_back({file.path, *file.targets});
  }
  std::map<std::string_view, Strings> components;
  for (const BinaryFile& file : inventory.binaries) {
    const std::string_view name = until(base_name(file.path), ".");
    if (file.borrowed || !name.starts_with("libLLVM")) continue;
    if (file.llvm && !file.llvm->targets.empty() &&
        (name == "libLLVM" || name.starts_with("libLLVM-"))) {
      const bool is_shipped_llvm =
          facts.destination.platform.machine != Machine::kOther ||
          contains(lower_case(base_name(inventory.containers[file.container].path)), "llvm");
      lists.push_back(
          {file.path, file.llvm->targets, is_shipped_llvm ? Severity::kError : Severity::kInfo});
    }
    const std::string_view component = after(name, "libLLVM");
    constexpr std::string_view kSuffix = "CodeGen";
    if (component.size() > kSuffix.size() && component.ends_with(kSuffix)) {
      components[parent_of(file.path)].emplace_back(
          component.substr(0, component.size() - kSuffix.size()));
    }
  }
  for (const auto& [folder, targets] : components) lists.push_back({std::string(folder), targets});
  return lists;
}

bool ships(const Inventory& inventory, std::string_view soname) {
  return std::any_of(inventory.binaries.begin(), inventory.binaries.end(),
                     [soname](const BinaryFile& file) {
                       return file.linkage.soname == soname && !file.borrowed &&
                              !is_for_cross_compiling(file.path);
                     });
}

constexpr std::string_view kPinAnother =
    "Pin a release that is published for the platform, or build it from source.";

/// The packages of which no build here carries a tag that installs on the platform.
std::vector<Problem> unserved_packages(const Facts& facts, const Platform& platform,
                                       const std::string& platform_name) {
  if (facts.destination.is_here) return {};
  const auto installs = [&platform](const std::string& tag) {
    return platform.installs(Platform::in_name(tag));
  };
  std::set<std::string_view> served;
  for (const Package& package : facts.inventory.packages) {
    if (std::any_of(package.platforms.begin(), package.platforms.end(), installs))
      served.insert(package.name);
  }
  std::vector<Problem> unserved;
  for (const Package& package : facts.inventory.packages) {
    if (package.platforms.empty() || served.contains(package.name)) continue;
    unserved.push_back({package.path, concat({"is ", package.name, " ", package.version, " for ",
                                              join(package.platforms, ", "),
                                              ", and there is none for ", platform_name})});
  }
  return unserved;
}

}  // namespace

void rules::wrong_architecture(const Facts& facts, Report& report) {
  const Expectations expectations(facts);
  const RightBuilds right_builds(facts.inventory, expectations);
  std::vector<Problem> wrong;
  std::vector<Problem> odd;
  for (const BinaryFile& file : facts.inventory.binaries) {
    const Expectations::Expected& expected = expectations.of(file.container);
    if (file.borrowed || file.code.empty() || suits(file, expected.platform)) continue;
    const std::string_view inside = std::string_view(file.path).substr(
        std::min(file.path.size(), facts.inventory.containers[file.container].path.size()));
    if (is_launcher(file) || is_for_cross_compiling(inside) || right_builds.excuse(file)) continue;
    for (const Code& code : file.code) {
      if (expected.platform.admits(code.platform)) continue;
      // Portable packages carry helpers for other systems. Only a promise makes those wrong.
      if (expected.is_guess && code.platform.system != expected.platform.system) continue;
      (expected.is_guess ? odd : wrong).push_back({file.path, mismatch(code, expected)});
    }
  }
  report.add_each(Severity::kError, wrong,
                  "Rebuild it for the platform. A cross build often installs the tools that it ran "
                  "on the host.");
  report.add_each(Severity::kWarning, odd, "Rebuild it, or name the platform with --platform.");
}

void rules::wrong_package_platform(const Facts& facts, Report& report) {
  const Platform& asked = facts.destination.platform;
  report.add_each(Severity::kError,
                  unserved_packages(facts, {asked.machine, asked.system}, asked.str()),
                  std::string(kPinAnother));
}

void rules::package_glibc(const Facts& facts, Report& report) {
  const Version glibc = facts.destination.platform.glibc;
  report.add_each(Severity::kError,
                  unserved_packages(facts, {.glibc = glibc}, "glibc " + glibc.str()),
                  std::string(kPinAnother));
}

void rules::default_triple(const Facts& facts, Report& report) {
  const Expectations expectations(facts);
  std::set<std::string_view> judged;
  const auto judge = [&](const FileOrigin& file, const std::string& triple, Machine machine) {
    const Machine named = machine_of_word(until(triple, "-"));
    if (named == Machine::kOther || machine == Machine::kOther || named == machine) return;
    if (!judged.insert(installation_of(file.path)).second) return;
    report.add(Severity::kError,
               concat({file.path, " gives the default triple ", triple, " to an LLVM for ",
                       name_of(machine)}),
               {file.path},
               "Configure LLVM with -DLLVM_HOST_TRIPLE and -DLLVM_DEFAULT_TARGET_TRIPLE set for "
               "the platform.");
  };
  for (const LlvmSettingsFile& file : facts.inventory.llvm_settings) {
    judge(file, file.default_triple, expectations.of(file.container).platform.machine);
  }
  for (const BinaryFile& file : facts.inventory.binaries) {
    // A library that names several triples does not show which is the default.
    if (file.llvm && file.llvm->triples.size() == 1)
      judge(file, file.llvm->triples[0], file.code[0].platform.machine);
  }
}

void rules::missing_target(const Facts& facts, Report& report) {
  std::set<std::string> judged;
  for (const TargetList& list : target_lists(facts)) {
    Strings lacking;
    for (const char* target : {"NVPTX", "AMDGPU"}) {
      if (std::find(list.targets.begin(), list.targets.end(), target) == list.targets.end())
        lacking.emplace_back(target);
    }
    const bool builds_all =
        std::find(list.targets.begin(), list.targets.end(), "all") != list.targets.end();
    if (lacking.empty() || builds_all || !judged.emplace(installation_of(list.path + "/")).second)
      continue;
    report.add(list.severity,
               concat({list.path, " shows an LLVM without ", join(lacking, " and "),
                       "; its targets are ", join(list.targets, ", ")}),
               {list.path}, "Rebuild LLVM with -DLLVM_TARGETS_TO_BUILD=\"Native;NVPTX;AMDGPU\".");
  }
}

void rules::glibc_version(const Facts& facts, Report& report) {
  const Expectations expectations(facts);
  const bool may_lack_libstdcxx =
      !facts.destination.is_here && !ships(facts.inventory, "libstdc++.so.6");
  std::vector<Problem> too_new;
  std::vector<Problem> likely_too_new;
  for (const BinaryFile& file : facts.inventory.binaries) {
    const Version glibc = expectations.of(file.container).platform.glibc;
    if (file.borrowed || !glibc.known() || is_for_cross_compiling(file.path)) continue;
    const Version glibcxx = usual_glibcxx(glibc);
    if (file.glibc > glibc) {
      too_new.push_back({file.path, concat({"needs GLIBC_", file.glibc.str(),
                                            ", but must run on glibc ", glibc.str()})});
    } else if (may_lack_libstdcxx && glibcxx.known() && file.glibcxx > glibcxx) {
      likely_too_new.push_back(
          {file.path,
           concat({"needs ", file.libstdcxx_need, ", but the usual libstdc++ beside glibc ",
                   glibc.str(), " stops at GLIBCXX_", glibcxx.str()})});
    }
  }
  report.add_each(Severity::kError, too_new,
                  "Use a build made on an older distribution; for Triton's LLVM, set "
                  "TRITON_LLVM_SYSTEM_SUFFIX or LLVM_SYSPATH.");
  report.add_each(
      Severity::kWarning, likely_too_new,
      "Ship libstdc++ with it, link that statically, or build on an older distribution.");
}

void rules::executable_stack(const Facts& facts, Report& report) {
  const Version glibc = facts.destination.platform.glibc;
  if (glibc < Version{2, 41} || facts.destination.has_executable_stack) return;
  std::vector<Problem> refused;
  for (const BinaryFile& file : facts.inventory.binaries) {
    if (!file.wants_executable_stack || is_for_cross_compiling(file.path)) continue;
    refused.push_back({file.path, concat({"wants an executable stack, so glibc ", glibc.str(),
                                          " refuses to load it into a running program"})});
  }
  report.add_each(Severity::kError, refused,
                  "Upgrade its package, or run `patchelf --clear-execstack` on it.");
}

}  // namespace despina::toolchain
