#pragma once

#include "gpu/distribute/threads.h"

// Inline assembly sees the layout: it gets several elements at once, or reads other lanes. It was
// written against Triton's, which follows the load that the operands come from.

namespace despina::gpu {

/// Notes on each InlineAsm which elements it must get together. This comes before the passes that
/// hide where tiles come from.
void choose_packs(ir::Function& function, Block block);

/// The neighbours in one pack, in their order there.
Group pack_of(const ir::Op& assembly);

/// The layout nearest to `preferred` in which the assembly does what it was written to.
Layout assembly_layout(const ir::Function& function, const ir::Op& assembly,
                       const Layout& preferred);

}  // namespace despina::gpu
