#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "despina/launch.h"

// What every back end offers. Each folder beside this file implements it and knows no other.
//
//     const auto kernel = backend.compile(program, backend.target(device));
//     kernel->load(device);
//     kernel->launch(launch);

namespace despina::backend {

class GpuDriver;
class Program;

/// Where host memory is, in the place of a GPU's ordinal.
constexpr int kHost = -1;

/// A GPU's queue of work, as its driver gives it. Null is the default one.
using Stream = struct OpaqueStream*;

struct Launch : HostLaunch {
  int device = kHost;
  Stream stream = nullptr;
  /// The parameters whose arrays may not be written. It is given with `storage`.
  std::span<const uint32_t> read_only;
};

/// A compiled kernel. Any thread may launch it.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  /// Does what the first launch on the device would. Throws OutOfResources if it does not fit.
  virtual void load(int /*device*/) const {}

  /// A GPU's launch returns at once; the others return when every program has ended.
  virtual void launch(const Launch& launch) const = 0;

  /// Throws NeedsPlainKernel if `launch` would. It needs the device, the grid and the numbers among
  /// the arguments.
  virtual void rehearse(const Launch& /*launch*/) const {}

  /// Whether its pointers are to a GPU's memory, and not the host's.
  virtual bool runs_on_gpu() const { return false; }
  /// Whether it wants `Launch::storage`.
  virtual bool checks_accesses() const { return false; }
};

/// One way to run kernels. Its devices are GPUs' ordinals if it has a driver, and else just kHost.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// Why no kernel can run here, with what to install; empty if one can.
  virtual std::string unavailable_reason() const = 0;

  /// Lists its GPUs and manages their memory. Null if its kernels take host memory.
  virtual const GpuDriver* driver() const { return nullptr; }

  /// What to compile for, to run on that device: such as "sm_90", "gfx90a" or "avx2".
  virtual std::string target(int device) const = 0;

  /// Throws CompileError, OutOfResources or ToolError.
  virtual std::unique_ptr<Kernel> compile(const Program& program,
                                          const std::string& target) const = 0;
};

}  // namespace despina::backend
