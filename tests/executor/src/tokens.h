#pragma once

#include <algorithm>
#include <cctype>
#include <string_view>

#include "fault.h"

namespace executor {

/// PTX as words, strings and single marks. A word includes its dots, and any `::`.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) { take(); }

  /// Empty at the end.
  std::string_view peek() const { return next_; }
  int line() const { return line_; }

  std::string_view take() {
    const std::string_view taken = next_;
    skip_blanks();
    next_ = rest_.substr(0, length_of_next());
    rest_.remove_prefix(next_.size());
    return taken;
  }

  bool accept(std::string_view token) {
    if (next_ != token) return false;
    take();
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail("expected '", token, "', not '", next_, "'");
  }

  void skip_line() {
    for (const int line = line_; line_ == line && !next_.empty();) take();
  }

  void skip_past(std::string_view token) {
    while (!next_.empty() && next_ != token) take();
    expect(token);
  }

 private:
  static bool is_in_word(char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' ||
           letter == '$' || letter == '%' || letter == '.';
  }

  void skip_blanks() {
    while (!rest_.empty()) {
      size_t length = 1;
      if (rest_.starts_with("//")) {
        length = std::min(rest_.find('\n'), rest_.size());
      } else if (rest_.starts_with("/*")) {
        length = std::min(rest_.find("*/"), rest_.size() - 2) + 2;
      } else if (std::isspace(static_cast<unsigned char>(rest_[0])) == 0) {
        return;
      }
      line_ += static_cast<int>(std::count(rest_.begin(), rest_.begin() + length, '\n'));
      rest_.remove_prefix(length);
    }
  }

  size_t length_of_next() const {
    size_t end = 0;
    if (rest_.starts_with('"')) {
      for (end = 1; end < rest_.size() && rest_[end] != '"';) end += rest_[end] == '\\' ? 2 : 1;
      return end + 1;
    }
    while (end < rest_.size()) {
      if (is_in_word(rest_[end])) {
        ++end;
      } else if (rest_.substr(end).starts_with("::")) {
        end += 2;
      } else {
        break;
      }
    }
    return std::max<size_t>(end, 1);
  }

  std::string_view rest_;
  std::string_view next_;
  int line_ = 1;
};

}  // namespace executor
