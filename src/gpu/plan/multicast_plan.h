#pragma once

#include "gpu/context.h"

namespace despina::gpu {

/// How many neighbouring programs should look for tiles to fetch together. One if none.
int programs_to_join(const ir::Function& function, const Target& target, const Options& options);

/// Whether blocks would share what a producer fetches. Nothing else is shared.
bool wants_multicast(const ir::Function& function, const Target& target, const Options& options);

}  // namespace despina::gpu
