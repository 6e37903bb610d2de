#include <algorithm>

#include "cpu/lower/access.h"
#include "cpu/lower/lanes.h"
#include "cpu/lower/services.h"
#include "cpu/lower/sweep.h"

namespace despina::cpu {

using ir::Op;
using ir::Opcode;
using ir::Value;

Operand apply(Lowering& k, const Op& op, const Operands& operands) {
  if (op.code == Opcode::LibCall) return call_library(k, op, operands);
  return k.arithmetic.apply(ir::scalar_op(k.function, op), operands);
}

Operand Elements::at(Value value, const Index& index) {
  if (!k_.type(value).is_tile()) return k_.scalars[value.id];
  Operand& known = known_[{value, index}];
  if (!known || !k_.writer.sees(known)) {
    known = k_.tiles[value.id] ? read(value, index) : compute(k_.definition(value), value, index);
    // A load may fill a whole vector with the one element that was asked for.
    if (known.lanes > 1 && !has_lanes(index)) known = k_.writer.lane(known, 0);
  }
  return known;
}

Operand Elements::read(Value value, const Index& index) {
  const Tile& tile = k_.tiles[value.id];
  if (transposed_ != nullptr && !tile.is_near(index, step_.lane_bits)) {
    const auto found = transposed_->find(value);
    if (found != transposed_->end()) return k_.scratch.read(found->second, index, step_);
  }
  return k_.scratch.read(tile, index, step_);
}

/// A vector that is longer than the runs in memory is loaded in halves.
Operand Elements::loaded(const Op& op, const Index& index) {
  const std::optional<int> axis = contiguous_axis(k_, op);
  if (!axis || contiguous_bits(k_, op, *axis) >= step_.lane_bits) {
    return Access(k_, op, *this, index).load();
  }
  Step half = step_;
  const IndexBit top = IndexBit::lane(--half.lane_bits);
  Operands halves;
  for (const IndexBit::Source side : {IndexBit::Source::Zero, IndexBit::Source::One}) {
    Index part = index;
    std::ranges::replace(part, top, IndexBit{side});
    halves.push_back(k_.writer.splat(Elements(k_, half).loaded(op, part), half.lanes()));
  }
  return k_.writer.concatenate(halves[0], halves[1]);
}

Operand Elements::joined(const Op& op, const Index& index) {
  const Index source = operand_index(k_.function, op, op.result(), index);
  const Index side = {index.front()};
  if (side[0].is_fixed()) {
    return at(op.operands[side[0].source == IndexBit::Source::One ? 1 : 0], source);
  }
  const Operand second = side[0].is_lane()
                             ? Writer::integers(Kind::I1, lane_offsets(side, step_.lane_bits))
                             : k_.writer.compare("icmp ne", index_value(k_.writer, side, step_), 0);
  const Operand left = at(op.operands[0], source);
  return k_.writer.select(second, at(op.operands[1], source), left);
}

/// A bound that whole vectors meet or miss changes once in a row, so a branch on it is foreseen,
/// and spares computing its vector.
Operand Elements::selected(const Op& op, const Index& index, const Operands& operands) {
  const Value condition = op.operands[0];
  if (operands[0].lanes == 1 || !Lanes(k_, *this).is_uniform(condition, index)) {
    return apply(k_, op, operands);
  }
  const auto side = [&](const Operand& chosen) {
    return [&] { return Operands{k_.writer.splat(chosen, step_.lanes())}; };
  };
  return k_.writer.branch(at(condition, at_lane(index)), Writer::Odds::Likely, side(operands[1]),
                          side(operands[2]))[0];
}

Operand Elements::compute(const Op& op, Value value, const Index& index) {
  Writer& w = k_.writer;
  if (op.code == Opcode::Load) return loaded(op, index);
  if (op.code == Opcode::Join) return joined(op, index);
  if (op.code == Opcode::Iota) {
    const Operand first = w.cast("trunc", index_value(w, index, step_), Kind::I32);
    return w.binary("add", w.binary("add", first, op.attribute(0)),
                    Writer::integers(Kind::I32, lane_offsets(index, step_.lane_bits)));
  }
  const Index source = operand_index(k_.function, op, value, index);
  if (is_view(op.code)) return at(op.operands[0], source);
  Operands operands;
  for (const Value operand : op.operands) operands.push_back(at(operand, source));
  if (op.code == Opcode::Select) return selected(op, source, operands);
  return apply(k_, op, operands);
}

}  // namespace despina::cpu
