#pragma once

#include "gpu/layouts.h"

// Inline assembly sees the layout: it gets several elements at once, or reads other lanes. It was
// written against Triton's, which follows the load that the operands come from.

namespace despina::gpu {

/// The neighbours in one pack, in their order there.
Group pack_of(const ir::Op& assembly);

/// The layout nearest to `preferred` in which the assembly does what it was written to.
Layout assembly_layout(const ir::Function& function, const ir::Op& assembly,
                       const Layout& preferred);

}  // namespace despina::gpu
