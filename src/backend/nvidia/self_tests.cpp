#include "backend/nvidia/self_tests.h"

#include <optional>

#include "backend/nvidia/assembler.h"
#include "backend/nvidia/trial_run.h"
#include "toolchain/find.h"

namespace despina::backend::nvidia {
namespace {

class CudaSelfTests final : public SelfTests {
 private:
  const GpuDriver& own_driver() const override { return driver(); }

  Target target_of(int device) const override {
    const int capability = driver().capability(device);
    return nvidia_target(capability, ptx_limit(capability));
  }

  Paths untried(const Target& target) const override { return untried_paths(target.capability); }

  void identify_tools(support::Hasher& key, const Target& target) const override {
    key.add(driver().version());
    if (toolchain::ptxas_is_named(target.name())) {
      key.add(toolchain::find_ptxas(target.name()).require().version.str());
    }
  }

  std::string run(const Trial& trial, Path path, const Target& target, int device) const override {
    return run_trial(trial, path, target, device);
  }
};

SelfTests& cuda_self_tests() {
  static CudaSelfTests& instance = *new CudaSelfTests;
  return instance;
}

}  // namespace

Paths withheld_paths(int capability) {
  return cuda_self_tests().withheld_paths("sm_" + std::to_string(capability));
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
  return device ? cuda_self_tests().failing_paths(*device, paths) : 0;
}

void require_working_paths(const Code& code, int device) {
  if (code.paths == 0 || (code.paths & untried_paths(driver().capability(device))) == 0) return;
  cuda_self_tests().require_working_paths(code.entry, code.paths, device);
}

std::vector<Verdict> run_self_tests(int device, int capability) {
  return cuda_self_tests().test_anew(device, nvidia_target(capability, ptx_limit(capability)));
}

}  // namespace despina::backend::nvidia
