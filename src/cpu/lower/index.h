#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "cpu/lower/writer.h"
#include "despina/ir/function.h"

// Every dimension is a power of two, so a change of shape only rearranges the bits of an element's
// flat index, and so does a layout in memory. A loop over a tile is then a choice, for each bit, of
// where it comes from.

namespace despina::cpu {

struct IndexBit {
  enum class Source : uint8_t { Zero, One, Lane, Inner, Outer };

  Source source = Source::Zero;
  uint8_t bit = 0;  ///< Of the lane's number, or of the inner or outer loop's counter.

  static IndexBit lane(int bit) { return {Source::Lane, static_cast<uint8_t>(bit)}; }

  bool is_lane() const { return source == Source::Lane; }
  bool is_fixed() const { return source < Source::Lane; }
  friend auto operator<=>(const IndexBit&, const IndexBit&) = default;
};

/// The lowest bit comes first.
using Index = std::vector<IndexBit>;

/// The bits of a flat index, from the one that changes fastest to the slowest.
using Order = std::vector<int>;

/// One step of a pair of loops: what the bits of an Index stand for.
struct Step {
  int lane_bits = 0;
  int64_t inner_count = 1;
  int64_t outer_count = 1;
  Operand inner;
  Operand outer;

  int lanes() const { return 1 << lane_bits; }
};

Order row_major(const ir::Type& type);
/// Row-major, but for `axis`, which changes fastest.
Order axis_first(const ir::Type& type, int axis);
/// The axis that owns a bit of the flat index.
int axis_of_bit(const ir::Type& type, int bit);

/// A walk over a whole tile.
struct Traversal {
  /// The first `lane_bits` of `order` are lanes. Of the others, those in `inner_mask` are counted
  /// by the inner loop.
  Traversal(const Order& order, int lane_bits, uint32_t inner_mask);

  Step at(const Operand& outer, const Operand& inner) const {
    return {lane_bits, inner_count, outer_count, inner, outer};
  }
  /// Writes the two loops.
  void run(Writer& writer, const std::function<void(const Step&)>& body) const;

  Index index;
  int lane_bits;
  int64_t inner_count = 1;
  int64_t outer_count = 1;
};

bool has_lanes(const Index& index);
/// The index of the first lane, or of the last.
Index at_lane(Index index, bool last = false);

/// The index of the first lane as an i64, shifted left.
Operand index_value(Writer& writer, const Index& index, const Step& step, int shift = 0);
/// What each lane adds to that.
std::vector<int64_t> lane_offsets(const Index& index, int lane_bits, int shift = 0);

/// Whether the operation only rearranges elements.
bool is_view(ir::Opcode code);
/// Whether each element of the result comes from those at the same flat index.
bool keeps_index(ir::Opcode code);
/// Where the operands of an element-wise operation or a view are read, for an element of `result`.
Index operand_index(const ir::Function& function, const ir::Op& op, ir::Value result,
                    const Index& index);

}  // namespace despina::cpu
