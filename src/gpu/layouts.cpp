#include "gpu/layouts.h"

#include <algorithm>

namespace despina::gpu {

using namespace ir;

Layout blocked_layout(Block block, Type type, int axis, int64_t vector, uint32_t avoided,
                      uint32_t kept) {
  Layout layout;
  if (!type.is_tile()) return layout;
  const uint32_t along = type.axis_mask(axis);
  const auto in_vector = static_cast<uint32_t>(vector - 1) << type.axis_shift(axis) & along;
  uint32_t spare = static_cast<uint32_t>(type.size() - 1) & ~in_vector & ~kept;
  const auto take = [&](std::initializer_list<uint32_t> preferences) {
    for (const uint32_t preferred : preferences) {
      if ((spare & preferred) == 0) continue;
      const int bit = std::countr_zero(spare & preferred);
      spare &= ~mask_of(bit);
      return static_cast<int8_t>(bit);
    }
    return kNoBit;
  };
  for (int t = 0; t < block.thread_bits; ++t) {
    layout.thread[t] =
        t < block.lane_bits ? take({along, avoided, ~0U}) : take({along & ~avoided, ~avoided, ~0U});
  }
  layout.fill_registers(type.index_bits());
  return layout;
}

uint32_t Group::mask() const {
  return index_of(size() - 1);
}

uint32_t Group::index_of(size_t member) const {
  uint32_t index = 0;
  for (size_t i = 0; i < bits.size(); ++i)
    index |= static_cast<uint32_t>(member >> i & 1) << bits[i];
  return index;
}

std::vector<uint32_t> Group::starts(const Layout& layout) const {
  const uint32_t outer = layout.registers & ~mask();
  std::vector<uint32_t> indices(size_t{1} << std::popcount(outer));
  for (uint32_t i = 0; i < indices.size(); ++i) indices[i] = deposit(i, outer);
  return indices;
}

Values Group::gather(const Layout& layout, const Values& registers, uint32_t start) const {
  Values members(size());
  for (size_t i = 0; i < size(); ++i)
    members[i] = registers[layout.register_of(start | index_of(i))];
  return members;
}

void Group::scatter(const Layout& layout, Values& registers, uint32_t start,
                    const Values& members) const {
  for (size_t i = 0; i < size(); ++i)
    registers[layout.register_of(start | index_of(i))] = members[i];
}

uint32_t copy_bits(Block block, const Layout& layout) {
  uint32_t bits = 0;
  for (int t = 0; t < block.thread_bits; ++t) {
    if (layout.thread[t] == kNoBit) bits |= mask_of(t);
  }
  return bits;
}

int paired_register(const Layout& layout) {
  const int below_lanes = layout.thread[0] - 1;
  if ((layout.registers & mask_of(below_lanes)) != 0) return below_lanes;
  return layout.registers == 0 ? kNoBit : std::countr_zero(layout.registers);
}

int axis_with(Type type, uint32_t bits) {
  int axis = type.rank() - 1;
  while (axis >= 0 && type.axis_mask(axis) != bits) --axis;
  return axis;
}

int last_long_axis(Type type) {
  int axis = std::max(type.rank() - 1, 0);
  while (axis > 0 && type.dim(axis) == 1) --axis;
  return axis;
}

uint32_t SharedLayout::offset_of(uint32_t index) const {
  uint32_t sum = 0;
  for (; index != 0; index &= index - 1) sum ^= offset[std::countr_zero(index)];
  return sum;
}

SharedLayout SharedLayout::through(const BitMap& to_source) const {
  SharedLayout view;
  for (int bit = 0; bit < kMaxFlatBits; ++bit)
    view.offset[bit] = offset_of(mask_of(to_source[bit]));
  return view;
}

int swizzled_row_bytes(Type type, int inner_axis) {
  constexpr int64_t kWidestRow = 128;
  return static_cast<int>(std::min(type.dim(inner_axis) * byte_width(type.scalar()), kWidestRow));
}

bool is_swizzled(Type type, int inner_axis) {
  return type.size() > type.dim(inner_axis) && swizzled_row_bytes(type, inner_axis) > kVectorBytes;
}

SharedLayout swizzled_layout(Type type, int inner_axis) {
  const auto element_bytes = static_cast<uint32_t>(byte_width(type.scalar()));
  const auto row_bytes = static_cast<uint32_t>(swizzled_row_bytes(type, inner_axis));
  const uint32_t inner = type.axis_mask(inner_axis);
  const uint32_t in_row = deposit(row_bytes / element_bytes - 1, inner);
  const uint32_t rows = static_cast<uint32_t>(type.size() - 1) & ~inner;
  const uint32_t pieces = is_swizzled(type, inner_axis) ? row_bytes - kVectorBytes : 0;
  SharedLayout layout;
  uint32_t plain = element_bytes;
  for (const uint32_t group : {in_row, rows, inner & ~in_row}) {
    for (const int bit : bits_of(group)) {
      layout.offset[bit] = plain ^ ((plain >> 3) & pieces);
      plain *= 2;
    }
  }
  return layout;
}

SharedLayout twice_swizzled_layout(Type type, int inner_axis) {
  constexpr uint32_t kPieces = 0x70;
  const auto row_bytes = static_cast<uint32_t>(swizzled_row_bytes(type, inner_axis));
  SharedLayout layout = swizzled_layout(type, inner_axis);
  for (uint32_t& offset : layout.offset) {
    const uint32_t row = std::bit_floor(offset) / row_bytes;
    offset ^= row / 8 * kVectorBytes & kPieces & (std::bit_floor(offset) - 1);
  }
  return layout;
}

SharedLayout pairwise_swizzled_layout(Type type, int inner_axis) {
  const auto row_bytes = static_cast<uint32_t>(swizzled_row_bytes(type, inner_axis));
  SharedLayout layout = swizzled_layout(type, inner_axis);
  if (row_bytes < 4 * kVectorBytes) return layout;
  for (uint32_t& offset : layout.offset) {
    const uint32_t flipped = offset ^ std::bit_floor(offset);
    // The last of the row's bits also takes the piece that the first gave up.
    const uint32_t last = row_bytes == 8 * kVectorBytes ? 3 * kVectorBytes : kVectorBytes;
    offset = std::bit_floor(offset) | (2 * flipped == row_bytes ? last : 2 * flipped);
  }
  return layout;
}

SharedLayout widely_swizzled_layout(Type type, int inner_axis) {
  constexpr uint32_t kAllBanks = 256;
  SharedLayout layout = swizzled_layout(type, inner_axis);
  if (!is_swizzled(type, inner_axis)) return layout;
  const auto half_row = static_cast<uint32_t>(swizzled_row_bytes(type, inner_axis) / 2);
  const auto below_half = [&](uint32_t piece) { return piece < half_row ? piece : 0; };
  for (uint32_t& offset : layout.offset) {
    offset = std::bit_floor(offset);
    if (offset == kAllBanks) offset |= half_row;
    if (offset == 2 * kAllBanks) offset |= below_half(kVectorBytes);
    if (offset == 4 * kAllBanks) offset |= below_half(2 * kVectorBytes);
  }
  return layout;
}

int wave_copy_bytes(Block block, Type type, int64_t widest) {
  for (const int bytes : {kVectorBytes, 4}) {
    const bool fills_wave = type.bytes() >= int64_t{bytes} * block.lanes();
    if (widest >= bytes && fills_wave && byte_width(type.scalar()) <= bytes) return bytes;
  }
  return 0;
}

Layout wave_copy_layout(Block block, Type type, int inner_axis, int bytes) {
  const SharedLayout shared = swizzled_layout(type, inner_axis);
  Layout layout;
  for (int bit = 0; bit < type.index_bits(); ++bit) {
    const int t = log2_of(std::bit_floor(shared.offset[bit])) - log2_of(bytes);
    if (t >= 0 && t < block.thread_bits) layout.thread[t] = static_cast<int8_t>(bit);
  }
  layout.fill_registers(type.index_bits());
  return layout;
}

}  // namespace despina::gpu
