#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/folder.h"

namespace despina::analysis {

/// The values that every element of an integer may have, read as signed; so true is -1.
struct Range {
  int64_t low = 0;
  int64_t high = 0;

  static Range of_bits(int bits) {
    const auto high = static_cast<int64_t>((uint64_t{1} << (bits - 1)) - 1);
    return {~high, high};
  }

  bool is_single() const { return low == high; }
  bool is_non_negative() const { return low >= 0; }
  bool lies_in(Range other) const { return low >= other.low && high <= other.high; }
};

/// A range for every integer of a function in Tile IR. It allows for arithmetic that wraps.
class RangeAnalysis {
 public:
  explicit RangeAnalysis(const ir::Function& function);

  /// Says nothing of floats and pointers.
  Range operator[](ir::Value value) const { return ranges_[value.id]; }
  /// Whether it is sure that the operation which gives the value does not overflow.
  bool fits(ir::Value value) const { return fits_[value.id]; }

 private:
  std::vector<Range> ranges_;
  std::vector<bool> fits_;
};

/// The results of binary arithmetic on that many bits, or nothing if it may wrap or divide by zero.
std::optional<Range> result_range(ir::Opcode code, Range a, Range b, int bits);

/// The range of an integer in Thread IR that is being built, judged by the operations up to `depth`
/// before it, in any of the first `threads` threads.
Range range_of(const ir::Folder& built, ir::Value value, int threads, int depth);

}  // namespace despina::analysis
