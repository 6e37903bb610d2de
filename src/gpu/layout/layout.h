#pragma once

#include "gpu/context.h"

// Passes that say where each element lies: in which thread's registers, or at which address.

namespace despina::gpu {

/// Keeps the sums of tcgen05 in tensor memory, and turns its waits into waits for commits.
void use_tensor_memory(ir::Function& function, const Context& context);

/// Gives each TmemAlloc its columns, and makes the kernel reserve and free them all.
void allocate_tensor_memory(ir::Function& function, const Context& context);

/// The first part of that. It returns how many columns they take together.
int64_t assign_columns(ir::Function& function);

/// Gives every tile in registers a layout, and every access its vectors. A cheap formula, or a load
/// from shared memory, is repeated in each layout that wants it; any other tile is converted.
void assign_layouts(ir::Function& function, const Context& context);

/// Gives scratch to each operation that passes elements between warps.
void add_scratch(ir::Function& function, const Context& context);

/// Gives each Alloc an offset, overlapping those that are never live together. With room to spare
/// it keeps small ones apart, which saves barriers.
void allocate_shared_memory(ir::Function& function, const Context& context);

/// Places the barriers and proxy fences that order one role's uses of an author's words. What
/// orders two roles, and every wait, is the author's to write.
void order_windows(ir::Function& function, const Context& context);

}  // namespace despina::gpu
