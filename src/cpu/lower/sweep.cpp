#include "cpu/lower/sweep.h"

#include <algorithm>
#include <bit>
#include <set>

#include "cpu/lower/access.h"

namespace despina::cpu {

using ir::Op;
using ir::Opcode;
using ir::Value;
using ir::Values;

namespace {

/// A loop with fewer operations takes two registers a step, which hides latencies and its own cost.
constexpr int kLightBody = 64;
/// Below this, a vector rather spans several rows than stays within one.
constexpr int kFewestRowBits = 2;

bool is_load(const Lowering& k, Value value) {
  return k.definitions[value.id] != nullptr && k.definition(value).code == Opcode::Load;
}

bool is_pending(const Lowering& k, Value value) {
  return std::ranges::find(k.pending, value) != k.pending.end();
}

/// Whether a loop that runs in `order` would walk across the rows of a load.
bool crosses_rows(const Lowering& k, Value load, const Order& order) {
  const std::optional<int> axis = contiguous_axis(k, k.definition(load));
  return axis && k.type(load).axis_shift(*axis) != order.front();
}

bool is_rearrangement(const Lowering& k, Value value) {
  if (k.tiles[value.id] || k.fates[value.id] != Fate::Fused) return false;
  const Op& op = k.definition(value);
  const bool fits =
      op.code == Opcode::Permute || op.code == Opcode::Reshape || op.code == Opcode::Hint;
  return fits && k.type(op.operands[0]).is_tile();
}

/// The same memory as the result of a Permute, Reshape or Hint.
Tile rearranged(const Lowering& k, Tile tile, Value result) {
  Index numbered(tile.order.size());
  for (size_t bit = 0; bit < numbered.size(); ++bit) numbered[bit].bit = static_cast<uint8_t>(bit);
  const Index source = operand_index(k.function, k.definition(result), result, numbered);
  for (int& bit : tile.order) bit = source[bit].bit;
  tile.type = k.type(result);
  return tile;
}

/// Whether a tile is best computed in an order of its own, and then copied to `order`.
bool needs_copy(const Lowering& k, Value value, const Order& order) {
  for (; is_rearrangement(k, value); value = k.definition(value).operands[0]) {
    if (k.definition(value).code == Opcode::Permute) return true;
  }
  return k.tiles[value.id] || (is_load(k, value) && crosses_rows(k, value, order));
}

Tile compute_tile(Lowering& k, Value value, std::optional<Order> order) {
  Sweep sweep(k, {.values = {value}, .order = std::move(order)});
  Tile tile = k.scratch.allocate(k.type(value), sweep.order());
  sweep.also_write(value, tile);
  sweep.run([](Elements&) {});
  return tile;
}

}  // namespace

/// What the values of a sweep are computed from.
struct Sweep::Cone {
  Values elsewhere;  ///< Pending tiles that are needed at other indices than the sweep's own.
  Values loads;
  Values kept;
  Values stored;
  int operations = 0;
};

Sweep::Cone Sweep::survey(const Request& request) const {
  Cone cone;
  std::set<std::pair<Value, bool>> seen;
  const std::function<void(Value, bool)> reach = [&](Value value, bool in_step) {
    if (!k_.type(value).is_tile() || !seen.insert({value, in_step}).second) return;
    if (k_.tiles[value.id]) {
      if (in_step) cone.stored.push_back(value);
      return;
    }
    const Op& op = k_.definition(value);
    const bool kept = k_.fates[value.id] != Fate::Fused;
    if (kept || op.code == Opcode::Load) {
      ensure(is_pending(k_, value), "a tile is needed again but was not kept");
      if (!in_step) return cone.elsewhere.push_back(value);
      if (kept) cone.kept.push_back(value);
      if (op.code == Opcode::Load) cone.loads.push_back(value);
    }
    if (in_step && !is_view(op.code) && op.code != Opcode::Constant) {
      cone.operations += has(op.code, ir::Costly) ? 8 : 1;
    }
    for (const Value operand : op.operands) reach(operand, in_step && keeps_index(op.code));
  };
  for (const Value value : request.values) reach(value, true);
  if (request.store != nullptr) {
    reach(request.store->operands[0], false);
    reach(request.store->operands[1], false);
  }
  return cone;
}

Order Sweep::preferred_order(const Cone& cone) const {
  int fastest = 0;
  if (!cone.stored.empty() && shape_.size() > 1) fastest = k_.tiles[cone.stored[0].id].order[0];
  for (const Value load : cone.loads) {
    const std::optional<int> axis = contiguous_axis(k_, k_.definition(load));
    fastest = axis ? k_.type(load).axis_shift(*axis) : 0;
    if (axis) break;
  }
  if (fastest == 0) return row_major(shape_);
  const int axis = axis_of_bit(shape_, fastest);
  return shape_.axis_shift(axis) == fastest ? axis_first(shape_, axis) : row_major(shape_);
}

/// The pending tiles that need loops of their own before this one.
Values Sweep::obstacles(const Request& request, const Cone& cone) const {
  if (!cone.elsewhere.empty()) return cone.elsewhere;
  Values found;
  for (const Value load : cone.loads) {
    // Only between contiguous accesses is it cheap to find out whether they overlap.
    const bool may_be_overwritten =
        request.store != nullptr &&
        !(contiguous_axis(k_, *request.store) && contiguous_axis(k_, k_.definition(load)));
    if (may_be_overwritten || crosses_rows(k_, load, order_)) found.push_back(load);
  }
  if (request.store == nullptr) return found;
  for (const Value value : k_.pending) {
    if (is_load(k_, value) && std::ranges::count(cone.loads, value) == 0) found.push_back(value);
  }
  return found;
}

int Sweep::choose_lane_bits(const Request& request, const Cone& cone) const {
  if (request.scalar || order_.empty()) return 0;
  const int one_register = std::countr_zero(static_cast<unsigned>(std::max(k_.target.lanes(), 8)));
  int bits = one_register + (cone.operations <= kLightBody ? 1 : 0);

  const auto fit = [&](const Op& access, int pieces_bits) {
    const std::optional<int> axis = contiguous_axis(k_, access);
    bits = std::min(bits, axis ? contiguous_bits(k_, access, *axis) + pieces_bits : one_register);
  };
  for (const Value load : cone.loads) fit(k_.definition(load), 1);
  if (request.store != nullptr) fit(*request.store, 0);

  const bool is_global = !cone.loads.empty() || request.store != nullptr;
  // Keeping to one row leaves what belongs to the row a scalar.
  const int row_bits = shape_.axis_bits(axis_of_bit(shape_, order_.front()));
  if (row_bits >= (is_global ? kFewestRowBits : one_register)) {
    bits = std::min(bits, row_bits);
  } else {
    bits = std::min(bits, one_register);
  }
  return std::min(bits, shape_.index_bits());
}

/// Makes a copy in a better order of each stored tile whose lanes would lie far apart.
void Sweep::transpose_operands(const Request& request) {
  std::set<std::pair<Value, Index>> seen;
  const std::function<void(Value, const Index&)> reach = [&](Value value, const Index& index) {
    if (!has_lanes(index) || !seen.insert({value, index}).second) return;
    if (const Tile& tile = k_.tiles[value.id]) {
      if (tile.is_near(index, traversal_->lane_bits) || transposed_.contains(value)) return;
      Order order = row_major(tile.type);
      std::ranges::stable_sort(order, {}, [&](int bit) { return index[bit]; });
      std::ranges::stable_partition(order, [&](int bit) { return index[bit].is_lane(); });
      transposed_[value] = k_.scratch.allocate(tile.type, order);
      return k_.scratch.copy(tile, transposed_[value]);
    }
    const Op& op = k_.definition(value);
    if (op.code == Opcode::Load || op.operands.empty()) return;
    const Index source = operand_index(k_.function, op, value, index);
    for (const Value operand : op.operands) reach(operand, source);
  };
  for (const Value value : request.values) reach(value, index());
}

Sweep::Sweep(Lowering& lowering, const Request& request)
    : k_(lowering), shape_(lowering.type(request.values.front())) {
  Cone cone;
  for (bool settled = false; !settled;) {
    cone = survey(request);
    order_ = request.order ? *request.order : preferred_order(cone);
    const Values first = obstacles(request, cone);
    for (const Value value : first) {
      if (is_pending(k_, value)) tile_of(k_, value);
    }
    settled = first.empty();
  }

  uint32_t inner_mask = 0;
  if (request.inner_axis) {
    inner_mask = shape_.axis_mask(*request.inner_axis);
  } else if (!order_.empty()) {
    inner_mask = shape_.axis_mask(axis_of_bit(shape_, order_.front()));
  }
  traversal_.emplace(order_, choose_lane_bits(request, cone), inner_mask);
  transpose_operands(request);

  loads_ = cone.loads;
  for (const Value value : cone.kept) {
    outputs_.emplace_back(value, k_.scratch.allocate(k_.type(value), order_));
  }
  const int64_t steps = request.scalar ? shape_.size() : 1 + shape_.size() / k_.target.lanes();
  const int64_t work = steps * (cone.operations + 2);
  k_.manifest.work += work;
  k_.scratch.begin_phase();
  for (const Value load : loads_) k_.prefetcher.observe(k_, k_.definition(load));
  if (loads_.empty() && request.store == nullptr) streams_ = k_.prefetcher.claim(k_, work);
  k_.scratch.begin_phase();
}

void Sweep::also_write(Value value, const Tile& tile) {
  std::erase_if(outputs_, [&](const auto& output) { return output.first == value; });
  outputs_.emplace_back(value, tile);
}

void Sweep::visit(const Step& step, const std::function<void(Elements&)>& body) {
  Elements elements(k_, step);
  elements.transposed_ = &transposed_;
  if (!streams_.empty()) {
    const Operand row = k_.writer.binary("mul", step.outer, step.inner_count);
    Prefetcher::fetch(k_.writer, streams_, k_.writer.binary("add", row, step.inner),
                      step.outer_count * step.inner_count);
  }
  Operands results;
  for (const auto& [value, tile] : outputs_) results.push_back(elements.at(value, index()));
  body(elements);
  for (size_t i = 0; i < results.size(); ++i) {
    k_.scratch.write(outputs_[i].second, index(), step, results[i]);
  }
}

void Sweep::finish() {
  for (const auto& [value, tile] : outputs_) {
    if (std::erase(k_.pending, value) != 0) k_.tiles[value.id] = tile;
  }
  for (const Value load : loads_) std::erase(k_.pending, load);
}

void Sweep::run(const std::function<void(Elements&)>& body) {
  traversal_->run(k_.writer, [&](const Step& step) { visit(step, body); });
  finish();
}

// ---- Whole tiles ----

void defer(Lowering& k, const Op& op) {
  for (const Value result : op.results) {
    const Fate fate = k.fates[result.id];
    if (fate == Fate::Unused || (fate == Fate::Fused && op.code != Opcode::Load)) continue;
    k.pending.push_back(result);
    if (fate == Fate::KeptAtOnce) tile_of(k, result);
  }
}

Tile find_tile(const Lowering& k, Value value) {
  if (!is_rearrangement(k, value)) return k.tiles[value.id];
  const Tile source = find_tile(k, k.definition(value).operands[0]);
  return source ? rearranged(k, source, value) : source;
}

Tile tile_of(Lowering& k, Value value) {
  if (k.tiles[value.id]) return k.tiles[value.id];
  if (!is_rearrangement(k, value)) return compute_tile(k, value, std::nullopt);
  return rearranged(k, tile_of(k, k.definition(value).operands[0]), value);
}

Tile tile_of(Lowering& k, Value value, const Order& order) {
  if (!needs_copy(k, value, order)) return compute_tile(k, value, order);
  Tile tile = tile_of(k, value);
  if (tile.order == order) return tile;
  Tile copy = k.scratch.allocate(tile.type, order);
  k.scratch.copy(tile, copy);
  return copy;
}

void write_tile(Lowering& k, Value value, const Tile& target) {
  if (is_pending(k, value) || needs_copy(k, value, target.order)) {
    return k.scratch.copy(tile_of(k, value), target);
  }
  Sweep sweep(k, {.values = {value}, .order = target.order});
  sweep.also_write(value, target);
  sweep.run([](Elements&) {});
}

void finish_loads(Lowering& k) {
  for (const Value value : Values(k.pending)) {
    if (is_load(k, value) && is_pending(k, value)) tile_of(k, value);
  }
}

void finish_pending(Lowering& k) {
  // The latest comes first, since its loop may take in earlier ones.
  while (!k.pending.empty()) tile_of(k, k.pending.back());
}

}  // namespace despina::cpu
