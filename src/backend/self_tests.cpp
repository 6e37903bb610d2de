#include "backend/self_tests.h"

#include <algorithm>
#include <cstdio>
#include <optional>

#include "support/cache.h"
#include "support/environment.h"
#include "toolchain/text.h"

namespace despina::backend {
namespace {

constexpr std::string_view kPassed = "passed";

Paths disabled_paths() {
  const std::string names = support::environment("DESPINA_DISABLE");
  Paths paths = 0;
  for (const std::string_view name : toolchain::split(names, ", ")) {
    const auto* path = std::ranges::find(kPaths, name, [](Path each) { return name_of(each); });
    if (path == kPaths.end()) {
      std::string message = "DESPINA_DISABLE names '" + std::string(name) + "'; it takes ";
      for (const Path each : kPaths)
        message.append(name_of(each)).append(each == kPaths.back() ? "" : ", ");
      throw ToolError(message);
    }
    paths |= only(*path);
  }
  return paths;
}

void tell(Path path, const std::string& gpu, const std::string& failure) {
  const std::string notice =
      "despina: " + std::string(name_of(path)) + " failed its self-test on the " + gpu +
      ", so kernels do without it: " + failure + "\n`despina doctor` tries it again.\n";
  static_cast<void>(std::fputs(notice.c_str(), stderr));
}

}  // namespace

Paths SelfTests::withheld_paths(const std::string& target) {
  return disabled_paths() | known(target).failed;
}

// A path is tested as kernels will take it, and so after those that it builds on.
Paths SelfTests::failing_paths(int device, Paths wanted) {
  const std::string name = own_driver().target(device);
  if ((known(name).tested & wanted) == wanted) return known(name).failed & wanted;
  const std::scoped_lock one_at_a_time(testing_);
  for (const Path path : kPaths) {
    if (only(path) > wanted || (known(name).tested & only(path)) != 0) continue;
    const Target target = without(target_of(device), withheld_paths(name));
    if ((paths_of(target) & only(path)) == 0) continue;
    const std::string failure = settle(path, target, device, false);
    if (!failure.empty()) tell(path, own_driver().device_name(device), failure);
  }
  return known(name).failed & wanted;
}

void SelfTests::require_working_paths(const std::string& kernel, Paths taken, int device) {
  if (taken == 0) return;
  const Paths doubtful = taken & untried(target_of(device));
  const Paths failed = doubtful != 0 ? failing_paths(device, doubtful) : 0;
  for (const Path path : kPaths) {
    if ((failed & only(path)) == 0) continue;
    throw ToolError(toolchain::concat(
        {kernel, " was compiled elsewhere to use ", name_of(path),
         ", which fails its self-test on this GPU; compile it with DESPINA_DISABLE=",
         name_of(path)}));
  }
}

std::vector<Verdict> SelfTests::test_anew(int device, const Target& whole) {
  const std::scoped_lock one_at_a_time(testing_);
  Target target = without(whole, disabled_paths());
  std::vector<Verdict> verdicts;
  for (const Path path : kPaths) {
    if ((paths_of(target) & only(path)) == 0) continue;
    verdicts.push_back({path, settle(path, target, device, true)});
    if (!verdicts.back().failure.empty()) target = without(target, only(path));
  }
  return verdicts;
}

SelfTests::Known SelfTests::known(const std::string& target) {
  const std::scoped_lock lock(mutex_);
  return known_[target];
}

std::string SelfTests::failure_of(Path path, const Target& target, int device) const {
  for (const Trial& trial : trials_of(path, target)) {
    const std::string failure = run(trial, path, target, device);
    if (!failure.empty()) return trial.tiles.name + " " + failure;
  }
  return {};
}

// A test that could not run, for want of memory say, counts as failed in this process alone.
std::string SelfTests::settle(Path path, const Target& whole, int device, bool is_anew) {
  const Target target = up_to(whole, path);
  support::Hasher hasher = support::cache::key_for_this_build("self-test");
  hasher.add(name_of(path)).add(target.name()).add(paths_of(target));
  identify_tools(hasher.add(own_driver().device_name(device)), target);
  const support::Digest key = hasher.finish();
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
  if ((untried(target) & only(path)) != 0) {
    const std::scoped_lock lock(mutex_);
    Known& own = known_[target.name()];
    own.tested |= only(path);
    own.failed = passes ? own.failed & ~only(path) : own.failed | only(path);
  }
  return passes ? "" : *verdict;
}

}  // namespace despina::backend
