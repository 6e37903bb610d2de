#pragma once

#include <span>
#include <string_view>

namespace despina::cpu {

/// A family of processors that run the same code. Every LLVM from 15 on knows all of these names.
struct Target {
  std::string_view name;  ///< "avx512", "avx2", "sse2" or "neon".
  std::string_view triple;
  std::string_view processor;
  int vector_bytes;
  int vector_registers;
  bool has_fma;
  bool converts_f16;
  bool has_mask_registers;

  bool is_x86() const { return triple.starts_with("x86_64"); }
  /// The elements of 32 bits in one vector register.
  int lanes() const { return vector_bytes / 4; }
};

std::span<const Target> targets();

/// Throws ToolError for an unknown name.
const Target& target_named(std::string_view name);

bool runs_here(const Target& target);

/// The best that this processor runs, or the one that DESPINA_CPU_TARGET names.
/// Throws ToolError if there is none.
const Target& host_target();

}  // namespace despina::cpu
