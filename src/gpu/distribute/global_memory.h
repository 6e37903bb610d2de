#pragma once

#include "gpu/distribute/shared_access.h"

// The instructions of loads, stores and atomics.

namespace despina::gpu {

/// One thread's share of an access, all in one layout.
struct TileAccess {
  const ir::Op& op;  ///< With only the attributes that Tile IR gives it.
  Layout layout;
  Group vector;  ///< The elements that one instruction can move.
  ir::Values pointers;
  ir::Values masks;
  bool has_tail = false;  ///< The mask may keep just the first elements of a vector.
};

ir::Values load_global(ThreadBuilder& out, const TileAccess& access, const ir::Values& others);
void store_global(ThreadBuilder& out, const TileAccess& access, const ir::Values& values);
/// A copy must be given an aligned address even where it reads nothing.
void null_masked_pointers(ThreadBuilder& out, TileAccess& access);
void copy_to_shared(ThreadBuilder& out, const TileAccess& access, const SharedTile& destination);

/// Performs each element's Atomic or AtomicCas once. The old values, if wanted, reach all copies.
ir::Values apply_atomics(ThreadBuilder& out, const TileAccess& access,
                         const std::vector<ir::Values>& operands, bool wants_old);

}  // namespace despina::gpu
