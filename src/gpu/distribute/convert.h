#pragma once

#include <vector>

#include "gpu/distribute/threads.h"

namespace despina::gpu {

/// One thread's registers for each of several tiles in one layout.
using Bundle = std::vector<ir::Values>;

/// Changes the layout of tiles: within each thread if it can, else by shuffles, else through shared
/// memory, where they share their barriers.
Bundle convert(ThreadBuilder& out, const Bundle& tiles, const Layout& from, const Layout& to);

ir::Values convert(ThreadBuilder& out, const ir::Values& tile, const Layout& from,
                   const Layout& to);

/// Gives all threads that should hold copies the values of those in which `is_source` is true.
ir::Values share_from(ThreadBuilder& out, const ir::Values& tile, const Layout& layout,
                      ir::Value is_source);

/// Gives all threads that should hold copies the values that their owner has.
ir::Values share_from_owner(ThreadBuilder& out, const ir::Values& tile, const Layout& layout);

}  // namespace despina::gpu
