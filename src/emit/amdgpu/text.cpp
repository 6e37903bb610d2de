#include "emit/amdgpu/text.h"

#include <bit>
#include <charconv>

#include "despina/error.h"

namespace despina::emit::gcn {
namespace {

constexpr std::array<Type, 14> kTypes = {"i1",  "i8",    "i16",    "i32",         "i64",
                                         "i8",  "i8",    "i8",     "i8",          "half",
                                         "i16", "float", "double", kGlobalPointer};

}  // namespace

Type type_of(ir::Scalar scalar) {
  return kTypes[static_cast<size_t>(scalar)];
}

Type vector_of(ir::Scalar scalar, size_t count) {
  static const auto names = [] {
    std::array<std::array<std::string, 5>, kTypes.size()> table;
    for (size_t row = 0; row < kTypes.size(); ++row) {
      table[row][0] = kTypes[row];
      for (size_t bits = 1; bits < table[row].size(); ++bits) {
        table[row][bits] = "<" + std::to_string(1 << bits) + " x " + table[row][0] + ">";
      }
    }
    return table;
  }();
  return names[static_cast<size_t>(scalar)].at(std::countr_zero(count));
}

void Text::write(std::string_view format, std::span<const Piece> pieces) {
  auto piece = pieces.begin();
  size_t start = 0;
  for (size_t at = 0; at < format.size(); ++at) {
    if (format[at] != '#' && format[at] != '$') continue;
    ensure(piece != pieces.end(), "a format has more places than pieces");
    text_.append(format.substr(start, at - start));
    start = at + 1;
    if (piece->is_text) {
      text_.append(piece->text);
    } else if (!piece->operand) {
      write(piece->operand.number);
    } else {
      if (format[at] == '#') text_.append(piece->operand.type).push_back(' ');
      write(piece->operand);
    }
    ++piece;
  }
  text_.append(format.substr(start));
}

void Text::write(const Operand& operand) {
  const Type type = operand.type;
  if (!operand.is_constant()) {
    text_.append("%v");
    write(operand.number);
  } else if (type == "i1") {
    text_.append(operand.number != 0 ? "true" : "false");
  } else if (type.starts_with('i')) {
    write(operand.number);
  } else if (type == kGlobalPointer) {
    add("inttoptr (i64 # to #)", operand.number, type);
  } else {
    // A literal would be a double, through which a NaN need not come unchanged.
    const int bits = type == "half" ? 16 : type == "float" ? 32 : 64;
    add("bitcast (i# # to #)", bits, operand.number, type);
  }
}

void Text::write(int64_t number) {
  std::array<char, 20> digits{};
  text_.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

std::string escaped(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string text;
  for (const char c : bytes) {
    const auto byte = static_cast<uint8_t>(c);
    if (byte >= ' ' && byte <= '~' && c != '"' && c != '\\' && c != '@') {
      text += c;
    } else {
      text += {'\\', kDigits[byte >> 4], kDigits[byte & 15]};
    }
  }
  return text;
}

}  // namespace despina::emit::gcn
