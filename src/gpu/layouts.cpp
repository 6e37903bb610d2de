#include "gpu/layouts.h"

#include <algorithm>

namespace despina::gpu {

using namespace ir;

uint32_t deposit(uint32_t packed, uint32_t mask) {
  uint32_t spread = 0;
  for (; packed != 0 && mask != 0; packed >>= 1, mask &= mask - 1) {
    if ((packed & 1) != 0) spread |= mask & -mask;
  }
  return spread;
}

uint32_t extract(uint32_t spread, uint32_t mask) {
  uint32_t packed = 0;
  for (uint32_t place = 1; (spread & mask) != 0; place <<= 1, mask &= mask - 1) {
    if ((spread & mask & -mask) != 0) packed |= place;
  }
  return packed;
}

std::vector<int> bits_of(uint32_t mask) {
  std::vector<int> bits;
  for (; mask != 0; mask &= mask - 1) bits.push_back(std::countr_zero(mask));
  return bits;
}

void BitMap::map_run(int from, int to, int count) {
  for (int i = 0; i < count; ++i) to_[from + i] = static_cast<int8_t>(to + i);
}

uint32_t BitMap::apply(uint32_t index) const {
  uint32_t image = 0;
  for (; index != 0; index &= index - 1) image |= mask_of(to_[std::countr_zero(index)]);
  return image;
}

BitMap BitMap::inverse() const {
  BitMap back;
  for (int bit = 0; bit < kMaxFlatBits; ++bit) {
    if (to_[bit] != kNoBit) back.map_run(to_[bit], bit, 1);
  }
  return back;
}

BitMap BitMap::then(const BitMap& next) const {
  BitMap both;
  for (int bit = 0; bit < kMaxFlatBits; ++bit) both.to_[bit] = static_cast<int8_t>(next[to_[bit]]);
  return both;
}

bool is_view(Opcode code) {
  return code == Opcode::Broadcast || code == Opcode::Reshape || code == Opcode::Permute ||
         code == Opcode::Hint || code == Opcode::Join || code == Opcode::Split;
}

BitMap operand_bits(const Function& function, const Op& op) {
  const Type result = function.type(op.results[0]);
  const Type source = function.type(op.operands[0]);
  BitMap map;
  const auto map_axes = [&](auto source_axis) {
    for (int axis = 0; axis < result.rank() && source.is_tile(); ++axis) {
      const int from = source_axis(axis);
      map.map_run(result.axis_shift(axis), source.axis_shift(from), source.axis_bits(from));
    }
  };
  switch (op.code) {
    case Opcode::Broadcast: map_axes([](int axis) { return axis; }); break;
    case Opcode::Permute: map_axes([&](int axis) { return op.attribute<int>(axis); }); break;
    case Opcode::Reduce:
      map_axes([&](int axis) { return axis < op.attribute(0) ? axis : axis + 1; });
      break;
    case Opcode::Join: map.map_run(1, 0, source.index_bits()); break;
    case Opcode::Split: map.map_run(0, 1, result.index_bits()); break;
    default: map.map_run(0, 0, result.index_bits()); break;
  }
  return map;
}

void Layout::fill_registers(int index_bits) {
  registers = ((1U << index_bits) - 1) & ~selected_by();
}

uint32_t Layout::selected_by(int first, int end) const {
  uint32_t bits = 0;
  for (int t = first; t < end; ++t) bits |= mask_of(thread[t]);
  return bits;
}

int Layout::selector_of(int flat_bit) const {
  const auto* found = std::ranges::find(thread, flat_bit);
  return found == thread.end() ? kNoBit : static_cast<int>(found - thread.begin());
}

Layout Layout::mapped(const BitMap& map) const {
  Layout result = *this;
  for (int8_t& bit : result.thread) bit = static_cast<int8_t>(map[bit]);
  for (int8_t& bit : result.fragment) bit = static_cast<int8_t>(map[bit]);
  result.registers = map.apply(registers);
  return result;
}

Layout Layout::without(uint32_t flat_bits) const {
  Layout result = *this;
  for (int8_t& bit : result.thread) {
    if ((mask_of(bit) & flat_bits) != 0) bit = kNoBit;
  }
  result.registers &= ~flat_bits;
  return result;
}

Layout Layout::with_registers(uint32_t flat_bits) const {
  Layout result = *this;
  for (int8_t& bit : result.thread) {
    if ((mask_of(bit) & flat_bits) == 0) continue;
    const uint32_t taken = std::bit_floor(result.registers & ~flat_bits);
    result.registers = (result.registers & ~taken) | mask_of(bit);
    result.fragment.fill(kNoBit);
    bit = taken == 0 ? kNoBit : static_cast<int8_t>(std::countr_zero(taken));
  }
  return result;
}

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

SharedLayout swizzled_layout(Type type, int inner_axis) {
  const auto element_bytes = static_cast<uint32_t>(byte_width(type.scalar()));
  const auto row_bytes = static_cast<uint32_t>(swizzled_row_bytes(type, inner_axis));
  const uint32_t inner = type.axis_mask(inner_axis);
  const uint32_t in_row = deposit(row_bytes / element_bytes - 1, inner);
  const uint32_t rows = static_cast<uint32_t>(type.size() - 1) & ~inner;
  const uint32_t pieces = (row_bytes - 1) & ~uint32_t{kVectorBytes - 1};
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

}  // namespace despina::gpu
