#include "despina/ir/layout.h"

#include <algorithm>

namespace despina::ir {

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

}  // namespace despina::ir
