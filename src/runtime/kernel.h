#pragma once

#include <functional>
#include <memory>
#include <string>

#include "despina/launch.h"
#include "runtime/cuda_driver.h"
#include "runtime/program.h"

namespace despina::runtime {

/// Where host memory is, in the place of a GPU's ordinal.
constexpr int kHost = -1;

struct Launch : HostLaunch {
  int device = kHost;
  cuda::Stream stream = nullptr;
  /// The parameters whose arrays may not be written. It is given with `storage`.
  std::span<const uint32_t> read_only;
};

/// A kernel that is ready to run, on whichever device. Any thread may launch it.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  /// A GPU's launch returns at once; the others return when every program has ended.
  virtual void launch(const Launch& launch) const = 0;

  /// Throws NeedsPlainKernel if `launch` would. It needs the device, the grid and the numbers among
  /// the arguments.
  virtual void rehearse(const Launch& /*launch*/) const {}

  virtual bool runs_on_gpu() const { return false; }
  /// Whether it wants `Launch::storage`.
  virtual bool checks_accesses() const { return false; }
};

std::unique_ptr<Kernel> cpu_kernel(std::string_view object);

/// Throws OutOfResources where that GPU would.
std::unique_ptr<Kernel> simulated_kernel(const Program& program, const Target& target);

/// Runs the IR as it was written. A checked run throws at the first mistake, or tells `warn`.
/// It tells `advise` of what is only doubtful.
std::unique_ptr<Kernel> interpreted_kernel(const Program& program, bool checked,
                                           std::function<void(const KernelFault&)> warn = {},
                                           std::function<void(const KernelFault&)> advise = {});

}  // namespace despina::runtime
