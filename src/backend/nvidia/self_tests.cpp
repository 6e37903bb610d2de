#include "backend/nvidia/self_tests.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <mutex>
#include <optional>

#include "backend/nvidia/assembler.h"
#include "backend/nvidia/trial_kernels.h"
#include "backend/nvidia/trial_run.h"
#include "support/cache.h"
#include "support/environment.h"
#include "toolchain/find.h"
#include "toolchain/text.h"

namespace despina::backend::nvidia {
namespace {

constexpr std::string_view kPassed = "passed";

Paths disabled_paths() {
  const std::string names = support::environment("DESPINA_DISABLE");
  Paths paths = 0;
  for (const std::string_view name : toolchain::split(names, ", ")) {
    const auto* path = std::ranges::find(kPaths, name, [](Path each) { return name_of(each); });
    if (path == kPaths.end()) {
      throw ToolError("DESPINA_DISABLE names '" + std::string(name) +
                      "'; it takes mma.sync, tma, tcgen05 and block_scale");
    }
    paths |= only(*path);
  }
  return paths;
}

/// Why the path fails, or nothing. Throws if that could not be found out.
std::string failure_of(Path path, const Target& target, int device) {
  for (const Trial& trial : trials_of(path, target)) {
    const std::string failure = run_trial(trial, path, target, device);
    if (!failure.empty()) return trial.tiles.name + " " + failure;
  }
  return {};
}

support::Digest key_of(Path path, const Target& target, int device) {
  support::Hasher key = support::cache::key_for_this_build("self-test");
  key.add(name_of(path)).add(target.capability).add(paths_of(target));
  key.add(driver().version()).add(driver().device_name(device));
  if (toolchain::ptxas_is_named(target.name())) {
    key.add(toolchain::find_ptxas(target.name()).require().version.str());
  }
  return key.finish();
}

/// What this process knows, for each capability.
class Verdicts {
 public:
  static Verdicts& instance() {
    static Verdicts& verdicts = *new Verdicts;
    return verdicts;
  }

  Paths known_failures(int capability) {
    const std::scoped_lock lock(mutex_);
    return known_[capability].failed;
  }

  /// A path is tested as kernels will take it, and so after those that it builds on.
  Paths failures(int device, Paths wanted) {
    const std::scoped_lock one_at_a_time(testing_);
    const int capability = driver().capability(device);
    for (const Path path : kPaths) {
      if (only(path) > wanted || (known(capability).tested & only(path)) != 0) continue;
      const Target target = usable_target(capability, ptx_limit(capability));
      if ((paths_of(target) & only(path)) == 0) continue;
      const std::string failure = settle(path, target, device, false);
      if (!failure.empty()) tell(path, device, failure);
    }
    return known(capability).failed & wanted;
  }

  std::vector<Verdict> test_anew(int device, int capability) {
    const std::scoped_lock one_at_a_time(testing_);
    Target target = without(nvidia_target(capability, ptx_limit(capability)), disabled_paths());
    std::vector<Verdict> verdicts;
    for (const Path path : kPaths) {
      if ((paths_of(target) & only(path)) == 0) continue;
      verdicts.push_back({path, settle(path, target, device, true)});
      if (!verdicts.back().failure.empty()) target = without(target, only(path));
    }
    return verdicts;
  }

 private:
  struct Known {
    Paths tested = 0;
    Paths failed = 0;
  };

  Known known(int capability) {
    const std::scoped_lock lock(mutex_);
    return known_[capability];
  }

  /// A test that could not run, for want of memory say, counts as failed in this process alone.
  std::string settle(Path path, const Target& whole, int device, bool is_anew) {
    // A later path must not take this one down with it.
    const Target target = without(whole, ~(2 * only(path) - 1));
    const support::Digest key = key_of(path, target, device);
    std::optional<std::string> verdict = is_anew ? std::nullopt : support::cache::load(key);
    try {
      if (!verdict) {
        const std::string failure = failure_of(path, target, device);
        verdict = failure.empty() ? kPassed : failure;
        support::cache::store(key, *verdict);
      }
    } catch (const Error& error) {
      verdict = std::string("it could not be run: ") + error.what();
    }
    const bool passes = verdict == kPassed;
    if ((untried_paths(target.capability) & only(path)) != 0) {
      const std::scoped_lock lock(mutex_);
      Known& own = known_[target.capability];
      own.tested |= only(path);
      own.failed = passes ? own.failed & ~only(path) : own.failed | only(path);
    }
    return passes ? "" : *verdict;
  }

  static void tell(Path path, int device, const std::string& failure) {
    const std::string notice = "despina: " + std::string(name_of(path)) +
                               " failed its self-test on the " + driver().device_name(device) +
                               ", so kernels do without it: " + failure +
                               "\n`despina doctor` tries it again.\n";
    static_cast<void>(std::fputs(notice.c_str(), stderr));
  }

  std::mutex testing_;
  std::mutex mutex_;  ///< For `known_` alone, which compiling reads while a test runs.
  std::map<int, Known> known_;
};

}  // namespace

Paths withheld_paths(int capability) {
  return disabled_paths() | Verdicts::instance().known_failures(capability);
}

std::optional<int> device_to_test(int capability) {
  if (!driver().is_installed() || !driver().unavailable_reason().empty()) return std::nullopt;
  try {
    return device_with(capability);
  } catch (const ToolError&) {
    return std::nullopt;
  }
}

Paths failing_paths(int capability, Paths paths) {
  const std::optional<int> device = paths != 0 ? device_to_test(capability) : std::nullopt;
  return device ? Verdicts::instance().failures(*device, paths) : 0;
}

void require_working_paths(const Code& code, int device) {
  if (code.paths == 0) return;
  const Paths untried = code.paths & untried_paths(driver().capability(device));
  const Paths failed = untried != 0 ? Verdicts::instance().failures(device, untried) : 0;
  for (const Path path : kPaths) {
    if ((failed & only(path)) == 0) continue;
    const std::string name(name_of(path));
    throw ToolError(
        code.entry + " was compiled elsewhere to use " + name +
        ", which fails its self-test on this GPU; compile it with DESPINA_DISABLE=" + name);
  }
}

std::vector<Verdict> run_self_tests(int device, int capability) {
  return Verdicts::instance().test_anew(device, capability);
}

}  // namespace despina::backend::nvidia
