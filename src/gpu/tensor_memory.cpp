#include "gpu/tensor_memory.h"

#include <algorithm>

namespace despina::gpu {

using namespace ir;

namespace {

constexpr uint32_t kQuarterLanes = 32;
constexpr uint32_t kTmemLanes = 128;

uint32_t words_in_row(const Type& tmem) {
  return static_cast<uint32_t>(tmem.dim(1) * byte_width(tmem.scalar()) + 3) / 4;
}

/// The columns between one word of a row of scales and the next.
uint32_t scale_stride(const Type& tmem) {
  return std::max(static_cast<uint32_t>(tmem.dim(0)) / kQuarterLanes, 2U);
}

uint32_t word_of(const Type& tmem, uint32_t index) {
  const uint32_t row = index >> tmem.axis_bits(1);
  const uint32_t word = (index & tmem.axis_mask(1)) * byte_width(tmem.scalar()) / 4;
  if (tmem.holds_scales()) {
    return row % kQuarterLanes * kTmemLane + word * scale_stride(tmem) + row / kQuarterLanes;
  }
  if (tmem.dim(0) < kTmemLanes) return (row / 16 * kQuarterLanes + row % 16) * kTmemLane + word;
  return row % kTmemLanes * kTmemLane + row / kTmemLanes * words_in_row(tmem) + word;
}

}  // namespace

int tmem_alignment(const Type& tmem) {
  return tmem.rank() == 1 ? 4 : 16;
}

int stage_columns(const Type& tmem) {
  if (tmem.rank() == 1) return 1;
  const uint32_t repeats = tmem.holds_scales()
                               ? scale_stride(tmem)
                               : std::max(static_cast<uint32_t>(tmem.dim(0)) / kTmemLanes, 1U);
  return std::max(static_cast<int>(words_in_row(tmem) * repeats), tmem_alignment(tmem));
}

int columns_of(const Type& tmem) {
  return tmem.count() * stage_columns(tmem);
}

int granted_columns(int64_t needed) {
  constexpr int64_t kFewest = 32;
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::max(needed, kFewest))));
}

TmemOffsets::TmemOffsets(const Function& function, const Op& definition) {
  const Type& tmem = function.type(definition.result());
  for (int bit = 0; bit < tmem.index_bits(); ++bit) {
    const uint32_t in_row = (mask_of(bit) & tmem.axis_mask(1)) * byte_width(tmem.scalar());
    of_bits.push_back(definition.code == Opcode::TmemWindow
                          ? definition.attribute<uint32_t>(bit)
                          : word_of(tmem, mask_of(bit)) * kTmemWordBytes + in_row % kTmemWordBytes);
  }
}

uint32_t TmemOffsets::bytes(uint32_t index) const {
  uint32_t sum = 0;
  for (const int bit : bits_of(index)) sum += of_bits.at(bit);
  return sum;
}

int TmemOffsets::bit_at(uint32_t offset) const {
  const auto found = std::ranges::find(of_bits, offset);
  return found == of_bits.end() ? kNoBit : static_cast<int>(found - of_bits.begin());
}

bool suits_tensor_memory(Block block) {
  return block.warps() >= 4 && block.warps() <= 16;
}

Layout tmem_layout(Block block, const Type& tmem, TmemSpread spread) {
  constexpr int kUpperLanes = 4;
  const int rows = tmem.axis_shift(0);
  int next_row = rows;
  int last_column = rows;
  Layout layout;
  const int end = tmem.holds_scales() ? block.lane_bits : block.thread_bits;
  for (int t = 0; t < end; ++t) {
    const bool is_short = t == kUpperLanes && !tmem.holds_scales() && tmem.dim(0) < kTmemLanes;
    const bool has_rows = !is_short && next_row < tmem.index_bits();
    layout.thread[t] = static_cast<int8_t>(has_rows ? next_row++ : --last_column);
    if (!has_rows && spread == TmemSpread::Rows && layout.thread[kUpperLanes] >= rows) {
      std::swap(layout.thread[t], layout.thread[kUpperLanes]);
    }
  }
  layout.fill_registers(tmem.index_bits());
  return layout;
}

Layout tmem_layout(const Function& function, const Op& access) {
  const Value tmem = access.operands[access.code == Opcode::TmemStore ? 1 : 0];
  const auto spread = access.attribute<TmemSpread>(kTmemSpread);
  if (spread != TmemSpread::Named) return tmem_layout(function.block, function.type(tmem), spread);
  Layout layout;
  for (size_t t = 0; t < layout.thread.size(); ++t) {
    layout.thread[t] = access.attribute<int8_t>(kTmemThreads + t);
  }
  layout.fill_registers(function.type(tmem).index_bits());
  return layout;
}

int reserved_columns(const Function& function) {
  int columns = 0;
  walk(function.body, [&](const Op& op) {
    if (op.code == Opcode::TmemReserve || op.code == Opcode::Tcgen05Alloc) {
      columns = static_cast<int>(op.attributes.back());
    }
  });
  return columns;
}

}  // namespace despina::gpu
