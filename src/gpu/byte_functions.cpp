#include "gpu/byte_functions.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/evaluate.h"
#include "ir/float_formats.h"

namespace despina::gpu {

using namespace ir;

double low_e2m1(uint64_t byte) {
  return e2m1_value(byte);
}

double high_e2m1(uint64_t byte) {
  return e2m1_value(byte >> 4);
}

ByteFunctions::Tables ByteFunctions::every_byte(Value bytes) {
  Tables known;
  std::iota(known[bytes.id].begin(), known[bytes.id].end(), 0);
  return known;
}

const ByteFunctions::Table* ByteFunctions::tabulate(Value value, Tables& known, int depth) const {
  if (const auto found = known.find(value.id); found != known.end()) return &found->second;
  const Op* op = definition_(value);
  if (op == nullptr || !has(op->code, Elementwise) || op->code == Opcode::LibCall || depth == 0) {
    return nullptr;
  }
  Table table{};
  if (op->code == Opcode::Constant) {
    table.fill(op->attribute<uint64_t>(0));
    return &(known[value.id] = table);
  }
  std::array<const uint64_t*, 3> in = {table.data(), table.data(), table.data()};
  for (size_t i = 0; i < op->operands.size(); ++i) {
    const Table* operand = tabulate(op->operands[i], known, depth - 1);
    if (operand == nullptr) return nullptr;
    in.at(i) = operand->data();
  }
  evaluate_each(scalar_op(function_, *op), in[0], in[1], in[2], table.data(), table.size());
  return &(known[value.id] = table);
}

bool ByteFunctions::means(Value value, Tables& known, ByteMeaning meaning) const {
  const Table* table = tabulate(value, known);
  for (uint64_t byte = 0; table != nullptr && byte < table->size(); ++byte) {
    const double given = float_value(table->at(byte), function_.scalar(value));
    const double meant = meaning(byte);
    const bool is_equal = given == meant && std::signbit(given) == std::signbit(meant);
    if (!is_equal && !(std::isnan(given) && std::isnan(meant))) return false;
  }
  return table != nullptr;
}

/// The first operand that is no constant, if each element comes from the same one of it.
Value ByteFunctions::step_back(Value value) const {
  const Op* op = definition_(value);
  if (op == nullptr || !has(op->code, Elementwise)) return {};
  for (const Value operand : op->operands) {
    const Op* source = definition_(operand);
    if (source == nullptr || source->code != Opcode::Constant) return operand;
  }
  return {};
}

Values ByteFunctions::bytes_behind(Value value) const {
  Values sources;
  for (int depth = 0; value && depth < kLongestDecoding; ++depth, value = step_back(value)) {
    if (bit_width(function_.scalar(value)) == 8) sources.push_back(value);
  }
  std::ranges::reverse(sources);
  return sources;
}

Value ByteFunctions::source_of(Value value, ByteMeaning meaning) const {
  for (const Value bytes : bytes_behind(value)) {
    Tables known = every_byte(bytes);
    if (means(value, known, meaning)) return bytes;
  }
  return {};
}

const Op* ByteFunctions::view_behind(Value value) const {
  for (int depth = 0; depth < kLongestDecoding && step_back(value); ++depth) {
    value = step_back(value);
  }
  return definition_(value);
}

}  // namespace despina::gpu
