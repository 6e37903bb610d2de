#pragma once

#include <optional>

#include "cpu/lower/sweep.h"

namespace despina::cpu {

/// Answers questions about all the lanes of an index or a mask. It follows how the tile was built,
/// so that the answer mostly comes from a scalar or two, and the vector is never computed.
class Lanes {
 public:
  Lanes(Lowering& lowering, Elements& elements)
      : k_(lowering), w_(lowering.writer), elements_(elements), lanes_(elements.step().lanes()) {}

  /// The elements, as a scalar where they are known to be alike.
  Operand narrowed(ir::Value value, const Index& index);

  /// A scalar that is true only if the mask is true in every lane.
  Operand all_true(ir::Value mask, const Index& index) { return test(mask, index, true); }
  /// A scalar that is false only if the mask is false in every lane.
  Operand may_be_true(ir::Value mask, const Index& index) { return test(mask, index, false); }

  /// A scalar that is true only if each lane of an integer or pointer is `step` more than the last.
  Operand rises(ir::Value value, const Index& index, int64_t step);

  bool is_uniform(ir::Value value, const Index& index) const;

 private:
  /// The axis along which the value is known to rise by its step from lane to lane.
  std::optional<int> rising_axis(ir::Value value, const Index& index) const;
  Operand test(ir::Value mask, const Index& index, bool all);
  std::optional<Operand> test_order(const ir::Op& compare, const Index& index, bool all);
  std::optional<Operand> operand_rises(const ir::Op& op, const Index& index, int64_t step);

  Lowering& k_;
  Writer& w_;
  Elements& elements_;
  int lanes_;
};

}  // namespace despina::cpu
