#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <vector>

// Where a tile's elements are. Every layout is linear in the bits of an element's flat, row-major
// index, so a reshape changes nothing and every other change of shape only moves bits.

namespace despina::ir {

constexpr int8_t kNoBit = -1;
constexpr int kMaxThreadBits = 12;
constexpr int kMaxFlatBits = 32;

constexpr int log2_of(int64_t power_of_two) {
  return std::countr_zero(static_cast<uint64_t>(power_of_two));
}

/// The mask with one bit set, or none for kNoBit.
constexpr uint32_t mask_of(int bit) {
  return bit < 0 ? 0 : 1U << bit;
}

/// Spreads the low bits of `packed` over the set bits of `mask`; `extract` gathers them again.
uint32_t deposit(uint32_t packed, uint32_t mask);
uint32_t extract(uint32_t spread, uint32_t mask);
/// The numbers of the set bits, lowest first.
std::vector<int> bits_of(uint32_t mask);

/// Says where each bit of one flat index goes in another, if anywhere.
class BitMap {
 public:
  BitMap() { to_.fill(kNoBit); }

  void map_run(int from, int to, int count);
  int operator[](int bit) const { return bit < 0 ? kNoBit : to_[bit]; }
  uint32_t apply(uint32_t index) const;
  BitMap inverse() const;
  /// This map, and then `next`.
  BitMap then(const BitMap& next) const;

 private:
  std::array<int8_t, kMaxFlatBits> to_;
};

/// How a tile is spread over threads. The default suits a scalar: every thread has a copy.
struct Layout {
  Layout() { thread.fill(kNoBit); }

  /// The flat bit that each bit of a thread's number selects; with kNoBit, the threads that differ
  /// in it hold copies.
  std::array<int8_t, kMaxThreadBits> thread;
  /// The flat bits that tell one thread's elements apart. Its registers are in their order.
  uint32_t registers = 0;
  /// Advice only: register bits whose elements an instruction wants side by side.
  std::array<int8_t, 2> fragment{kNoBit, kNoBit};

  /// Leaves to registers each of the first `index_bits` bits that no thread bit selects.
  void fill_registers(int index_bits);

  uint32_t register_count() const { return 1U << std::popcount(registers); }
  uint32_t index_of(uint32_t register_number) const { return deposit(register_number, registers); }
  uint32_t register_of(uint32_t index) const { return extract(index, registers); }
  /// The flat bits that the thread bits from `first` up to `end` select.
  uint32_t selected_by(int first = 0, int end = kMaxThreadBits) const;
  /// The thread bit that selects a flat bit, or kNoBit.
  int selector_of(int flat_bit) const;

  Layout mapped(const BitMap& map) const;
  Layout without(uint32_t flat_bits) const;
  /// The nearest layout in which each thread has all of `flat_bits`. A thread bit that gives one up
  /// takes the highest other register bit; if there is none, it makes copies.
  Layout with_registers(uint32_t flat_bits) const;

  friend bool operator==(const Layout& a, const Layout& b) {
    return a.thread == b.thread && a.registers == b.registers;
  }
};

/// The threads of one program, its producer warps aside.
struct Block {
  int lane_bits = 0;
  int thread_bits = 0;

  int threads() const { return 1 << thread_bits; }
  int lanes() const { return 1 << lane_bits; }
  int warps() const { return 1 << warp_bits(); }
  int warp_bits() const { return thread_bits - lane_bits; }
};

}  // namespace despina::ir
