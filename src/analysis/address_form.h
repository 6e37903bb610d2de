#pragma once

#include <array>
#include <functional>
#include <optional>
#include <vector>

#include "despina/ir/function.h"

// The one form in which passes read addresses and masks. An address is a sum of terms, which gives
// it a stride along each axis. A mask is a conjunction, whose parts may be bounds on indices.
//
// What may wrap: sums are taken apart as if nothing did, so a stride always holds modulo 2^32. It
// holds exactly wherever the offset is exact, and `keep_wraps` has hidden all terms that are not.

namespace despina::analysis {

/// A value, times a constant and some other values.
struct Term {
  ir::Value value;
  int64_t scale = 1;
  ir::Values factors;

  friend auto operator<=>(const Term&, const Term&) = default;
};

using ValueTest = std::function<bool(ir::Value)>;

/// The operation as a sum of its operands, or nothing if it is none. A product is one term, if one
/// side passes `is_factor`.
std::vector<Term> terms_of(const ir::Op& op, const ValueTest& is_factor = nullptr);

/// A constant times some scalars.
struct Stride {
  int64_t constant = 0;
  ir::Values factors;

  bool is(int64_t value) const { return constant == value && (value == 0 || factors.empty()); }
};

/// `index < limit`, or `<=`. Both are tiles of integers.
struct Bound {
  ir::Value index;
  ir::Value limit;
  bool is_inclusive = false;
  bool is_unsigned = false;
};

/// The flat bits of up to two axes, in some tile. They are none where it is the same along one.
using AxisBits = std::array<uint32_t, 2>;

/// A part of a mask. Where it is false, so is the whole.
struct Condition {
  ir::Value mask;
  AxisBits bits;  ///< Where the whole's axes lie in it.
  std::optional<Bound> bound;
};

/// Where an axis lies in the operand of a view, if it is dropped or is still one run in its order.
std::optional<uint32_t> through_view(const ir::Function& function, const ir::Op& view,
                                     uint32_t bits);

/// Expressions share their parts, so following them could take exponential time. A reader has a
/// budget of steps, and then knows nothing more.
class AddressReader {
 public:
  AddressReader(const ir::Function& function, const std::vector<const ir::Op*>& definitions)
      : function_(function), definitions_(definitions) {}

  /// How much the value grows with each step along the axis that has these flat bits.
  std::optional<Stride> stride_of(ir::Value value, uint32_t bits);

  /// The scalar that every element equals, as a stride.
  std::optional<Stride> uniform(ir::Value value) const;

  /// All the parts of the mask. Those that pass `is_settled` are not taken further apart.
  std::vector<Condition> conditions_of(ir::Value mask, AxisBits bits,
                                       const std::function<bool(const Condition&)>& is_settled);

 private:
  std::optional<Stride> stride_of_sum(const ir::Op& op, uint32_t bits);
  std::optional<Bound> bound_of(const ir::Op& op) const;

  const ir::Function& function_;
  const std::vector<const ir::Op*>& definitions_;
  int budget_ = 1000;
};

}  // namespace despina::analysis
