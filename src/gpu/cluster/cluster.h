#pragma once

#include "gpu/context.h"

// The passes that put the blocks of a cluster to work.

namespace despina::gpu {

/// Gives each of a program's `num_ctas` blocks a part of every tile, and lets them exchange what
/// the others need. An author's ClusterPin and windows say which part.
void spread_over_cluster(ir::Function& function, const Context& context);

/// Lets the producers of a cluster fetch a common tile once, by multicast. Where the target has
/// pairs, two blocks that differ in their rows keep half each of such a tile and multiply together.
/// Programs of one block become a cluster with their neighbours, if that is wanted.
void share_pipes(ir::Function& function, const Context& context);

/// Keeps the blocks from reaching each other's memory too soon or too late: before mbarriers are
/// initialised, or after a block has ended. Also gives each role what its ClusterBarrier needs.
void link_blocks(ir::Function& function, const Context& context);

/// Whether a kernel in Tile IR is worth trying on a pair of blocks, though nobody asked.
bool suits_pairs(const ir::Function& tiles, const Context& context);

}  // namespace despina::gpu
