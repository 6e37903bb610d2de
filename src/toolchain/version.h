#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

namespace despina::toolchain {

/// A dotted version of up to three numbers. All zeros stands for "unknown".
struct Version {
  int major = 0;
  int minor = 0;
  int patch = 0;

  /// Reads the numbers at the start of `text` and ignores what follows them.
  static std::optional<Version> parse(std::string_view text);

  bool known() const { return *this != Version{}; }
  Version without_patch() const { return {major, minor}; }
  /// "12.4", or "12.4.99" when there is a patch number.
  std::string str() const;

  auto operator<=>(const Version&) const = default;
};

}  // namespace despina::toolchain
