#pragma once

#include <functional>
#include <vector>

#include "check/interpreter/code.h"

// Instructions for tiles of any shape. They copy boxes of elements by strides, and so have nothing
// in common with the pieces into which the compiler cuts such tiles.

namespace despina::check::interpreter {

/// A tile that is stored whole, in row-major order, at the start of a power of two of elements.
struct Dense {
  BufferId buffer = 0;
  ir::Type type;
};

class BoxWriter {
 public:
  /// Applies a region to left and then right tiles of one shape, and gives tiles of that shape.
  using Combine = std::function<std::vector<Dense>(const std::vector<Dense>&)>;

  explicit BoxWriter(Code& code) : code_(code) {}

  /// A buffer of `room` elements: the first `count` of `source`, and then zeros.
  BufferId resized(BufferId source, int64_t count, size_t room);

  /// For a Broadcast, a Permute, a Slice or a Concat.
  Dense moved(const ir::Op& op, const std::vector<Dense>& operands, const ir::Type& result);

  /// For a Reduce, whose results keep their axis, or a Scan.
  std::vector<Dense> combined(const ir::Op& op, std::vector<Dense> tiles, const Combine& combine);

 private:
  Dense allocate(const ir::Type& type);
  void copy(BufferId source, BufferId result, Box box);
  Dense picked(const Dense& source, Strided from, const ir::Type& like);
  Dense sliced(const Dense& source, int axis, int64_t start, int64_t step, int64_t count);
  Dense concatenated(const std::vector<Dense>& parts, int axis);
  std::vector<Dense> sides(const std::vector<Dense>& tiles, int axis, int64_t left, int64_t right,
                           int64_t step, int64_t count);
  void halve(std::vector<Dense>& tiles, int axis, const Combine& combine);
  void take_in_earlier(const ir::Op& scan, std::vector<Dense>& tiles, int64_t distance,
                       const Combine& combine);

  Code& code_;
};

}  // namespace despina::check::interpreter
