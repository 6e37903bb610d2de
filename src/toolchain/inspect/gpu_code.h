#pragma once

// The GPUs that a library's CUDA kernels were compiled for.

#include <compare>
#include <cstdint>
#include <map>
#include <set>

#include "toolchain/elf.h"
#include "toolchain/version.h"

namespace despina::toolchain {

struct GpuCode {
  int capability = 0;  ///< 90 for sm_90.
  char suffix = 0;     ///< 'a' for that GPU alone, 'f' for its family.
  Version ptx;         ///< Unknown for machine code.

  auto operator<=>(const GpuCode&) const = default;
};

/// nvcc leaves one fat binary for each source file. This counts those that hold each set of code.
/// Throws BadFile.
std::map<std::set<GpuCode>, int> gpu_code_in(const ElfFile& library);

}  // namespace despina::toolchain
