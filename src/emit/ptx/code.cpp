#include "emit/ptx/code.h"

#include <algorithm>
#include <charconv>

#include "despina/error.h"

namespace despina::emit::nvptx {

Width width_of(ir::Scalar scalar) {
  switch (ir::bit_width(scalar)) {
    case 1: return Width::Predicate;
    case 32: return Width::B32;
    case 64: return Width::B64;
    default: return Width::B16;
  }
}

std::string_view name_of(Width width) {
  static constexpr std::array<std::string_view, kWidthCount> names = {"pred", "b16", "b32", "b64"};
  return names[static_cast<size_t>(width)];
}

std::string_view prefix_of(Width width) {
  static constexpr std::array<std::string_view, kWidthCount> prefixes = {"%p", "%h", "%r", "%d"};
  return prefixes[static_cast<size_t>(width)];
}

char* Code::make_room(size_t count) {
  if (size_ + count > buffer_.size()) buffer_.resize(2 * (size_ + count));
  return buffer_.data() + size_;
}

void Code::append(std::string_view text) {
  std::ranges::copy(text, make_room(text.size()));
  size_ += text.size();
}

void Code::append(const Operand& operand) {
  constexpr size_t kLongest = 24;
  char* const start = make_room(kLongest);
  char* cursor = start;
  if (operand.kind == Operand::Kind::Float) {
    const bool is_double = operand.width == Width::B64;
    *cursor++ = '0';
    *cursor++ = is_double ? 'd' : 'f';
    for (int shift = is_double ? 60 : 28; shift >= 0; shift -= 4) {
      *cursor++ = "0123456789ABCDEF"[(operand.value >> shift) & 15];
    }
  } else {
    if (!operand) internal_error("a value is used before it is defined");
    if (operand.is_register()) {
      *cursor++ = '%';
      *cursor++ = prefix_of(operand.width).back();
    }
    cursor = std::to_chars(cursor, start + kLongest, operand.value).ptr;
  }
  size_ += cursor - start;
}

void Code::append(const Piece& piece) {
  switch (piece.kind_) {
    case Piece::Kind::Operand: append(piece.operand_); break;
    case Piece::Kind::Text: append(piece.text_); break;
    case Piece::Kind::Address:
      add(piece.number_ == 0 ? "[#]" : "[#+#]", piece.operand_, piece.number_);
      break;
    case Piece::Kind::Guard:
      if (piece.operand_.is_register()) add("@# ", piece.operand_);
      break;
    case Piece::Kind::List: {
      char separator = '{';
      for (const Operand& operand : piece.list_) {
        *make_room(1) = separator;
        ++size_;
        append(operand);
        separator = ',';
      }
      append(std::string_view("}"));
      break;
    }
  }
}

void Code::write(std::string_view format, std::span<const Piece> pieces) {
  auto next = pieces.begin();
  for (const char character : format) {
    if (character != '#') {
      *make_room(1) = character;
      ++size_;
    } else if (next != pieces.end()) {
      append(*next++);
    } else {
      internal_error("a line of PTX lacks an operand");
    }
  }
}

}  // namespace despina::emit::nvptx
