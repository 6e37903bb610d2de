#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "despina/ir/type.h"

namespace despina::emit::gcn {

/// A type as LLVM spells it. The text is static.
using Type = std::string_view;

constexpr Type kGlobalPointer = "ptr addrspace(1)";

/// bf16 and the 8-bit floats are integers of their width.
Type type_of(ir::Scalar scalar);
/// Of 1, 2, 4, 8 or 16 elements; one element is no vector.
Type vector_of(ir::Scalar scalar, size_t count);

/// A register or a constant.
struct Operand {
  enum class Kind : uint8_t { Register, Constant };

  Type type;  ///< Empty if there is no operand.
  Kind kind = Kind::Register;
  int64_t number = 0;  ///< The register's, or the constant's bits, sign-extended.

  static Operand constant(Type type, int64_t bits) { return {type, Kind::Constant, bits}; }
  static Operand i32(int64_t value) { return constant("i32", value); }
  static Operand flag(bool value) { return constant("i1", value ? -1 : 0); }

  explicit operator bool() const { return !type.empty(); }
  bool is_constant() const { return kind == Kind::Constant; }
  friend bool operator==(const Operand&, const Operand&) = default;
};

/// What may fill a place in a format.
struct Piece {
  // NOLINTBEGIN(google-explicit-constructor)
  Piece(Operand operand) : operand(operand) {}
  Piece(std::string_view text) : text(text), is_text(true) {}
  template <std::integral Integer>
  Piece(Integer number) : operand{.number = static_cast<int64_t>(number)} {}
  // NOLINTEND(google-explicit-constructor)

  Operand operand;
  std::string_view text;
  bool is_text = false;
};

/// Growing LLVM IR.
class Text {
 public:
  /// Appends `format` with each '#' and '$' replaced by the next piece. For '#' an operand comes
  /// with its type, as in "i32 %v7", and for '$' without.
  template <typename... Pieces>
  void add(std::string_view format, const Pieces&... pieces) {
    write(format, std::array<Piece, sizeof...(Pieces)>{Piece(pieces)...});
  }

  void insert(size_t position, const Text& other) { text_.insert(position, other.text_); }

  bool empty() const { return text_.empty(); }
  size_t size() const { return text_.size(); }
  std::string_view view() const { return text_; }
  std::string take() { return std::move(text_); }

 private:
  void write(std::string_view format, std::span<const Piece> pieces);
  void write(const Operand& operand);
  void write(int64_t number);

  std::string text_;
};

/// Any bytes as the inside of a string literal, in which no name of a function can be found.
std::string escaped(std::string_view bytes);

}  // namespace despina::emit::gcn
