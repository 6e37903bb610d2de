#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace despina::support {

using Digest = std::array<uint8_t, 32>;

std::string hex(const Digest& digest);

/// SHA-256 over a sequence of fields. Different sequences never run together into the same bytes.
class Hasher {
 public:
  Hasher();

  Hasher& add(int64_t number);
  Hasher& add(std::string_view text);

  /// Appends bytes as they are, with no length before them.
  Hasher& append(std::string_view bytes);

  Digest finish() const;

 private:
  void compress();

  std::array<uint32_t, 8> state_;
  std::array<uint8_t, 64> block_{};
  uint64_t length_ = 0;
};

}  // namespace despina::support
