#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "analysis/effects.h"
#include "despina/launch.h"

// A kernel is compiled for arguments that lie apart and are of moderate size, and for a grid that
// fills the GPU. A launch looks at what it has, and takes another variant where that is not so.

namespace despina::compile {

struct Variant {
  /// The parameters, in order, whose memory may meet another's where one of the two is written.
  std::vector<uint32_t> overlapping;
  bool wide_offsets = false;
  bool few_programs = false;
  bool split_programs = false;
  bool without_tensor_maps = false;

  friend bool operator==(const Variant&, const Variant&) = default;
};

/// What a launch knows of the memory behind a pointer argument.
struct Extent {
  /// Two arguments that lie in one allocation have reaches that meet, since a kernel may step from
  /// a view into the rest of its base.
  Storage reach;
  /// From its lowest element to its highest or, if that is more, of all its elements together.
  uint64_t bytes = 0;

  /// For a bare address.
  static Extent unknown() { return {{1, UINTPTR_MAX}, UINT64_MAX}; }
};

/// Of an array with these sizes and strides; a stride counts `stride_bytes` at a time. Its reach is
/// its own elements.
Extent extent_of(uintptr_t address, std::span<const int64_t> shape, const int64_t* strides,
                 int64_t stride_bytes, int64_t element_bytes);

struct PlacedArgument {
  uint32_t word = 0;
  Extent extent;
};

Variant variant_for(const analysis::Effects& effects, std::span<const PlacedArgument> arguments);

}  // namespace despina::compile
