#include "toolchain/version.h"

#include <charconv>

namespace despina::toolchain {

std::optional<Version> Version::parse(std::string_view text) {
  const auto starts_with_digit = [&text] {
    return !text.empty() && text[0] >= '0' && text[0] <= '9';
  };
  if (!starts_with_digit()) return std::nullopt;
  Version version;
  for (int* number : {&version.major, &version.minor, &version.patch}) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), *number);
    if (error != std::errc{}) return std::nullopt;
    text.remove_prefix(end - text.data());
    if (!text.starts_with('.')) break;
    text.remove_prefix(1);
    if (!starts_with_digit()) break;
  }
  return version;
}

std::string Version::str() const {
  std::string text = std::to_string(major) + "." + std::to_string(minor);
  if (patch != 0) text += "." + std::to_string(patch);
  return text;
}

}  // namespace despina::toolchain
