#include "backend/amd/self_tests.h"

#include <memory>
#include <optional>

#include "backend/amd/kernel.h"
#include "backend/trial_launch.h"
#include "toolchain/find.h"

namespace despina::backend::amd {
namespace {

class HipSelfTests final : public SelfTests {
 private:
  const GpuDriver& own_driver() const override { return driver(); }
  Target target_of(int device) const override { return amd_target(driver().target(device)); }
  Paths untried(const Target& /*target*/) const override { return kAllPaths; }

  void identify_tools(support::Hasher& key, const Target& target) const override {
    key.add(identity_of(driver_search().require().path))
        .add(identity_of_compiler(target.processor));
  }

  std::string run(const Trial& trial, Path path, const Target& target, int device) const override {
    Code code = code_of_trial(trial, path, target);
    // It is the test that loading would ask for.
    code.paths = 0;
    auto kernel = std::make_unique<HipKernel>(code, LaunchFlags{}, object_of(code));
    const RelaxedCapture relaxed(driver());
    const Gpu gpu{driver(), device};
    const ContextScope scope(gpu);
    const TrialOutcome outcome = launch_trial(trial, *kernel, gpu, driver().hip().streams);
    if (outcome.is_stuck) [[maybe_unused]]
      const HipKernel* const left = kernel.release();
    return outcome.failure;
  }
};

}  // namespace

std::optional<int> device_to_test(std::string_view processor) {
  if (!driver().is_installed() || !driver().unavailable_reason().empty()) return std::nullopt;
  try {
    const int current = driver().current_device();
    if (driver().target(current) == processor) return current;
    for (int device = 0; device < driver().device_count(); ++device) {
      if (driver().target(device) == processor) return device;
    }
  } catch (const ToolError&) {
    // A forked process cannot ask, and the one that loads the code will.
  }
  return std::nullopt;
}

SelfTests& hip_self_tests() {
  static HipSelfTests& instance = *new HipSelfTests;
  return instance;
}

Paths failing_paths(std::string_view processor, Paths paths) {
  if (paths == 0) return 0;
  const std::optional<int> device = device_to_test(processor);
  return device ? hip_self_tests().failing_paths(*device, paths) : 0;
}

Code code_of_trial(const Trial& trial, Path path, const Target& target) {
  const Program program(trial.tiles, trial.options);
  Code code = code_of_threads(program.threads(target), target, trial.options);
  ensure((code.paths & only(path)) != 0, "a self-test does not take its path");
  return code;
}

}  // namespace despina::backend::amd
