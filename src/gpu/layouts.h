#pragma once

#include "ir/views.h"

// The layouts that the lowering uses, in registers and in shared memory.

namespace despina::gpu {

using ir::BitMap;
using ir::Block;
using ir::kMaxFlatBits;
using ir::kMaxThreadBits;
using ir::Layout;

/// The widest access that one thread can make.
constexpr int kVectorBytes = 16;

/// Gives each thread runs of `vector` neighbours along `axis`, and neighbouring runs to
/// neighbouring lanes. Warps keep off the flat bits in `avoided` if they can, and no thread bit
/// selects one in `kept`.
Layout blocked_layout(Block block, ir::Type type, int axis, int64_t vector, uint32_t avoided = 0,
                      uint32_t kept = 0);

/// The elements that one instruction moves in each thread: `bits` are flat bits among the layout's
/// registers, in the order of the instruction's operands.
struct Group {
  std::vector<int> bits;

  uint32_t mask() const;
  size_t size() const { return size_t{1} << bits.size(); }
  /// The flat index of a member, relative to the first.
  uint32_t index_of(size_t member) const;
  /// The flat index of the first member of every such group in a thread.
  std::vector<uint32_t> starts(const Layout& layout) const;

  ir::Values gather(const Layout& layout, const ir::Values& registers, uint32_t start) const;
  void scatter(const Layout& layout, ir::Values& registers, uint32_t start,
               const ir::Values& members) const;
};

/// The thread bits in which threads that hold copies differ.
uint32_t copy_bits(Block block, const Layout& layout);

/// The register bit that shares a word in a transposing matrix access; kNoBit if there is none.
int paired_register(const Layout& layout);

/// The axis that owns just these flat bits, or -1.
int axis_with(ir::Type type, uint32_t bits);

/// The last axis that is longer than one, or else 0.
int last_long_axis(ir::Type type);

/// How a tile lies in shared memory: an element's offset is the exclusive or of those of its bits.
struct SharedLayout {
  std::array<uint32_t, kMaxFlatBits> offset{};

  uint32_t offset_of(uint32_t index) const;
  /// The layout of a view of the tile.
  SharedLayout through(const BitMap& to_source) const;
};

/// The bytes in one row of `swizzled_layout`.
int swizzled_row_bytes(ir::Type type, int inner_axis);

/// Whether `swizzled_layout` permutes anything. A lone row has no other to share banks with.
bool is_swizzled(ir::Type type, int inner_axis);

/// The arrangement that tensor cores and TMA share. The tile is cut along `inner_axis`
/// into panels of at most 128 bytes, and each row's 16-byte pieces are permuted by its number.
SharedLayout swizzled_layout(ir::Type type, int inner_axis);

/// A `swizzled_layout` in which rows that are eight apart differ in their banks too.
SharedLayout twice_swizzled_layout(ir::Type type, int inner_axis);

/// As `swizzled_layout`, for 32-bit elements that only threads reach. mma.sync's operand may then
/// be read across K, 32 bytes from each of four rows, so neighbouring rows swap whole pairs of
/// pieces.
SharedLayout pairwise_swizzled_layout(ir::Type type, int inner_axis);

/// As `swizzled_layout`, for 64 banks: two rows of 128 bytes fill them, so it takes the next three
/// bits of a row's number, in the order that also parts the rows of a transposing read.
SharedLayout widely_swizzled_layout(ir::Type type, int inner_axis);

/// How many bytes each lane moves, if waves copy the tile to shared memory and `widest` would be
/// possible otherwise. Zero if they cannot.
int wave_copy_bytes(Block block, ir::Type type, int64_t widest);

/// Threads take runs of so many bytes in the order of a `swizzled_layout` with no swizzle.
Layout wave_copy_layout(Block block, ir::Type type, int inner_axis, int bytes);

}  // namespace despina::gpu
