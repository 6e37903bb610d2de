#pragma once

#include <optional>

#include "cpu/lower/lanes.h"

namespace despina::cpu {

/// The axis along which a load or store is known to have useful runs side by side in memory.
std::optional<int> contiguous_axis(const Lowering& k, const ir::Op& access);
/// The base-2 logarithm of the length of those runs.
int contiguous_bits(const Lowering& k, const ir::Op& access, int axis);
/// Of one element of a load or store.
int element_bytes(const Lowering& k, const ir::Op& access);

/// One vector of a load or a store in global memory.
///
/// Scalar tests lead to the plain access that the interior of a tensor needs. The mask is computed
/// only at the edges, and the lanes' own addresses only where they do not lie side by side.
class Access {
 public:
  Access(Lowering& lowering, const ir::Op& op, Elements& elements, const Index& index);

  /// Sends a store that is known to be contiguous to `pointer` instead, if the condition holds.
  void divert(const Operand& condition, const Operand& pointer);
  /// Has a store bypass the caches if the condition holds, and its address allows.
  void stream(const Operand& condition, int least_alignment);

  Operand load();
  void store(const Operand& value);

 private:
  using Arm = std::function<Operand()>;

  Operand choose(const Operand& condition, Writer::Odds odds, const Arm& if_true,
                 const Arm& if_false);
  Operand is_plain();
  Operand worth_trying();
  Operand pointer_to(const Operand& address);
  Operand harmless_pointers(const Operand& mask, const Operand& addresses);

  Operand load_run(const Operand& address, int lanes);
  Operand load_part();
  Operand load_strided(int stride);
  Operand load_masked(const Operand& mask, const Operand& other);
  Operand gather(const Operand& mask, const Operand& other);

  void store_streamed(const Operand& value, int alignment);
  void store_part(const Operand& value);
  void store_masked(const Operand& value, const Operand& mask);
  void scatter(const Operand& value, const Operand& mask);

  Lowering& k_;
  Writer& w_;
  const ir::Op& op_;
  Elements& elements_;
  Lanes facts_;
  const Index& index_;
  Kind kind_;
  int lanes_;
  Operand dense_;    ///< Whether the lanes lie side by side.
  Operand address_;  ///< Of the first lane.
  Operand streams_ = Writer::integer(Kind::I1, 0);
  int least_alignment_ = 0;
};

}  // namespace despina::cpu
