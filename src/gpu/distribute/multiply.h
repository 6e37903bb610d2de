#pragma once

#include <optional>

#include "gpu/distribute/shared_access.h"
#include "gpu/mma/mma.h"

// The instructions of a product, of each kind. All return the result's registers.

namespace despina::gpu {

class ValueTable;

/// A product with its operands in registers. Those that it reads from shared memory are empty.
struct Product {
  MmaShape shape;
  MmaLayouts layouts;
  ir::Values a;
  ir::Values b;
  ir::Values c;
  // Any block scales: those of a and of b, how many there are along K, and both Microformats.
  std::array<ir::Values, 2> scales{};
  uint32_t groups = 0;
  ir::Attributes formats{};
  ir::Value adds;                      ///< For a wgmma: whether c counts. None means that it does.
  uint32_t most_columns = UINT32_MAX;  ///< Of one wgmma.
};

/// With multiply-adds, in a loop over K that reads its operands a few steps at a time. Unrolled, a
/// tile that was sized for tensor cores would be thousands of instructions, and would spill.
ir::Values multiply_by_threads(ThreadBuilder& out, const Product& product, const SharedTile& a,
                               const SharedTile& b);
/// With multiply-adds, from operands that have all of K in each thread.
ir::Values multiply_in_registers(ThreadBuilder& out, const Product& product);

ir::Values multiply_by_warps(ThreadBuilder& out, const Product& product);
ir::Values multiply_by_waves(ThreadBuilder& out, const Product& product,
                             const WaveInstruction& instruction);
/// The same for a Multiply, which names its instruction and brings any scales.
ir::Values multiply_as_authored(ThreadBuilder& out, const ValueTable& values, const ir::Op& op,
                                Product product);

/// A matrix in a `swizzled_layout`, or a transposed view of one.
struct SharedMatrix {
  SharedTile tile;
  int row_bytes;
  int panel_bytes;
  /// If not zero, the offsets of a descriptor for any other arrangement that wgmma reads.
  int leading_bytes = 0;
  int stride_bytes = 0;
};

/// Starts the product; only WgmmaWait makes the result usable. A `coarse_limit` other than zero
/// is the most products that the tensor core may sum before they are added to the result exactly.
ir::Values multiply_by_groups(ThreadBuilder& out, const Product& product,
                              const std::optional<SharedMatrix>& a, const SharedMatrix& b,
                              int64_t coarse_limit);

}  // namespace despina::gpu
