#pragma once

#include <array>
#include <optional>

#include "gpu/queries.h"

// `dot_scaled` reaches Tile IR expanded, as most targets run it. This finds its operands again.

namespace despina::gpu {

struct MicroscaledOperand {
  ir::Microformat format = ir::Microformat::None;
  /// The unscaled numbers, in 16 bits and in the operand's shape.
  ir::Value numbers;
  /// Their bytes. Those of E2M1 are [rows of a or columns of b, K / 2], or absent if the pairs lie
  /// across K.
  ir::Value bytes;
  /// [rows of a or columns of b, K / group] in flat order, as e8m0 or e4m3. Absent if all are one.
  ir::Value scales;
  ir::Scalar scale_type = ir::Scalar::I8;  ///< F8E4 for e4m3.
  int64_t group = 32;
};

/// For a Dot of two axes whose operands are both of 8 bits or fewer, and scaled alike if at all.
std::optional<std::array<MicroscaledOperand, 2>> find_microscaled(const ir::Function& function,
                                                                  const Definitions& definitions,
                                                                  const ir::Op& dot);

}  // namespace despina::gpu
