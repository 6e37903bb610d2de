#pragma once

#include "gpu/context.h"

// Passes that rewrite tiles into the forms which later stages do best with.

namespace despina::gpu {

/// Makes Tile IR Scheduled IR, by giving it its warps and, where there is TMA, its anchor. Throws
/// for a number of warps that the target cannot run.
void assign_warps(ir::Function& function, const Context& context);

/// Makes a kernel that only maps very wide rows element by element take them a part at a time.
void loop_over_wide_tiles(ir::Function& function, const Context& context);

/// Notes on each InlineAsm which elements it must get together; see packs.h. This comes before the
/// passes that hide where tiles come from.
void choose_packs(ir::Function& function, const Context& context);

/// Gives `exp` and sigmoids the cheapest instructions that keep what their uses can see.
void cheapen_exponentials(ir::Function& function, const Context& context);

/// Takes one exponential for `exp(a - m)` and `exp(b - m)`, where `m` is a choice of `a` or `b`.
void share_exponentials(ir::Function& function, const Context& context);

/// Rewrites `index % bound` and its like where it reaches an address, so that the address can be
/// seen to be contiguous. If the wrapped elements affect nothing, it masks them instead of
/// wrapping.
void simplify_wraps(ir::Function& function, const Context& context);

/// Runs the first iteration before its loop, where the body branches on being in that one.
void peel_first_iterations(ir::Function& function, const Context& context);

/// Unrolls short loops that index a tile by their counter, so that each index is a constant.
void unroll_indexing_loops(ir::Function& function, const Context& context);

/// In loops, drops from a remainder by a power of two any term that is a multiple of it.
void simplify_remainders(ir::Function& function, const Context& context);

/// In loops of products, loads each element once where a tile of pointers names it in runs.
void shrink_repeated_loads(ir::Function& function, const Context& context);

/// Drops from a gather's address the choices that only matter where it is masked off.
void drop_masked_choices(ir::Function& function, const Context& context);

/// Makes sums of 16-bit floats take the factors of a product that has other uses too.
void fuse_shared_products(ir::Function& function, const Context& context);

/// Fuses a product with the one sum that takes it, where a launch has a choice of code.
void fuse_lone_products(ir::Function& function, const Context& context);

/// Takes the maximum of a dot's scaled result before scaling it.
void sink_scales(ir::Function& function, const Context& context);

/// Loads a scalar as a tile of one element, in loops of products whose threads copy their tiles.
void make_scalars_tiles(ir::Function& function, const Context& context);

/// Unrolls loops that only load and accumulate, where each thread loads little in an iteration.
void unroll_thin_loops(ir::Function& function, const Context& context);

/// Whether that may be done, or such loops prefetched. Either takes registers, which a kernel that
/// multiplies or waits for other programs cannot spare.
bool may_hide_accumulating_loads(const ir::Function& function, const Context& context);

}  // namespace despina::gpu
