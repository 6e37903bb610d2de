#pragma once

#include <vector>

#include "analysis/memory_order.h"
#include "gpu/layouts.h"

// The passes that finish Thread IR: where buffers lie, and where threads must meet.

namespace despina::gpu {

/// What a GlobalAccess marks.
struct GlobalFootprint {
  analysis::Accesses accesses;
  ir::Value pointer;  ///< Of the Tile IR, if its addresses all differ.
  Layout layout;
  bool has_many_readers = false;  ///< Threads that hold copies all access the element.
  /// Whenever it runs, an address goes to the same thread.
  bool keeps_owners = false;
  /// Atomics that share a number other than zero give the same result in any order.
  int commuting_class = 0;

  bool only_reads() const { return accesses == analysis::Accesses{accesses.reads}; }
};

struct SharedUse {
  enum class Kind : uint8_t { Read, Write, Add };

  int buffer;
  Kind kind;

  friend bool operator==(const SharedUse&, const SharedUse&) = default;
};

/// Until barriers are placed, CpWait, WgmmaWait and TensorWait list after their own
/// attributes the buffers whose use they may end.
std::vector<SharedUse> shared_uses(const ir::Op& op);

/// Whether no 32-bit sum or product overflows by which a loop of Tile IR finds a matrix to load.
/// Terms made of loaded values may, and yet add up to a small offset.
bool loops_address_exactly(const ir::Function& tiles);

/// Makes loops advance the addresses of their asynchronous copies in place. It takes 32-bit sums
/// apart only if they `are_exact`.
void carry_addresses(ir::Function& function, bool are_exact);

/// Makes loops carry whole the words whose parts they would carry.
void carry_words(ir::Function& function);

/// Gives each buffer an offset, overlapping those that are never live together. With room to spare
/// below `limit`, it keeps small ones apart, which saves barriers.
void allocate_shared_memory(ir::Function& function, int limit);

/// Puts a barrier between any two accesses that different threads may make to one place, if either
/// writes. The uses of one buffer in `self_ordered` are left to the code that makes them.
void place_barriers(ir::Function& function, const std::vector<GlobalFootprint>& footprints,
                    const std::vector<bool>& self_ordered);

}  // namespace despina::gpu
