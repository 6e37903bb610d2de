#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "analysis/ranges.h"

namespace despina::analysis {

/// What is known of an integer, mask or pointer tile along one axis. A run of length n is n
/// neighbours along that axis, starting at a multiple of n. All three figures are powers of two.
struct AxisFacts {
  /// In every run of this length, each element is the one before it plus `Facts::step`.
  int64_t contiguity = 1;
  /// In every run of this length, all elements are equal.
  int64_t constancy = 1;
  /// Divides the first element of every run of length `contiguity`.
  int64_t divisibility = 1;

  friend bool operator==(const AxisFacts&, const AxisFacts&) = default;
};

/// The facts allow for arithmetic that wraps. So contiguity holds modulo 2^32, and exactly only in
/// a run that starts at a multiple of its length. Only such runs may decide a value.
struct Facts {
  /// One for each axis; a scalar has one too, of which only the divisibility says anything.
  std::vector<AxisFacts> axes;
  /// 1 for integers; for pointers, the bytes between contiguous elements.
  int64_t step = 1;
  bool non_negative = false;

  /// Divides the first element of every run of `length` along `axis`.
  int64_t divisibility_of_runs(int axis, int64_t length) const;
  /// Divides every element.
  int64_t divisibility() const;

  friend bool operator==(const Facts&, const Facts&) = default;
};

/// Facts about every value of a function in Tile IR, through loops and branches.
class AccessAnalysis {
 public:
  explicit AccessAnalysis(const ir::Function& function);

  const Facts& operator[](ir::Value value) const { return facts_[value.id]; }
  const RangeAnalysis& ranges() const { return ranges_; }

  /// The longest runs along `axis` that lie side by side in memory, aligned or not.
  int64_t contiguous_elements(ir::Value pointer, int axis, int element_bytes) const;

  /// The longest runs along `axis` that are also aligned to their size and under one mask bit.
  int64_t vector_elements(ir::Value pointer, ir::Value mask, int axis, int element_bytes) const;

 private:
  RangeAnalysis ranges_;
  std::vector<Facts> facts_;
};

/// For each value, whether it reaches an AddPtr through operations that `passes_on` accepts.
std::vector<bool> parts_of_addresses(const ir::Function& function, bool (*passes_on)(ir::Opcode));

}  // namespace despina::analysis
