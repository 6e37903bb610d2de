#pragma once

#include "gpu/distribute/threads.h"
#include "ir/authored.h"

// Moves tiles between registers and shared memory, with the widest instructions that fit.

namespace despina::gpu {

struct SharedTile {
  int buffer;
  ir::Value base;
  SharedLayout layout;
  ir::Scalar element;
  /// Of a slice that is chosen at run time: its offset, and the bits that this may have.
  ir::Value slice;
  uint32_t slice_span = 0;
  std::vector<ir::Padding> paddings;
  uint32_t widest = kVectorBytes;  ///< The most bytes that its slice and paddings keep together.
};

/// The slice of a tile whose flat bits in `chosen` spell `number`.
SharedTile slice_of(ThreadBuilder& out, SharedTile tile, uint32_t chosen, ir::Value number);

/// An address, and a constant for the instruction to add to it.
struct Address {
  ir::Value value;
  int64_t offset = 0;
};

/// Gives the addresses of one thread's elements.
class SharedAddresses {
 public:
  /// `thread` says which flat bit each thread bit selects, as in Layout.
  SharedAddresses(ThreadBuilder& out, const SharedTile& tile,
                  const std::array<int8_t, kMaxThreadBits>& thread);

  Address at(uint32_t index) const;

 private:
  ThreadBuilder& out_;
  const SharedTile& tile_;
  ir::Value thread_offset_;
  uint32_t thread_span_;
};

ir::Values load_shared(ThreadBuilder& out, const SharedTile& tile, const Layout& layout);

/// How many times as long as its bytes need one instruction takes, for conflicts between banks.
int bank_conflicts(const SharedTile& tile, const Layout& layout, bool may_use_matrices);

/// The elements of `wanted`, from the first, that lie side by side in the tile.
Group adjacent_part(const SharedTile& tile, const Layout& layout, const Group& wanted);

/// All threads that hold a copy store it, unless a predicate is given.
void store_shared(ThreadBuilder& out, const SharedTile& tile, const Layout& layout,
                  const ir::Values& registers, ir::Value predicate = {});

/// Stores only the elements whose flat bits in `chosen` spell `number`, to a tile without those
/// bits.
void store_part(ThreadBuilder& out, SharedTile part, const Layout& layout,
                const ir::Values& registers, uint32_t chosen, uint32_t number);

}  // namespace despina::gpu
