#pragma once

#include <cstdint>
#include <string>

#include "despina/ir/type.h"

// The language's element types, which unlike the IR's know their sign and what they point to.

namespace despina::front {

/// In the order of `_ELEMENTS` in language/dtypes.py.
enum class Element : uint8_t {
  Int1,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Int8,
  Int16,
  Int32,
  Int64,
  Fp8E4B15,
  Fp8E4,
  Fp8E5,
  Fp8E4B8,
  Fp8E5B16,
  Fp16,
  Bf16,
  Fp32,
  Fp64,
};

/// A literal adopts the type of a tensor whose kind is no lower than its own.
enum class Kind : uint8_t { Bool, Integer, Float };

/// An element, or a pointer to a DType. The low six bits of the code hold the outermost level:
/// each pointer shifts its pointee up by six bits and sets bit 5, with bit 0 for "read-only".
class DType {
 public:
  constexpr DType(Element element)  // NOLINT(google-explicit-constructor)
      : code_(static_cast<uint32_t>(element)) {}
  constexpr explicit DType(uint32_t code) : code_(code) {}

  uint32_t code() const { return code_; }

  bool is_pointer() const { return (code_ & kPointerBit) != 0; }
  bool is_read_only() const { return is_pointer() && (code_ & 1) != 0; }
  DType pointee() const { return DType(code_ >> kPointeeShift); }

  bool is_bool() const { return *this == Element::Int1; }
  bool is_unsigned() const { return within(Element::Int1, Element::UInt64); }
  bool is_signed() const { return within(Element::Int8, Element::Int64); }
  bool is_integer() const { return within(Element::Int1, Element::Int64); }
  bool is_float() const { return within(Element::Fp8E4B15, Element::Fp64); }
  bool is_fp8() const { return within(Element::Fp8E4B15, Element::Fp8E5B16); }
  bool is_half() const { return within(Element::Fp16, Element::Bf16); }

  Kind kind() const;
  /// Fp8E4B15, which no target has, is held as its bits in an i8.
  ir::Scalar scalar() const;
  int bits() const { return ir::bit_width(scalar()); }
  std::string text() const;

  friend bool operator==(DType, DType) = default;

 private:
  static constexpr uint32_t kPointerBit = 32;
  static constexpr uint32_t kPointeeShift = 6;

  bool within(Element first, Element last) const {
    return code_ >= static_cast<uint32_t>(first) && code_ <= static_cast<uint32_t>(last);
  }

  uint32_t code_;
};

DType unsigned_of_width(int bits);

/// Holds every value of both int64 and uint64.
__extension__ using WideInteger = __int128;

/// A Python number.
struct Literal {
  Kind kind = Kind::Integer;
  WideInteger integer = 0;  ///< Unless it is a float.
  double real = 0;          ///< For every kind.

  static Literal of(int64_t value) { return {Kind::Integer, value, static_cast<double>(value)}; }

  /// The type that it takes where no tensor suggests one.
  DType natural_type() const;
  bool fits(DType integer_type) const;
  std::string text() const;
};

/// The type in which two numbers are combined. Division and remainder widen 16-bit floats and
/// refuse integers of mixed signedness.
DType promote(DType a, DType b, bool divides);

[[noreturn]] void refuse_operands(DType a, DType b, const std::string& advice = "");

}  // namespace despina::front
