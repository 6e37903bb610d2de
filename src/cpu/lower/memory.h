#pragma once

#include "cpu/lower/lowering.h"

// The operations that change global memory.

namespace despina::cpu {

void lower_store(Lowering& k, const ir::Op& store);

/// For Atomic and AtomicCas.
void lower_atomic(Lowering& k, const ir::Op& atomic);

}  // namespace despina::cpu
