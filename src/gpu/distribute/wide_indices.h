#pragma once

#include <array>
#include <optional>

#include "gpu/distribute/divide.h"

// A GPU takes two instructions or more for each step of 64-bit arithmetic. A 64-bit index is mostly
// one wide base plus a short offset, and a thread's elements differ only in the offset.

namespace despina::gpu {

/// The 64 bits of a narrower integer, with its constant term outside where that changes nothing.
ir::Value extend_index(ir::Folder& out, ir::Opcode extension, Bounded index);

/// A thread's elements of one side of a comparison.
struct Comparand {
  const ir::Values& elements;
  bool may_overflow;
};

/// Two sides of 32 bits that are in the same signed order as these of 64, if each has one base.
std::optional<std::array<ir::Values, 2>> narrow_comparands(ir::Folder& out, int threads,
                                                           Comparand left, Comparand right);

}  // namespace despina::gpu
