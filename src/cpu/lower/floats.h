#pragma once

#include "cpu/lower/writer.h"
#include "cpu/target.h"
#include "despina/ir/ops.h"
#include "despina/ir/type.h"

namespace despina::cpu {

/// How a scalar of the IR is held. Pointers and floats below 32 bits are integers of their width.
Kind kind_of(ir::Scalar scalar);

/// Conversions to and from floats, bit for bit as `ir::evaluate` makes them, a NaN's payload aside.
class Conversions {
 public:
  Conversions(Writer& writer, const Target& target) : w_(writer), target_(target) {}

  /// To f32, or to f64 if it is one already; exact.
  Operand widen(const Operand& value, ir::Scalar from);
  /// From f32 or f64 to any float type.
  Operand narrow(const Operand& value, ir::Scalar to,
                 ir::Rounding rounding = ir::Rounding::NearestEven);
  Operand to_integer(const Operand& value, ir::Scalar from, ir::Scalar to, bool is_signed);
  Operand from_integer(const Operand& value, ir::Scalar to, bool is_signed);

 private:
  struct Format;

  Operand decode(const Operand& value, const Format& format);
  Operand encode(const Operand& single, const Format& format, ir::Rounding rounding);
  Operand encode_bf16(const Operand& single, ir::Rounding rounding);
  Operand single_toward_zero(const Operand& value, bool mark_inexact);

  Writer& w_;
  const Target& target_;
};

}  // namespace despina::cpu
