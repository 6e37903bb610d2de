#pragma once

#include <vector>

#include "despina/ir/function.h"

namespace despina::emit {

/// What a GPU has beyond the portable part.
struct Hardware {
  int lanes = 32;
  /// Arithmetic and comparisons on f16 and on its pairs, conversions to nearest between f16 and
  /// f32, singly or by ConvertPair, Pack and Unpack.
  bool has_f16 = false;
  /// Atomic additions of f32 and f64, unless their scope is the whole system.
  bool adds_floats = false;
  /// Other narrow floats to which it rounds an f32 to nearest, singly or by ConvertPair. Those of
  /// 8 bits it also widens to f32.
  std::vector<ir::Scalar> converts;
};

/// Rewrites Thread IR into the part of it that any GPU has. Afterwards, but for what `hardware`
/// keeps:
///
/// - floats of 8 and 16 bits are only moved, selected and bitcast;
/// - an i1 meets no arithmetic but And, Or and Xor;
/// - atomics act on single integers of 32 or 64 bits;
/// - nothing packs, unpacks or works on pairs, and there is no Elect;
/// - of libdevice only functions remain that the IR's own operations cannot spell.
void expand_to_portable(ir::Function& threads, const Hardware& hardware);

}  // namespace despina::emit
