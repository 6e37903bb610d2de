#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "backend/gpu_driver.h"
#include "backend/trial_kernels.h"
#include "support/digest.h"

// On a GPU of a family that Despina has never run on, each new path must first give exact results
// in a few small kernels. The verdict is kept for each card, driver, assembler and build.

namespace despina::backend {

struct Verdict {
  Path path;
  std::string failure;  ///< Empty if it passed.
};

/// What this process knows of one vendor's GPUs. It is never destroyed.
class SelfTests {
 public:
  SelfTests(const SelfTests&) = delete;
  SelfTests& operator=(const SelfTests&) = delete;

  /// Those that DESPINA_DISABLE names, and those that this process has seen fail on such a GPU.
  Paths withheld_paths(const std::string& target);

  /// Those of `wanted` that fail on the device. The first to hear of each failure tells the user.
  Paths failing_paths(int device, Paths wanted);

  /// Throws ToolError if a kernel that was compiled elsewhere takes a path that fails on the
  /// device.
  void require_working_paths(const std::string& kernel, Paths taken, int device);

  /// Tests anew all paths of the target, tried before or not. Those of the device's own become the
  /// verdicts that later kernels go by.
  std::vector<Verdict> test_anew(int device, const Target& whole);

 protected:
  SelfTests() = default;
  ~SelfTests() = default;

  virtual const GpuDriver& own_driver() const = 0;
  /// With all of its paths.
  virtual Target target_of(int device) const = 0;
  /// Those that need a self-test.
  virtual Paths untried(const Target& target) const = 0;
  /// Adds whatever else a verdict depends on: the driver's release, and the assembler.
  virtual void identify_tools(support::Hasher& key, const Target& target) const = 0;
  /// What went wrong, or nothing. Throws if the trial could not be started for a reason that says
  /// nothing of the path.
  virtual std::string run(const Trial& trial, Path path, const Target& target,
                          int device) const = 0;

 private:
  struct Known {
    Paths tested = 0;
    Paths failed = 0;
  };

  Known known(const std::string& target);
  std::string failure_of(Path path, const Target& target, int device) const;
  std::string settle(Path path, const Target& whole, int device, bool is_anew);

  std::mutex testing_;
  std::mutex mutex_;  ///< For `known_` alone, which compiling reads while a test runs.
  std::map<std::string, Known> known_;
};

}  // namespace despina::backend
