#include "gpu/layout/indexed.h"

#include <algorithm>

namespace despina::gpu {

using namespace ir;

uint32_t often_indexed_bits(const Function& function, const Definitions& definitions,
                            std::span<const Op* const> extractions, const Tuning& tuning) {
  if (extractions.empty()) return 0;
  const auto bits_of_axis = [&](const Op* op) {
    return function.type(op->operands[0]).axis_mask(op->attribute<int>(0));
  };
  const uint32_t bits = bits_of_axis(extractions[0]);
  if (!std::ranges::all_of(extractions, [&](const Op* op) { return bits_of_axis(op) == bits; }))
    return 0;
  if (std::ssize(extractions) >= tuning.many_extractions) return bits;
  // A tile that a loop loads afresh should suit its load instead.
  const std::vector<int> depths = loop_depths(function);
  const auto is_repeated = [&](const Op* op) {
    const Value tile = op->operands[0];
    const bool is_carried = definitions[tile.id] == nullptr;
    return is_carried || depths[op->operands[1].id] > depths[tile.id];
  };
  return std::ranges::any_of(extractions, is_repeated) ? bits : 0;
}

std::optional<Layout> indexed_layout(Block block, Type tile, uint32_t indexed, int axis,
                                     int64_t vector, const Tuning& tuning) {
  const bool is_replicated = tile.size() <= tuning.replicated_registers * block.lanes();
  const int thread_bits = is_replicated ? block.lane_bits : block.thread_bits;
  const uint32_t others = static_cast<uint32_t>(tile.size() - 1) & ~indexed;
  const int spare_bits = std::max(std::popcount(others) - thread_bits, 0);
  const auto run = static_cast<uint32_t>(std::min(vector, int64_t{1} << spare_bits));
  std::vector<int> bits = bits_of(others & ~deposit(run - 1, tile.axis_mask(axis)));
  bits.resize(std::min<size_t>(bits.size(), thread_bits));

  // The highest lanes make up for any that are missing.
  const int missing = thread_bits - static_cast<int>(bits.size());
  if (missing > block.lane_bits) return std::nullopt;
  std::vector<int> borrowed = bits_of(indexed);
  borrowed.resize(missing, kNoBit);
  bits.insert(bits.begin() + block.lane_bits - missing, borrowed.begin(), borrowed.end());

  Layout layout;
  std::ranges::copy(bits, layout.thread.begin());
  layout.fill_registers(tile.index_bits());
  return layout;
}

}  // namespace despina::gpu
