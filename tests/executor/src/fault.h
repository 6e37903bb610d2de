#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace executor {

/// The text does what PTX leaves undefined, or what the executor does not know.
struct Fault : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void append_piece(std::string& text, std::string_view piece) {
  text += piece;
}

inline void append_piece(std::string& text, int64_t number) {
  text += std::to_string(number);
}

template <typename... Pieces>
std::string concat(const Pieces&... pieces) {
  std::string text;
  (append_piece(text, pieces), ...);
  return text;
}

template <typename... Pieces>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Pieces&... pieces) {
  throw Fault(concat(pieces...));
}

}  // namespace executor
