#include "gpu/distribute/elementwise.h"

#include <algorithm>
#include <utility>

#include "gpu/distribute/divide.h"
#include "gpu/distribute/wide_indices.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool spreads(Opcode code) {
  return code == Opcode::Broadcast || code == Opcode::Reshape || code == Opcode::Convert;
}

bool builds_index(Opcode code) {
  return code == Opcode::Add || code == Opcode::Mul || spreads(code);
}

}  // namespace

ElementWriter::ElementWriter(ThreadBuilder& out, const ValueTable& values,
                             const analysis::AccessAnalysis& facts)
    : out_(out),
      values_(values),
      tiles_(values.scheduled),
      facts_(facts),
      ranges_(facts.ranges()),
      definitions_(values.definitions),
      in_address_(analysis::parts_of_addresses(tiles_, builds_index)),
      lookups_(out, values, ranges_) {}

Values ElementWriter::evaluate(const Op& op, Value result) {
  const Layout layout = tiles_.layout(result);
  if (is_view(op.code)) return evaluate_view(op, result, layout);
  if (op.code != Opcode::Iota) return evaluate_elementwise(op, layout);
  const Value first = out_.first_index(layout);
  Values registers(layout.register_count());
  for (uint32_t r = 0; r < registers.size(); ++r) {
    registers[r] = out_.binary(Opcode::Add, first, op.attribute(0) + layout.index_of(r));
  }
  return registers;
}

Values ElementWriter::evaluate_view(const Op& view, Value result, const Layout& layout) {
  const BitMap to_operand = operand_bits(tiles_, view);
  const Layout inner = tiles_.layout(view.operands[0]);
  const int chooser = view.code == Opcode::Join ? layout.selector_of(0) : kNoBit;
  const Values& first = values_.registers(view.operands[0]);
  const Values& last = values_.registers(view.operands.back());
  const uint32_t half = result == view.results[0] ? 0 : 1;
  Values registers(layout.register_count());
  for (uint32_t r = 0; r < registers.size(); ++r) {
    const uint32_t index = layout.index_of(r);
    const uint32_t source = inner.register_of(to_operand.apply(index) | half);
    registers[r] = chooser != kNoBit
                       ? out_.select(out_.thread_bit(chooser), last[source], first[source])
                       : ((index & 1) == 0 ? first : last)[source];
  }
  return registers;
}

Values ElementWriter::evaluate_elementwise(const Op& op, const Layout& layout) {
  const analysis::Range range = ranges_[op.result()];
  if (op.code == Opcode::Constant || range.is_single()) {
    const int64_t bits = op.code == Opcode::Constant ? op.attribute(0) : range.low;
    return {Values(layout.register_count(), out_.constant(tiles_.scalar(op.result()), bits))};
  }
  const auto evaluate_step = [&](const Op& step, Values in) {
    return evaluate_element(step, std::move(in));
  };
  if (Values found = lookups_.look_up(op, evaluate_step); !found.empty()) return found;
  std::vector<const Values*> tiles;
  for (const Value operand : op.operands) tiles.push_back(&values_.registers(operand));
  Values registers(layout.register_count());
  const Runs runs = runs_of(op);
  const uint32_t repeated = layout.register_of(runs.repeating);
  const uint32_t counted = layout.register_of(runs.counting);
  // Setting the bases apart costs about as much as a few wide comparisons.
  const bool are_many = (registers.size() >> std::popcount(repeated)) >= 4;
  const auto narrow = are_many ? narrowed(op, tiles) : std::nullopt;
  if (narrow) tiles = {&narrow->front(), &narrow->back()};
  for (uint32_t r = 0; r < registers.size(); ++r) {
    if ((r & repeated) != 0) {
      registers[r] = registers[r & ~repeated];
    } else if ((r & counted) != 0) {
      const uint32_t rise = extract(layout.index_of(r), runs.counting);
      registers[r] = out_.binary(Opcode::Add, registers[r & ~counted], rise);
    } else {
      Values operands;
      operands.reserve(tiles.size());
      for (const Values* tile : tiles) operands.push_back((*tile)[r]);
      registers[r] = evaluate_element(op, std::move(operands));
    }
  }
  return registers;
}

Value ElementWriter::evaluate_element(const Op& op, Values operands) {
  if (is_division(op.code)) {
    return divide(out_, op.code, {operands[0], ranges_[op.operands[0]]},
                  {operands[1], ranges_[op.operands[1]]});
  }
  const Type type = tiles_.scalar(op.result());
  if (op.code == Opcode::Cmp) return compare(op, std::move(operands));
  if ((op.code == Opcode::SExt || op.code == Opcode::ZExt) && type == Scalar::I64) {
    return extend_index(out_, op.code, {operands[0], ranges_[op.operands[0]]});
  }
  if (op.text.empty()) return out_.make(op.code, type, std::move(operands), op.attributes);
  return out_.add({.code = op.code, .operands = operands, .text = op.text}, {&type, 1})[0];
}

/// Where a tile is longer than a constant bound, whole registers may lie on one side of it.
Value ElementWriter::compare(const Op& op, Values operands) {
  constexpr int kIndexDepth = 6;
  constexpr int kShortIndexBits = 24;
  const Value result = out_.make(op.code, Scalar::I1, std::move(operands), op.attributes);
  const auto is_short = [&](Value tile) {
    return ranges_[tile].lies_in(analysis::Range::of_bits(kShortIndexBits));
  };
  if (!is_integer(tiles_.scalar(op.operands[0])) || !std::ranges::all_of(op.operands, is_short))
    return result;
  const analysis::Range outcome =
      analysis::range_of(out_, result, out_.block.threads(), kIndexDepth);
  return outcome.is_single() ? out_.boolean(outcome.low != 0) : result;
}

std::optional<std::array<Values, 2>> ElementWriter::narrowed(
    const Op& op, const std::vector<const Values*>& tiles) {
  if (op.code != Opcode::Cmp || tiles_.scalar(op.operands[0]) != Scalar::I64) return std::nullopt;
  const auto order = op.attribute<Predicate>(0);
  if (order < Predicate::Lt || order > Predicate::Ge) return std::nullopt;
  const auto side = [&](size_t i) {
    Value index = op.operands[i];
    while (definitions_[index.id] != nullptr && spreads(definitions_[index.id]->code))
      index = definitions_[index.id]->operands[0];
    const bool is_bounded = ranges_[index].lies_in(analysis::Range::of_bits(63));
    return Comparand{*tiles[i], !is_bounded && !in_address_[index.id]};
  };
  return narrow_comparands(out_, out_.block.threads(), side(0), side(1));
}

ElementWriter::Runs ElementWriter::runs_of(const Op& op) const {
  const Type type = tiles_.type(op.result());
  if ((op.code != Opcode::Cmp && !is_division(op.code)) || !type.is_tile()) return {};
  Runs runs;
  for (int axis = 0; axis < type.rank(); ++axis) {
    const analysis::AxisFacts& along = facts_[op.result()].axes[axis];
    runs.repeating |= static_cast<uint32_t>(along.constancy - 1) << type.axis_shift(axis);
    if (along.contiguity > 1)
      runs.counting = static_cast<uint32_t>(along.contiguity - 1) << type.axis_shift(axis);
  }
  if (op.code == Opcode::Cmp || (runs.repeating == 0 && runs.counting == 0)) return runs;
  // A hint may be trusted. But many hold only outside the last tile, and here it costs little not
  // to.
  const auto is_hint = [](const Op& source) { return source.code == Opcode::Hint; };
  return derives_from(definitions_, op.result(), is_hint) ? Runs{} : runs;
}

}  // namespace despina::gpu
