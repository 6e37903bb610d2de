#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "despina/ir/type.h"

namespace despina::emit::nvptx {

/// The four sizes of register. An 8-bit value lives in the low half of a 16-bit register, and the
/// high half may hold anything.
enum class Width : uint8_t { Predicate, B16, B32, B64 };
constexpr int kWidthCount = 4;

Width width_of(ir::Scalar scalar);
/// "pred", "b16", "b32" or "b64".
std::string_view name_of(Width width);
/// "%p", "%h", "%r" or "%d".
std::string_view prefix_of(Width width);

/// A register or an immediate.
struct Operand {
  enum class Kind : uint8_t { None, Register, Integer, Float };

  Kind kind = Kind::None;
  Width width = Width::B32;
  int64_t value = 0;  ///< The register's number, the integer, or the float's bits.

  static Operand integer(int64_t value, Width width = Width::B32) {
    return {Kind::Integer, width, value};
  }

  explicit operator bool() const { return kind != Kind::None; }
  bool is_register() const { return kind == Kind::Register; }
  bool is_integer() const { return kind == Kind::Integer; }
  friend bool operator==(const Operand&, const Operand&) = default;
};

/// Written as "[base+offset]".
struct Address {
  Operand base;
  int64_t offset = 0;
};

/// Written as "@predicate ", or as nothing when the predicate is a constant, which must be true.
struct Guard {
  Operand predicate;
};

/// What may stand for a '#' in a line of code. A list of operands is written in braces.
class Piece {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  Piece(Operand operand) : kind_(Kind::Operand), operand_(operand) {}
  Piece(Address address) : kind_(Kind::Address), operand_(address.base), number_(address.offset) {}
  Piece(Guard guard) : kind_(Kind::Guard), operand_(guard.predicate) {}
  Piece(std::span<const Operand> list) : kind_(Kind::List), list_(list) {}
  Piece(std::string_view text) : kind_(Kind::Text), text_(text) {}
  template <std::integral Integer>
  Piece(Integer number) : Piece(Operand::integer(static_cast<int64_t>(number))) {}
  // NOLINTEND(google-explicit-constructor)

 private:
  friend class Code;
  enum class Kind : uint8_t { Operand, Address, Guard, List, Text };

  Kind kind_;
  Operand operand_;
  int64_t number_ = 0;
  std::span<const Operand> list_;
  std::string_view text_;
};

/// Growing PTX text.
class Code {
 public:
  /// Appends `format` with each '#' replaced by the next piece.
  void write(std::string_view format, std::span<const Piece> pieces);

  template <typename... Pieces>
  void add(std::string_view format, const Pieces&... pieces) {
    write(format, std::array<Piece, sizeof...(Pieces)>{Piece(pieces)...});
  }

  void truncate(size_t size) { size_ = size; }

  /// Appends text in which no character is special.
  void append(std::string_view text);

  std::string_view text() const { return {buffer_.data(), size_}; }

 private:
  char* make_room(size_t count);
  void append(const Operand& operand);
  void append(const Piece& piece);

  std::string buffer_;
  size_t size_ = 0;
};

}  // namespace despina::emit::nvptx
