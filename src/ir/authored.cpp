#include "ir/authored.h"

namespace despina::ir {

int64_t padded(int64_t offset, std::span<const Padding> paddings) {
  int64_t sum = offset;
  for (const auto& [shift, bytes] : paddings) sum += (offset >> shift) * bytes;
  return sum;
}

Layout pinned_layout(const Op& pin, const Type& tile) {
  Layout layout;
  for (size_t t = 0; t < layout.thread.size(); ++t) {
    layout.thread[t] = pin.attribute<int8_t>(kPinThreads + t);
  }
  layout.fragment = {pin.attribute<int8_t>(kPinFragment), pin.attribute<int8_t>(kPinFragment + 1)};
  layout.fill_registers(tile.index_bits());
  return layout;
}

std::span<const int64_t> offsets_of(const Function& function, const Op& window) {
  return std::span(window.attributes)
      .subspan(kWindowOffsets, function.type(window.result()).index_bits());
}

std::vector<Padding> paddings_of(const Function& function, const Op& window) {
  std::vector<Padding> paddings;
  const size_t first = kWindowOffsets + offsets_of(function, window).size();
  for (size_t i = first; i < window.attributes.size(); i += 2) {
    paddings.push_back({window.attribute<int>(i), window.attribute<int>(i + 1)});
  }
  return paddings;
}

const Op* window_of(const std::vector<const Op*>& definitions, Value view) {
  const Op* stage = definitions[view.id];
  if (stage == nullptr || stage->code != Opcode::Stage) return nullptr;
  const Op* buffer = definitions[stage->operands[0].id];
  return buffer != nullptr && buffer->code == Opcode::Window ? buffer : nullptr;
}

bool describes_map(const Function& function, const Op& op, size_t base) {
  const auto number = static_cast<size_t>(op.attributes.back());
  if (number >= function.tensor_maps.size()) return false;
  const TensorMap& map = function.tensor_maps[number];
  const size_t rank = map.axes.size();
  if (!map.is_described || op.operands.size() != base + 2 * rank) return false;
  for (size_t field = 0; field < 2 * rank; ++field) {
    const Scalar later = field <= rank ? Scalar::I32 : Scalar::I64;
    if (function.type(op.operands[base + field]) != (field == 0 ? Scalar::Ptr : later))
      return false;
  }
  return true;
}

Value rows_of(const Function& function, const Op& op) {
  if (op.code != Opcode::BoxLoad && op.code != Opcode::BoxStore) return {};
  const Value row = op.operands[op.operands.size() - 2];
  return function.type(row).is_in_registers() ? row : Value{};
}

bool copies_rows(const Function& function, const Op& op) {
  if (op.code != Opcode::TensorLoad && op.code != Opcode::TensorStore) return false;
  const TensorMap& map = function.tensor_maps[op.attribute(2)];
  const size_t coordinates = op.operands.size() - (op.code == Opcode::TensorLoad ? 3 : 2);
  return map.axes.size() == 2 && map.axes[1].box == 1 && coordinates == 1 + kRowsInCopy;
}

bool is_by_leader(const Op& op) {
  if (op.code == Opcode::TmemMultiply || op.code == Opcode::TmemCopy) return true;
  if (op.code == Opcode::Cancel || op.code == Opcode::BoxDescribe) return true;
  if (op.code == Opcode::Signal) {
    const auto kind = op.attribute<SignalKind>(0);
    return kind != SignalKind::Wait && kind != SignalKind::Track;
  }
  return op.code == Opcode::BoxLoad || op.code == Opcode::BoxStore || op.code == Opcode::BoxWait;
}

}  // namespace despina::ir
