#pragma once

#include <span>

#include "gpu/cluster/share.h"
#include "ir/folder.h"

// Code that finds a block's part of a tile, and that moves parts between blocks.

namespace despina::gpu {

/// The i32 that holds these bits of the block's rank.
ir::Value rank_bits(ir::Folder& out, uint32_t bits);

/// For each element of this block's part of a tile of that type, in one axis: its flat index.
ir::Value flat_indices(ir::Folder& out, const ir::Type& whole, const Share& share);

struct Redistribution {
  ir::Type whole;  ///< Only its shape counts, and it may be a scalar's.
  Share from;
  Share to;
  /// Of the blocks that should hold copies, only the first has the values.
  bool is_from_first = false;

  bool crosses_blocks(int cluster) const;
};

/// The parts of the same tiles in another share. All blocks must come to it.
ir::Values redistributed(ir::Folder& out, std::span<const ir::Value> parts,
                         const Redistribution& move);

}  // namespace despina::gpu
