#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "despina/ir/function.h"
#include "despina/options.h"
#include "target/target.h"

namespace despina::emit {

struct Spirv {
  /// A module of SPIR-V 1.3 for OpenCL, with one kernel, which is named kSpirvEntry.
  std::vector<uint32_t> words;
  /// What the kernel may fail with. If there are any, it takes one more parameter: a pointer to an
  /// i32 of zero, where a failing thread leaves its index here plus one.
  std::vector<KernelFault> faults;
  bool uses_f64 = false;
};

constexpr const char* kSpirvEntry = "despina_kernel";

/// What `gpu::lower` may assume of such a device: sub-groups of 32, and no matrix unit or TMA.
Target spirv_target();

/// Each parameter has its type's width, an i1 one byte. `divides_exactly` says that the device will
/// be built with correctly rounded f32 division and square root; if not, exact ones go through f64.
///
/// Throws CompileError for what the target lacks.
Spirv spirv(ir::Function threads, const Options& options, bool divides_exactly = true);

}  // namespace despina::emit
