#include "check/interpreter/boxes.h"

#include <bit>
#include <utility>

namespace despina::check::interpreter {

BufferId BoxWriter::resized(BufferId source, int64_t count, size_t room) {
  const BufferId result = code_.add_buffer(room);
  copy(source, result, {{count}, {0, {1}}, {0, {1}}});
  return result;
}

Dense BoxWriter::moved(const ir::Op& op, const std::vector<Dense>& operands,
                       const ir::Type& result) {
  const Dense& source = operands[0];
  if (op.code == ir::Opcode::Concat) return concatenated(operands, op.attribute<int>(0));
  if (op.code == ir::Opcode::Slice) {
    const int axis = op.attribute<int>(0);
    return sliced(source, axis, op.attribute(1), op.attribute(2), result.dim(axis));
  }
  Strided from;
  for (int axis = 0; axis < result.rank(); ++axis) {
    const int origin = op.code == ir::Opcode::Permute ? op.attribute<int>(axis) : axis;
    from.strides.push_back(source.type.dim(origin) == 1 ? 0 : source.type.stride(origin));
  }
  return picked(source, std::move(from), result);
}

std::vector<Dense> BoxWriter::combined(const ir::Op& op, std::vector<Dense> tiles,
                                       const Combine& combine) {
  const int axis = op.attribute<int>(0);
  const int64_t length = tiles[0].type.dim(axis);
  for (int64_t distance = 1; distance < length; distance *= 2) {
    if (op.code == ir::Opcode::Reduce) {
      halve(tiles, axis, combine);
    } else {
      take_in_earlier(op, tiles, distance, combine);
    }
  }
  return tiles;
}

Dense BoxWriter::allocate(const ir::Type& type) {
  return {code_.add_buffer(std::bit_ceil(static_cast<size_t>(type.size()))), type};
}

void BoxWriter::copy(BufferId source, BufferId result, Box box) {
  code_.instructions.push_back(
      {.action = Action::Copy, .inputs = {source}, .output = result, .box = std::move(box)});
}

/// A tile of the elements of `source` that lie at `from`.
Dense BoxWriter::picked(const Dense& source, Strided from, const ir::Type& like) {
  const Dense result = allocate(like);
  copy(source.buffer, result.buffer, {like.shape(), std::move(from), row_major(like)});
  return result;
}

Dense BoxWriter::sliced(const Dense& source, int axis, int64_t start, int64_t step, int64_t count) {
  Strided from = row_major(source.type);
  from.first = start * from.strides[axis];
  from.strides[axis] *= step;
  return picked(source, std::move(from), source.type.with_dim(axis, count));
}

Dense BoxWriter::concatenated(const std::vector<Dense>& parts, int axis) {
  int64_t length = 0;
  for (const Dense& part : parts) length += part.type.dim(axis);
  const Dense result = allocate(parts[0].type.with_dim(axis, length));
  Strided to = row_major(result.type);
  for (const Dense& part : parts) {
    copy(part.buffer, result.buffer, {part.type.shape(), row_major(part.type), to, to.first != 0});
    to.first += part.type.dim(axis) * to.strides[axis];
  }
  return result;
}

/// Of each tile `count` elements from `left` on, and then of each as many from `right` on.
std::vector<Dense> BoxWriter::sides(const std::vector<Dense>& tiles, int axis, int64_t left,
                                    int64_t right, int64_t step, int64_t count) {
  std::vector<Dense> slices;
  for (const int64_t start : {left, right}) {
    for (const Dense& tile : tiles) slices.push_back(sliced(tile, axis, start, step, count));
  }
  return slices;
}

/// Combines neighbours. An odd one at the end waits for a later round.
void BoxWriter::halve(std::vector<Dense>& tiles, int axis, const Combine& combine) {
  const int64_t length = tiles[0].type.dim(axis);
  std::vector<Dense> pairs = combine(sides(tiles, axis, 0, 1, 2, length / 2));
  for (size_t i = 0; i < tiles.size() && length % 2 != 0; ++i)
    pairs[i] = concatenated({pairs[i], sliced(tiles[i], axis, length - 1, 1, 1)}, axis);
  tiles = std::move(pairs);
}

/// Each element takes in the one that is `distance` earlier in the scan.
void BoxWriter::take_in_earlier(const ir::Op& scan, std::vector<Dense>& tiles, int64_t distance,
                                const Combine& combine) {
  const int axis = scan.attribute<int>(0);
  const bool reversed = scan.attribute<bool>(1);
  const int64_t count = tiles[0].type.dim(axis) - distance;
  const int64_t earlier = reversed ? distance : 0;
  const std::vector<Dense> later =
      combine(sides(tiles, axis, earlier, distance - earlier, 1, count));
  for (size_t i = 0; i < tiles.size(); ++i) {
    const Dense kept = sliced(tiles[i], axis, reversed ? count : 0, 1, distance);
    tiles[i] =
        reversed ? concatenated({later[i], kept}, axis) : concatenated({kept, later[i]}, axis);
  }
}

}  // namespace despina::check::interpreter
