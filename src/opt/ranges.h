#pragma once

#include <cstdint>
#include <vector>

#include "opt/folder.h"

namespace despina::opt {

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

/// A range for every integer of a function in Tile IR. Unlike the access analysis it allows for
/// arithmetic that wraps, with one exception: a program's first index, such as `program_id(0) *
/// 1024`, is taken not to overflow if it is part of an address.
class RangeAnalysis {
 public:
  explicit RangeAnalysis(const ir::Function& function);

  /// Says nothing of floats and pointers.
  Range operator[](ir::Value value) const { return ranges_[value.id]; }

 private:
  std::vector<Range> ranges_;
};

/// The range of an integer in Thread IR that is being built, judged by the operations up to `depth`
/// before it, in any of the first `threads` threads.
Range range_of(const Folder& built, ir::Value value, int threads, int depth);

}  // namespace despina::opt
