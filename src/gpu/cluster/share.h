#pragma once

#include <array>
#include <vector>

#include "gpu/context.h"
#include "gpu/queries.h"
#include "ir/cluster.h"

namespace despina::gpu {

/// How the blocks of a cluster share a tile out. The default gives each a copy.
struct Share {
  /// The flat bit that each bit of a block's rank selects, as for the threads of a Layout.
  std::array<int8_t, ir::kMostRankBits> bits{ir::kNoBit, ir::kNoBit, ir::kNoBit, ir::kNoBit};

  uint32_t flat_bits() const;
  /// The bits of the rank that select one of these.
  uint32_t ranks_within(uint32_t flat_bits) const;
  /// Those in which blocks that hold copies differ.
  uint32_t copy_ranks(int cluster) const;

  Share mapped(const BitMap& map) const;
  Share without(uint32_t flat_bits) const;

  /// What one block holds of a value of this type. Its elements keep their order.
  ir::Type part_of(const ir::Type& whole) const;
  /// The number within such a part of a flat bit; kNoBit if a rank selects it.
  int bit_in_part(int64_t flat_bit) const;

  friend auto operator<=>(const Share&, const Share&) = default;
};

/// That which a ClusterPin or a window names.
Share named_share(const ir::Function& function, const ir::Op& op);

/// From the flat index of a Dot's sums to that of its left (0) or right (1) operand.
BitMap factor_bits(const ir::Function& function, const ir::Op& dot, size_t side);

/// From the flat index of a Gather's result to its source's, along all other axes than its own.
BitMap source_bits(const ir::Function& function, const ir::Op& gather);

struct Shares {
  /// Tiles that follow from scalars alone, so that a block can compute any part of them.
  std::vector<bool> is_formula;
  /// For the others: any share is right, and these need few exchanges.
  std::vector<Share> of_value;
};

Shares choose_shares(const ir::Function& function, const Context& context);

}  // namespace despina::gpu
