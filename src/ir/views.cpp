#include "ir/views.h"

namespace despina::ir {

bool is_view(Opcode code) {
  return code == Opcode::Broadcast || code == Opcode::Reshape || code == Opcode::Permute ||
         code == Opcode::Hint || code == Opcode::Join || code == Opcode::Split;
}

BitMap operand_bits(const Function& function, const Op& op) {
  const Type result = function.type(op.results[0]);
  const Type source = function.type(op.operands[0]);
  BitMap map;
  const auto map_axes = [&](auto source_axis) {
    for (int axis = 0; axis < result.rank() && source.is_tile(); ++axis) {
      const int from = source_axis(axis);
      map.map_run(result.axis_shift(axis), source.axis_shift(from), source.axis_bits(from));
    }
  };
  switch (op.code) {
    case Opcode::Broadcast: map_axes([](int axis) { return axis; }); break;
    case Opcode::Permute: map_axes([&](int axis) { return op.attribute<int>(axis); }); break;
    case Opcode::Reduce:
    case Opcode::Extract:
      map_axes([&](int axis) { return axis < op.attribute(0) ? axis : axis + 1; });
      break;
    case Opcode::Join: map.map_run(1, 0, source.index_bits()); break;
    case Opcode::Split: map.map_run(0, 1, result.index_bits()); break;
    default: map.map_run(0, 0, result.index_bits()); break;
  }
  return map;
}

Layout operand_layout(const Function& function, const Op& view, const Layout& layout) {
  Layout result = layout.mapped(operand_bits(function, view));
  if (view.code == Opcode::Split) result.registers |= 1;
  return result;
}

}  // namespace despina::ir
