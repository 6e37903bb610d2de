#pragma once

#include "cpu/lower/lowering.h"

// The operations that work across the elements of a tile.

namespace despina::cpu {

void lower_reduce(Lowering& k, const ir::Op& op);
void lower_scan(Lowering& k, const ir::Op& op);
void lower_gather(Lowering& k, const ir::Op& op);
void lower_histogram(Lowering& k, const ir::Op& op);
/// All three operands must be f32, f64 or i32.
void lower_dot(Lowering& k, const ir::Op& op);

}  // namespace despina::cpu
