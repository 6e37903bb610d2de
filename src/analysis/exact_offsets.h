#pragma once

#include <vector>

#include "analysis/ranges.h"

namespace despina::analysis {

/// Tells the arithmetic of addresses and masks, which the language makes exact, from that of hashes
/// and of stored values, which wraps. It reads Tile IR as the front end gave it.
class ExactOffsets {
 public:
  ExactOffsets(const ir::Function& function, const RangeAnalysis& ranges);

  /// Whether an address or a mask wants the value computed without wrapping, from the exact values
  /// of its inputs. Any other counts there as the bits that it has.
  bool operator[](ir::Value value) const { return is_exact_[value.id]; }

  /// Whether its bits were mixed, or multiplied by a factor that only a hash would use.
  bool looks_hashed(ir::Value value) const { return looks_hashed_[value.id]; }

  /// An operation's operands; or what a loop or branch passes to one of its arguments or results.
  const ir::Values& inputs(ir::Value value) const { return inputs_[value.id]; }

  /// Whether it is exact, has 32 bits, and may overflow them even where its inputs have not.
  bool may_overflow(const ir::Op& op) const;

 private:
  const ir::Function& function_;
  const RangeAnalysis& ranges_;
  std::vector<ir::Values> inputs_;
  std::vector<bool> is_exact_;
  std::vector<bool> looks_hashed_;
};

/// An exact And, Or or Xor has an operand that fits in this many bits.
constexpr int kLowBits = 13;

/// Whether each element of a result is an element of an operand.
bool rearranges(ir::Opcode code);

/// Whether its second operand says which elements of the first it gives.
bool picks(ir::Opcode code);

/// Whether it casts an integer to a pointer.
bool makes_a_pointer(const ir::Function& function, const ir::Op& op);

}  // namespace despina::analysis
