#include "toolchain/inspect/settings.h"

namespace despina::toolchain {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

/// C's comments, which PTX shares, each become a space.
std::string without_comments(std::string_view text) {
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::string code;
  while (!text.empty()) {
    if (text.starts_with("//")) {
      text.remove_prefix(until(text, "\r\n").size());
    } else if (text.starts_with("/*")) {
      text = after(text.substr(2), "*/");
      code += ' ';
    } else {
      code += text[0];
      text.remove_prefix(1);
    }
  }
  return code;
}

void read_header_line(LlvmSettings& settings, const std::vector<std::string_view>& words) {
  if (words.size() < 3 || words[0] != "#define") return;
  if (words[1] == "LLVM_DEFAULT_TARGET_TRIPLE") settings.default_triple = words[2];
  if (words[1].starts_with("LLVM_HAS_") && words[1].ends_with("_TARGET")) {
    if (!settings.targets) settings.targets.emplace();
    if (words[2] == "1") settings.targets->emplace_back(until(after(words[1], "LLVM_HAS_"), "_"));
  }
}

void read_cmake_command(LlvmSettings& settings, const std::vector<std::string_view>& words) {
  if (words.empty()) return;
  if (words[0] == "LLVM_TARGETS_TO_BUILD") settings.targets.emplace(words.begin() + 1, words.end());
  const bool is_triple =
      is_one_of(words[0], {"LLVM_TARGET_TRIPLE", "TARGET_TRIPLE", "LLVM_DEFAULT_TARGET_TRIPLE"});
  if (is_triple && words.size() > 1 && !contains(words[1], "$")) settings.default_triple = words[1];
}

}  // namespace

PtxHeader read_ptx_header(std::string_view text) {
  const std::string code = without_comments(text);
  const auto word_after = [&code](std::string_view directive) {
    const auto words = split(after(code, directive).substr(0, 256), concat({kBlanks, ","}));
    return words.empty() ? std::string_view() : words[0];
  };
  return {Version::parse(word_after(".version")).value_or(Version{}),
          std::string(word_after(".target"))};
}

bool holds_llvm_settings(std::string_view file_name) {
  return is_one_of(file_name, {"llvm-config.h", "Targets.h", "Targets.def", "LLVMConfig.cmake"});
}

LlvmSettings read_llvm_settings(std::string_view file_name, std::string_view text) {
  LlvmSettings settings;
  if (file_name == "LLVMConfig.cmake") {
    for (text = after(text, "set("); !text.empty(); text = after(text, "set(")) {
      const std::string_view arguments = until(text, ")");
      read_cmake_command(settings, split(arguments, concat({kBlanks, "\";"})));
      text.remove_prefix(arguments.size());
    }
    return settings;
  }
  const std::string code = without_comments(text);
  if (file_name == "Targets.def") {
    for (std::string_view rest = code; contains(rest, "LLVM_TARGET(");) {
      rest = after(rest, "LLVM_TARGET(");
      if (!settings.targets) settings.targets.emplace();
      settings.targets->emplace_back(until(rest.substr(0, 64), ")"));
    }
    return settings;
  }
  for (const std::string_view line : split(code, "\n")) {
    read_header_line(settings, split(line, concat({kBlanks, "\""})));
  }
  return settings;
}

}  // namespace despina::toolchain
