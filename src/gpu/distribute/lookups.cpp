#include "gpu/distribute/lookups.h"

#include <algorithm>

namespace despina::gpu {

using namespace ir;

namespace {

/// Chains are followed recursively.
constexpr int kLongestChain = 200;

}  // namespace

Lookups::Lookups(ThreadBuilder& out, const ValueTable& values,
                 const analysis::RangeAnalysis& ranges)
    : out_(out), values_(values), ranges_(ranges) {
  walk(values.scheduled.body, [&](const Op& op) { trace(op); });
}

void Lookups::trace(const Op& op) {
  const Function& tiles = values_.scheduled;
  Value code;
  int depth = 0;
  // A product stays where a sum can still take it in, however many elements a thread has.
  bool has_one_code =
      has(op.code, Elementwise) && op.code != Opcode::LibCall && op.code != Opcode::FMul;
  for (const Value operand : op.operands) {
    const Op* source = values_.definitions[operand.id];
    if (source != nullptr && source->code == Opcode::Constant) continue;
    const auto found = traced_.find(operand);
    has_one_code &= found != traced_.end() && (!code || found->second.code == code);
    if (!has_one_code) break;
    code = found->second.code;
    depth = std::max(depth, found->second.depth + 1);
  }
  if (has_one_code && code && depth < kLongestChain) {
    traced_[op.result()] = {code, depth};
    return;
  }
  for (const Value operand : op.operands) {
    if (traced_.contains(operand)) traced_[operand].is_wanted = true;
  }
  for (const Value result : op.results) {
    const Type type = tiles.type(result);
    if (op.code == Opcode::Constant || !type.is_in_registers() || !is_integer(type.scalar()))
      continue;
    if (ranges_[result].lies_in({0, out_.block.lanes() - 1})) traced_[result] = {result};
  }
}

void Lookups::collect(Value tile, Value code, std::vector<const Op*>& steps) const {
  const Op* op = values_.definitions[tile.id];
  if (tile == code || std::ranges::count(steps, op) != 0) return;
  for (const Value operand : op->operands) collect(operand, code, steps);
  steps.push_back(op);
}

Values Lookups::look_up(const Op& op, const Evaluator& evaluate) {
  const Function& tiles = values_.scheduled;
  const Tuning& tuning = out_.target.tuning();
  const auto found = traced_.find(op.result());
  if (found == traced_.end() || !found->second.is_wanted) return {};
  const Value code = found->second.code;
  const int width = bit_width(tiles.scalar(op.result()));
  if (width == 1 || width > 32 || tiles.layout(code).register_count() < tuning.fewest_lookups)
    return {};
  std::vector<const Op*> steps;
  collect(op.result(), code, steps);
  if (std::ranges::count(steps, Opcode::Select, &Op::code) < tuning.fewest_table_choices) return {};

  // Lanes beyond the code's range hold entries that nobody asks for.
  const Value lane = out_.binary(Opcode::And, out_.thread_id(), out_.block.lanes() - 1);
  std::map<Value, Value> entries = {{code, out_.resize(lane, tiles.scalar(code))}};
  for (const Op* step : steps) {
    Values operands;
    for (const Value operand : step->operands) operands.push_back(entries.at(operand));
    entries[step->result()] = step->code == Opcode::Constant
                                  ? out_.constant(tiles.scalar(step->result()), step->attribute(0))
                                  : evaluate(*step, std::move(operands));
  }
  Values registers;
  for (const Value index : values_.registers(code)) {
    const Value source = out_.resize(index, Scalar::I32);
    registers.push_back(out_.shuffle(ShuffleKind::Index, entries.at(op.result()), source));
  }
  return registers;
}

}  // namespace despina::gpu
