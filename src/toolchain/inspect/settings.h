#pragma once

// The few text files whose contents the rules judge.

#include <optional>
#include <string>
#include <string_view>

#include "toolchain/text.h"

namespace despina::toolchain {

struct PtxHeader {
  Version version;  ///< Unknown if the text has no `.version`.
  std::string target;
};

PtxHeader read_ptx_header(std::string_view text);

/// How an LLVM was configured, as far as one of its installed files says.
struct LlvmSettings {
  std::string default_triple;
  std::optional<Strings> targets;
};

bool holds_llvm_settings(std::string_view file_name);
LlvmSettings read_llvm_settings(std::string_view file_name, std::string_view text);

}  // namespace despina::toolchain
