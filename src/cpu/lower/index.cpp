#include "cpu/lower/index.h"

#include <algorithm>
#include <numeric>

namespace despina::cpu {

using ir::Opcode;
using Source = IndexBit::Source;

Order row_major(const ir::Type& type) {
  Order order(type.index_bits());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

Order axis_first(const ir::Type& type, int axis) {
  Order order = row_major(type);
  const auto first = order.begin() + type.axis_shift(axis);
  std::rotate(order.begin(), first, first + type.axis_bits(axis));
  return order;
}

int axis_of_bit(const ir::Type& type, int bit) {
  int axis = 0;
  while ((type.axis_mask(axis) >> bit & 1) == 0) ++axis;
  return axis;
}

Traversal::Traversal(const Order& order, int lane_bits, uint32_t inner_mask)
    : index(order.size()), lane_bits(lane_bits) {
  uint8_t lanes = 0;
  uint8_t inner = 0;
  uint8_t outer = 0;
  for (const int bit : order) {
    if (lanes < lane_bits) {
      index[bit] = {Source::Lane, lanes++};
    } else if ((inner_mask >> bit & 1) != 0) {
      index[bit] = {Source::Inner, inner++};
    } else {
      index[bit] = {Source::Outer, outer++};
    }
  }
  inner_count <<= inner;
  outer_count <<= outer;
}

void Traversal::run(Writer& writer, const std::function<void(const Step&)>& body) const {
  writer.counted(outer_count, [&](const Operand& outer) {
    writer.counted(inner_count, [&](const Operand& inner) { body(at(outer, inner)); });
  });
}

bool has_lanes(const Index& index) {
  return std::ranges::any_of(index, &IndexBit::is_lane);
}

Index at_lane(Index index, bool last) {
  for (IndexBit& bit : index) {
    if (bit.is_lane()) bit = {last ? Source::One : Source::Zero};
  }
  return index;
}

Operand index_value(Writer& writer, const Index& index, const Step& step, int shift) {
  Operand sum = Writer::integer(Kind::I64, 0);
  // The outer loop's share comes first, so that it is added up outside the inner loop.
  for (const Source source : {Source::One, Source::Outer, Source::Inner}) {
    const Operand& counter = source == Source::Outer ? step.outer : step.inner;
    for (int first = 0, length = 1; first < std::ssize(index); first += length) {
      length = 1;
      if (index[first].source != source) continue;
      if (source == Source::One) {
        sum = Writer::integer(Kind::I64, sum.constant.value_or(0) | uint64_t{1} << (first + shift));
        continue;
      }
      const int low = index[first].bit;
      while (first + length < std::ssize(index) &&
             index[first + length] == IndexBit{source, static_cast<uint8_t>(low + length)}) {
        ++length;
      }
      Operand field = writer.binary("lshr", counter, low);
      const int64_t count = source == Source::Outer ? step.outer_count : step.inner_count;
      if (count > int64_t{1} << (low + length)) {
        field = writer.binary("and", field, (int64_t{1} << length) - 1);
      }
      sum = writer.binary("add", sum, writer.binary("shl", field, first + shift));
    }
  }
  return sum;
}

std::vector<int64_t> lane_offsets(const Index& index, int lane_bits, int shift) {
  std::vector<int64_t> offsets(size_t{1} << lane_bits);
  for (size_t place = 0; place < index.size(); ++place) {
    if (!index[place].is_lane()) continue;
    for (int64_t lane = 0; lane < std::ssize(offsets); ++lane) {
      offsets[lane] |= (lane >> index[place].bit & 1) << (place + shift);
    }
  }
  return offsets;
}

bool is_view(Opcode code) {
  return code == Opcode::Broadcast || code == Opcode::Reshape || code == Opcode::Permute ||
         code == Opcode::Join || code == Opcode::Split || code == Opcode::Hint;
}

bool keeps_index(Opcode code) {
  return has(code, ir::Elementwise) || code == Opcode::Reshape || code == Opcode::Hint;
}

Index operand_index(const ir::Function& function, const ir::Op& op, ir::Value result,
                    const Index& index) {
  if (keeps_index(op.code)) return index;
  if (op.code == Opcode::Join) return {index.begin() + 1, index.end()};
  if (op.code == Opcode::Split) {
    Index source = {{result == op.results[0] ? Source::Zero : Source::One}};
    source.insert(source.end(), index.begin(), index.end());
    return source;
  }
  const ir::Type& from = function.type(op.operands[0]);
  const ir::Type& to = function.type(result);
  Index source(from.index_bits());
  for (int axis = 0; axis < from.rank(); ++axis) {
    const int source_axis = op.code == Opcode::Permute ? op.attribute<int>(axis) : axis;
    std::copy_n(index.begin() + to.axis_shift(axis), from.axis_bits(source_axis),
                source.begin() + from.axis_shift(source_axis));
  }
  return source;
}

}  // namespace despina::cpu
