#pragma once

#include <optional>

#include "cpu/lower/sweep.h"

// Accesses to global memory.

namespace despina::cpu {

/// The axis along which a load or store is known to have useful runs side by side in memory.
std::optional<int> contiguous_axis(const Lowering& k, const ir::Op& access);
/// The base-2 logarithm of the length of those runs.
int contiguous_bits(const Lowering& k, const ir::Op& access, int axis);

/// One vector of a Load.
Operand load_elements(Lowering& k, const ir::Op& load, Elements& elements, const Index& index);

void lower_store(Lowering& k, const ir::Op& store);

/// For Atomic and AtomicCas.
void lower_atomic(Lowering& k, const ir::Op& atomic);

}  // namespace despina::cpu
