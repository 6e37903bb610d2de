#pragma once

#include "ir/folder.h"

// Floats of 8 and 16 bits, on a machine that can only move them.

namespace despina::emit {

inline bool is_narrow_float(ir::Scalar scalar) {
  return ir::is_float(scalar) && ir::bit_width(scalar) <= 16;
}

/// A narrow float, exactly, as an f32.
ir::Value widened(ir::Folder& out, ir::Value narrow);

/// One F8E4 or F8E5 as an f16, or two as a pair of them, on a machine that multiplies those.
ir::Value widened_to_f16(ir::Folder& out, const ir::Values& narrow);

/// Rounds an f32 or f64 to a narrow float, as FConvert does.
ir::Value narrowed(ir::Folder& out, ir::Value wide, ir::Scalar to,
                   ir::Rounding rounding = ir::Rounding::NearestEven);

/// SToF or UToF to an f32 that rounds to `to`, f16 or bf16, as the integer itself would.
ir::Value f32_from_integer(ir::Folder& out, ir::Opcode code, ir::Value integer, ir::Scalar to);

/// a * b + c of widened 16-bit floats, as an f32 that `narrowed` rounds as it would the exact one.
ir::Value fma_rounded_to_odd(ir::Folder& out, ir::Value a, ir::Value b, ir::Value c);

}  // namespace despina::emit
