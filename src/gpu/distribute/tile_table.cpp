#include "gpu/distribute/tile_table.h"

#include <algorithm>
#include <utility>

#include "gpu/distribute/convert.h"
#include "gpu/distribute/divide.h"
#include "gpu/distribute/wide_indices.h"

namespace despina::gpu {

using namespace ir;

namespace {

bool spreads(Opcode code) {
  return code == Opcode::Broadcast || code == Opcode::Reshape;
}

bool builds_index(Opcode code) {
  return code == Opcode::Add || code == Opcode::Mul || spreads(code);
}

}  // namespace

TileTable::TileTable(ThreadBuilder& out, const Function& tiles, const Staging& staging,
                     const analysis::AccessAnalysis& facts, const Assignment& assignment)
    : out_(out),
      tiles_(tiles),
      staging_(staging),
      facts_(facts),
      assignment_(assignment),
      ranges_(tiles),
      definitions_(definitions(tiles)),
      in_address_(analysis::parts_of_addresses(tiles, builds_index)),
      entries_(tiles.types.size()) {}

void TileTable::define(Value value, const Layout& layout, Values registers) {
  entries_[value.id].clear();
  remember(value, layout, std::move(registers));
}

const Values& TileTable::remember(Value value, const Layout& layout, Values registers) {
  const int depth = out_.depth();
  if (std::ssize(remembered_at_) <= depth) remembered_at_.resize(depth + 1);
  remembered_at_[depth].push_back(value);
  entries_[value.id].push_back({layout, depth, &storage_.emplace_back(std::move(registers))});
  return storage_.back();
}

void TileTable::leave_region() {
  const int depth = out_.depth();
  for (; std::ssize(remembered_at_) > depth + 1; remembered_at_.pop_back()) {
    for (const Value value : remembered_at_.back()) {
      std::erase_if(entries_[value.id], [&](const Entry& entry) { return entry.depth > depth; });
    }
  }
}

const Values& TileTable::get(Value value, const Layout& layout) {
  for (const Entry& entry : entries_[value.id]) {
    if (entry.layout == layout) return *entry.registers;
  }
  if (assignment_.on_demand[value.id]) {
    const Op& op = *definitions_[value.id];
    const Location user = out_.location();
    out_.set_location(op.location);
    Values registers = evaluate(op, value, layout);
    out_.set_location(user);
    return remember(value, layout, std::move(registers));
  }
  ensure(!entries_[value.id].empty(), "a value is used before it is defined");
  const Entry home = entries_[value.id].front();
  // No lower than its definition, where the entry would outlive the value.
  const int depth = std::max(out_.invariant_depth(*home.registers), home.depth);
  const ThreadBuilder::Outside outside_loops(out_, depth);
  return remember(value, layout, convert(out_, *home.registers, home.layout, layout));
}

Layout TileTable::home_of(Value value) const {
  if (!assignment_.on_demand[value.id]) return entries_[value.id].front().layout;
  const Type type = tiles_.type(value);
  return blocked_layout(out_.block, type, last_long_axis(type), 1);
}

Values TileTable::evaluate(const Op& op, Value result, const Layout& layout) {
  if (is_view(op.code)) return evaluate_view(op, result, layout);
  if (op.code == Opcode::Staged) {
    return load_shared(out_, slot_of(op.attribute<int>(0), op.operands[0]), layout);
  }
  if (op.code != Opcode::Iota) return evaluate_elementwise(op, layout);
  const Value first = out_.first_index(layout);
  Values registers(layout.register_count());
  for (uint32_t r = 0; r < registers.size(); ++r) {
    registers[r] = out_.binary(Opcode::Add, first, op.attribute(0) + layout.index_of(r));
  }
  return registers;
}

Values TileTable::evaluate_view(const Op& view, Value result, const Layout& layout) {
  const BitMap to_operand = operand_bits(tiles_, view);
  const Layout inner = operand_layout(tiles_, view, layout);
  const int chooser = view.code == Opcode::Join ? layout.selector_of(0) : kNoBit;
  const bool picks_half = chooser != kNoBit && view.operands[0] != view.operands[1];
  for (const Value half : view.operands) {
    // Halves that must move go joined, lest each thread fetch both to keep one.
    const Layout& home = assignment_.of_value[half.id];
    if (!picks_half || home == Layout{} || home == inner) continue;
    Layout joined = home.mapped(to_operand.inverse());
    joined.registers |= 1;
    return convert(out_, evaluate_view(view, result, joined), joined, layout);
  }
  const Values& first = get(view.operands[0], inner);
  const Values& last = get(view.operands.back(), inner);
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

Values TileTable::evaluate_elementwise(const Op& op, const Layout& layout) {
  const analysis::Range range = ranges_[op.result()];
  if (op.code == Opcode::Constant || range.is_single()) {
    const int64_t bits = op.code == Opcode::Constant ? op.attribute(0) : range.low;
    return {Values(layout.register_count(), out_.constant(tiles_.scalar(op.result()), bits))};
  }
  std::vector<const Values*> tiles;
  for (const Value operand : op.operands) tiles.push_back(&get(operand, layout));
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

Value TileTable::evaluate_element(const Op& op, Values operands) {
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
Value TileTable::compare(const Op& op, Values operands) {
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

std::optional<std::array<Values, 2>> TileTable::narrowed(const Op& op,
                                                         const std::vector<const Values*>& tiles) {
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

TileTable::Runs TileTable::runs_of(const Op& op) const {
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

SharedTile TileTable::slot_of(int buffer, Value slot) {
  const StagedBuffer& staged = staging_[buffer];
  const Value offset = out_.binary(Opcode::Mul, scalar(slot), staged.slot_bytes());
  return {buffer, out_.binary(Opcode::Add, out_.buffer_base(buffer), offset),
          (staged.is_transposed ? twice_swizzled_layout : swizzled_layout)(staged.type,
                                                                           staged.inner_axis),
          staged.type.scalar()};
}

SharedMatrix TileTable::matrix_of(Value value) {
  const MatrixSource source = matrix_source(tiles_, definitions_, value);
  const Op& read = *definitions_[source.value.id];
  ensure(read.code == Opcode::Staged, "a dot's operand was not staged");
  SharedTile tile = slot_of(read.attribute<int>(0), read.operands[0]);
  tile.layout = tile.layout.through(source.bits);
  const StagedBuffer& staged = staging_[tile.buffer];
  const int row_bytes = swizzled_row_bytes(staged.type, staged.inner_axis);
  const auto rows = static_cast<int>(staged.type.size() / staged.type.dim(staged.inner_axis));
  return {tile, row_bytes, rows * row_bytes};
}

}  // namespace despina::gpu
