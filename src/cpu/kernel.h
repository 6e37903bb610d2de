#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "cpu/target.h"
#include "despina/ir/function.h"
#include "despina/launch.h"
#include "despina/options.h"
#include "toolchain/find.h"

// A kernel's way to the CPU. Everything here may be called from any thread.
//
//     const std::string object = assemble(emit_llvm(optimised, options));  // worth caching
//     Kernel(object).launch(launch);

namespace despina::cpu {

/// What a libLLVM must offer. Throws ToolError on a processor that Despina cannot compile for.
toolchain::LlvmNeeds llvm_needs();

/// Why kernels cannot be compiled for this machine, with what to install; empty if they can.
std::string unavailable_reason();

/// Names the processor's features and the LLVM in use, for the key of a cached object.
std::string host_key();

/// Lowers optimised Tile IR to the text of an LLVM module. It needs no LLVM.
/// Throws CompileError for what a CPU cannot run.
std::string emit_llvm(const ir::Function& function, const Options& options,
                      const Target& target = host_target());

/// Compiles that text to an ELF object, which holds all that Kernel needs. Throws ToolError.
std::string assemble(std::string_view llvm, const Target& target = host_target());

/// The same code as a listing, for people.
std::string assembly_listing(std::string_view llvm, const Target& target = host_target());

/// An object, loaded for running. It needs no LLVM.
class Kernel {
 public:
  explicit Kernel(std::string_view object);
  Kernel(Kernel&&) noexcept;
  Kernel& operator=(Kernel&&) noexcept;
  ~Kernel();

  /// Runs every program and returns when all have ended; the caller's thread takes part. It calls
  /// `launch.poll` about every 50 ms. Throws KernelFault if an assertion fails.
  void launch(const HostLaunch& launch) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The most threads that a launch uses: DESPINA_NUM_THREADS, or else what the affinity mask and
/// the cgroup allow.
int thread_count();

/// Overrides that; zero goes back to it.
void set_thread_count(int count);

}  // namespace despina::cpu
