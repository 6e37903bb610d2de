#include "gpu/layout/indexed.h"

#include <algorithm>

namespace despina::gpu {

using namespace ir;

namespace {

/// Lanes take `indexed` bits only if there are too few others. Nothing if warps would have to.
std::optional<Layout> keeping_in_registers(Block block, Type tile, uint32_t indexed, int axis,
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

}  // namespace

IndexedLayouts::IndexedLayouts(const Function& function, const Definitions& definitions,
                               const Tuning& tuning)
    : function_(function), definitions_(definitions), tuning_(tuning) {
  if (contains(function.body, Opcode::Extract)) loop_depths_ = loop_depths(function);
}

std::optional<Layout> IndexedLayouts::choose(std::span<const Op* const> extractions,
                                             uint32_t busy_bits, int axis, int64_t vector) const {
  const bool is_often =
      std::ssize(extractions) >= tuning_.many_extractions ||
      std::ranges::any_of(extractions, [&](const Op* op) { return is_repeated(*op); });
  if (!is_often) return std::nullopt;
  const Type tile = function_.type(extractions[0]->operands[0]);
  const uint32_t indexed = tile.axis_mask(extractions[0]->attribute<int>(0));
  // Work along another axis would have to cross warps.
  if (indexed == 0 || busy_bits != indexed) return std::nullopt;
  return keeping_in_registers(function_.block, tile, indexed, axis, vector, tuning_);
}

/// A tile that a loop loads afresh should suit its load instead.
bool IndexedLayouts::is_repeated(const Op& extraction) const {
  const Value tile = extraction.operands[0];
  const bool is_carried = definitions_[tile.id] == nullptr;
  return is_carried || loop_depths_[extraction.operands[1].id] > loop_depths_[tile.id];
}

}  // namespace despina::gpu
