#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

#include "despina/error.h"

namespace despina::ir {

inline bool is_word_character(char character) {
  const bool letter = (character | ' ') >= 'a' && (character | ' ') <= 'z';
  const bool digit = character >= '0' && character <= '9';
  return letter || digit || std::string_view("_.+-").find(character) != std::string_view::npos;
}

/// Splits text into words, quoted strings and punctuation. A semicolon starts a comment.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : text_(text) {
    constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
    if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
  }

  [[noreturn]] void fail(const std::string& message) const {
    throw CompileError("line " + std::to_string(line_) + " of the IR: " + message);
  }

  /// The next character on this line; a newline at its end, and at the end of the text.
  char peek() {
    text_.remove_prefix(std::min(text_.find_first_not_of(" \t\r"), text_.size()));
    if (text_.starts_with(';')) text_.remove_prefix(std::min(text_.find('\n'), text_.size()));
    return text_.empty() ? '\n' : text_.front();
  }

  bool at_end() const { return text_.empty(); }

  void skip_blank_lines() {
    while (peek() == '\n' && !at_end()) {
      text_.remove_prefix(1);
      ++line_;
    }
  }

  void end_line() {
    if (peek() != '\n') fail("expected the end of the line");
    skip_blank_lines();
  }

  bool accept(char punctuation) {
    if (peek() != punctuation) return false;
    text_.remove_prefix(1);
    return true;
  }

  void expect(char punctuation) {
    if (!accept(punctuation)) fail(std::string("expected '") + punctuation + "'");
  }

  bool accept(std::string_view keyword) {
    if (next_word() != keyword) return false;
    text_.remove_prefix(keyword.size());
    return true;
  }

  void expect(std::string_view keyword) {
    if (!accept(keyword)) fail("expected '" + std::string(keyword) + "'");
  }

  std::string_view word() {
    const std::string_view found = next_word();
    if (found.empty()) fail("expected a name or a number");
    text_.remove_prefix(found.size());
    return found;
  }

  template <typename Number, typename... Base>
  Number number_in(std::string_view digits, Base... base) const {
    Number value{};
    const char* const end = digits.data() + digits.size();
    const auto [stop, error] = std::from_chars(digits.data(), end, value, base...);
    if (error != std::errc() || stop != end) fail("bad number '" + std::string(digits) + "'");
    return value;
  }

  std::string quoted() {
    expect('"');
    std::string result;
    while (!text_.starts_with('"')) {
      if (text_.empty() || text_.front() == '\n') fail("a string is not closed");
      const bool escaped = text_.front() == '\\' && text_.size() >= 3;
      result += escaped ? static_cast<char>(number_in<uint8_t>(text_.substr(1, 2), 16)) : text_[0];
      text_.remove_prefix(escaped ? 3 : 1);
    }
    text_.remove_prefix(1);
    return result;
  }

 private:
  std::string_view next_word() {
    peek();
    return text_.substr(0, std::ranges::find_if_not(text_, is_word_character) - text_.begin());
  }

  std::string_view text_;
  int line_ = 1;
};

}  // namespace despina::ir
