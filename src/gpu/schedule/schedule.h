#pragma once

#include "gpu/plan/plan.h"

// Passes that say when each tile moves, which warps move it, and what waits for what.

namespace despina::gpu {

/// Makes a loop of products load its scalars and its gathers' indices one iteration ahead.
void prefetch_scalars(ir::Function& function, const Context& context);

/// The same for loops that only load and accumulate, where each thread loads several vectors in an
/// iteration. To save registers, the assembler would wait for each before it asks for the next.
void prefetch_thick_loops(ir::Function& function, const Context& context);

/// Sets each loop's kLoopIsExact, while the marks that prove it are still there.
void mark_exact_loops(ir::Function& function, const Context& context);

/// Puts the kernel in a loop over its grid, which becomes its last three parameters. A program that
/// fills its multiprocessor leaves the tensor cores idle while it waits for its first tiles and
/// stores its last. If it stays to do the work of later programs, those waits overlap.
void make_persistent(ir::Function& function, const Context& context);

/// Makes loops fetch their tiles ahead as planned: into pipes, or else into registers.
void build_pipelines(ir::Function& function, const Context& context, const Plan& plan);

/// Hands the results of pipelined loops to TMA. It drops the anchor if nothing uses TMA at all.
void store_by_tma(ir::Function& function, const Context& context);

/// Copies tiles that are loaded only to go to shared memory straight there.
void copy_directly(ir::Function& function, const Context& context);

/// Makes each wgmma or tcgen05 asynchronous, and waits for it as late as its uses allow.
void place_waits(ir::Function& function, const Context& context);

/// Makes a role wait at its end for the last TMA loads that it started, where that cannot hang.
void await_last_loads(ir::Function& function, const Context& context);

/// Makes a TMA load wait for a wgmma that is sure to read the tile which it replaces.
void await_readers(ir::Function& function, const Context& context);

/// Makes each region of a Fork compute for itself what it can and capture the rest, and counts the
/// kernel's worker warps and registers.
void isolate_roles(ir::Function& function, const Context& context);

/// Keeps the words that a copy or a wgmma uses until the next wait for all such, and the
/// registers that a wgmma reads until it is over.
void keep_until_waits(ir::Function& function, const Context& context);

/// The same for the words and columns that tcgen05 uses, whose waits are on mbarriers.
void keep_until_commits(ir::Function& function, const Context& context);
/// Adds a wait for all of its role's TmemMultiply and TmemCopy so far, by an mbarrier that it makes
/// at that offset of the words.
void add_tcgen05_wait(ir::Function& function, std::vector<ir::Op>& ops, ir::Value words,
                      int64_t offset, ir::Location location);
/// Whether a role may end with a TmemMultiply or a TmemCopy of its own that it has not waited for.
bool may_leave_tcgen05_running(const ir::Function& function, ir::Region role);

}  // namespace despina::gpu
