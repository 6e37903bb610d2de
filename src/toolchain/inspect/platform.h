#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "toolchain/machine.h"
#include "toolchain/version.h"

namespace despina::toolchain {

enum class System : uint8_t { kUnknown, kLinux, kMacOs, kWindows };

/// What a name promises of the code that it covers. Any part may be unknown.
struct Platform {
  Machine machine = Machine::kOther;
  System system = System::kUnknown;
  Version glibc;  ///< The oldest that the code must run on.

  /// Reads names such as linux-aarch64, llvm-5e5a22ca-centos-x64.tar.gz, manylinux_2_28_x86_64
  /// and conda's osx-64.
  static Platform in_name(std::string_view name);

  /// Whether nothing known of the one contradicts the other's processor or system.
  bool admits(const Platform& other) const;
  /// Likewise, and the other asks for no newer glibc.
  bool installs(const Platform& other) const;
  std::string str() const;
};

/// The path with each word for a processor blanked, so that builds of one file compare equal.
std::string without_machine_words(std::string_view path);

/// The newest GLIBCXX that the long-lived distributions with this glibc offer. May be unknown.
Version usual_glibcxx(Version glibc);

}  // namespace despina::toolchain
