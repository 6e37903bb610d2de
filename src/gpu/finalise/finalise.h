#pragma once

#include "gpu/context.h"

// Passes on Thread IR.

namespace despina::gpu {

/// Makes loops advance the addresses of their asynchronous copies in place.
void carry_addresses(ir::Function& threads, const Context& context);

/// Makes loops ask L2 for what their loads will want in a later iteration.
void prefetch_streams(ir::Function& threads, const Context& context);

/// Makes loops carry whole the words whose parts they would carry.
void carry_words(ir::Function& threads, const Context& context);

/// Makes each program take its place in the grouped order, if that is still to be done.
void rasterise_grid(ir::Function& threads, const Context& context);

/// Works on two 16-bit floats at a time where they end up in one word, and widens two 8-bit floats
/// at a time where they come from one. The scalar operations are left behind, dead.
void pair_halves(ir::Function& threads, const Context& context);

/// Makes an f32 straight from the word that holds its bf16 or its field of bits.
void widen_from_words(ir::Function& threads, const Context& context);

/// Starts a loop's loads for its next iteration after its barrier, where that would wait for them.
void delay_prefetches(ir::Function& threads, const Context& context);

/// Leaves a loop's reads of an exchange to its end, if only the next iteration needs them.
void delay_reads(ir::Function& threads, const Context& context);

/// Puts a barrier between any two accesses that different threads may make to one place, if either
/// writes, and removes the marks that told of them.
void place_barriers(ir::Function& threads, const Context& context);

/// Makes each Barrier that follows a MeetRole in its region, at any depth, one for that role.
void name_role_barriers(ir::Function& threads, const Context& context);

/// Turns a Select into an If where much arithmetic serves its true side alone. The math functions
/// compute their rare cases that way, such as the sine of a huge angle.
void branch_around_rare_work(ir::Function& threads, const Context& context);

}  // namespace despina::gpu
