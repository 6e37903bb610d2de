#pragma once

#include "despina/ir/function.h"
#include "despina/launch.h"
#include "target/target.h"

namespace despina::check {

/// So few that even a small grid gives each several rounds.
constexpr int kSimulatedMultiprocessors = 2;

/// Runs Thread IR on host memory as a GPU would, with asynchronous work landing as late as it may.
///
/// Throws KernelFault for a failed assertion and for whatever hardware leaves undefined: a race in
/// shared memory, a read of it before any write, a missing fence, a misaligned access, one out of
/// bounds, or a deadlock. Throws CompileError for inline assembly.
///
/// With `poisons`, shared memory starts as NaN, and may be read before it is written.
void simulate(const ir::Function& threads, const Target& target, HostLaunch launch,
              bool poisons = false);

/// Throws NeedsPlainKernel if `simulate` would.
void rehearse(const ir::Function& threads, HostLaunch launch);

}  // namespace despina::check
