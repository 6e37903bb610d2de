#pragma once

#include "despina/ir/function.h"
#include "despina/options.h"
#include "gpu/remarks.h"
#include "target/target.h"

namespace despina::gpu {

/// Turns optimised Tile IR into Thread IR, with its shared memory laid out and every barrier
/// placed. It does not compare the shared memory with the target's limit; a device does, on
/// loading. It fills `remarks`, if given.
ir::Function lower(ir::Function tiles, const Target& target, const Options& options,
                   Remarks* remarks = nullptr);

}  // namespace despina::gpu
