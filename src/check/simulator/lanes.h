#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

namespace despina::check::simulator {

constexpr int kMostLanes = 64;

/// A view of one value in each lane of a warp, as bit patterns.
class Row {
 public:
  Row(uint64_t* first, int lanes) : cells_(first, lanes) {}
  Row(const Row&) = default;
  /// It would look as if it copied the values.
  Row& operator=(const Row&) = delete;

  void assign(const Row& other) const { std::ranges::copy(other.cells_, cells_.begin()); }
  void fill(uint64_t bits) const { std::ranges::fill(cells_, bits); }

  int width() const { return static_cast<int>(cells_.size()); }
  uint64_t& operator[](size_t lane) const { return cells_[lane]; }
  uint64_t* data() const { return cells_.data(); }
  auto begin() const { return cells_.begin(); }
  auto end() const { return cells_.end(); }

 private:
  std::span<uint64_t> cells_;
};

/// Room for the values of the widest warp.
using Cells = std::array<uint64_t, kMostLanes>;

/// A set of a warp's lanes, which iterates over their numbers.
class Lanes {
 public:
  constexpr Lanes() = default;
  constexpr explicit Lanes(uint64_t bits) : bits_(bits) {}
  static constexpr Lanes first(int count) { return Lanes(UINT64_MAX >> (kMostLanes - count)); }

  bool empty() const { return bits_ == 0; }
  int count() const { return std::popcount(bits_); }
  Lanes with(Lanes others) const { return Lanes(bits_ | others.bits_); }
  Lanes without(Lanes others) const { return Lanes(bits_ & ~others.bits_); }
  /// Those of these lanes in which `row` is not zero.
  Lanes where(const Row& row) const {
    uint64_t set = 0;
    int lane = 0;
    for (const uint64_t bits : row) set |= static_cast<uint64_t>(bits != 0) << lane++;
    return Lanes(bits_ & set);
  }
  friend bool operator==(Lanes, Lanes) = default;

  Lanes begin() const { return *this; }
  static Lanes end() { return {}; }
  int operator*() const { return std::countr_zero(bits_); }
  void operator++() { bits_ &= bits_ - 1; }

 private:
  uint64_t bits_ = 0;
};

}  // namespace despina::check::simulator
