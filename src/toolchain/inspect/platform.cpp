#include "toolchain/inspect/platform.h"

#include <array>
#include <set>

#include "toolchain/text.h"

namespace despina::toolchain {
namespace {

constexpr std::string_view kWordBreaks = "-_.+/! ";

/// Lower case, and with the spellings of x86-64 that hold a word break made one word.
std::string normalised(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 5> kSpellings = {{
      {"x86_64", "amd64"},
      {"x86-64", "amd64"},
      {"linux-64", "linux-amd64"},
      {"osx-64", "osx-amd64"},
      {"win-64", "win-amd64"},
  }};
  std::string text = lower_case(name);
  for (const auto& [spelling, word] : kSpellings) {
    for (size_t at = text.find(spelling); at != std::string::npos; at = text.find(spelling, at)) {
      text.replace(at, spelling.size(), word);
    }
  }
  return text;
}

System system_of(std::string_view word) {
  if (contains(word, "linux") || is_one_of(word, {"ubuntu", "centos", "debian", "rhel"})) {
    return System::kLinux;
  }
  if (is_one_of(word, {"macos", "macosx", "osx", "darwin"})) return System::kMacOs;
  if (is_one_of(word, {"windows", "win", "win32"})) return System::kWindows;
  return System::kUnknown;
}

Version glibc_promised_by(const std::vector<std::string_view>& words, size_t index) {
  const auto number = [&](size_t ahead) {
    if (index + ahead >= words.size()) return 0;
    return Version::parse(words[index + ahead]).value_or(Version{}).major;
  };
  const std::string_view word = words[index];
  if (word == "manylinux") return {number(1), number(2)};
  if (word == "manylinux1") return {2, 5};
  if (word == "manylinux2010") return {2, 12};
  if (word == "manylinux2014" || word == "centos") return {2, 17};
  if (word == "ubuntu" && number(1) == 18 && number(2) == 4) return {2, 27};
  if (word == "almalinux") return {2, 28};
  return {};
}

}  // namespace

Platform Platform::in_name(std::string_view name) {
  const std::string text = normalised(name);
  const auto words = split(text, kWordBreaks);
  Platform platform;
  std::set<Machine> machines;
  for (size_t index = 0; index < words.size(); ++index) {
    machines.insert(machine_of_word(words[index]));
    if (platform.system == System::kUnknown) platform.system = system_of(words[index]);
    const Version glibc = glibc_promised_by(words, index);
    if (glibc.known() && (!platform.glibc.known() || glibc < platform.glibc))
      platform.glibc = glibc;
  }
  machines.erase(Machine::kOther);
  if (machines.size() == 1) platform.machine = *machines.begin();
  return platform;
}

bool Platform::admits(const Platform& other) const {
  const bool machines_agree =
      machine == other.machine || machine == Machine::kOther || other.machine == Machine::kOther;
  const bool systems_agree =
      system == other.system || system == System::kUnknown || other.system == System::kUnknown;
  return machines_agree && systems_agree;
}

bool Platform::installs(const Platform& other) const {
  return admits(other) && (!glibc.known() || other.glibc <= glibc);
}

std::string Platform::str() const {
  constexpr std::array kSystems = {"", "Linux ", "macOS ", "Windows "};
  return concat({kSystems[static_cast<size_t>(system)], name_of(machine)});
}

std::string without_machine_words(std::string_view path) {
  const std::string text = normalised(path);
  std::string blanked;
  for (const std::string_view word : split(text, kWordBreaks)) {
    blanked += machine_of_word(word) == Machine::kOther ? word : "*";
    blanked += ' ';
  }
  return blanked;
}

Version usual_glibcxx(Version glibc) {
  // CentOS 7, Ubuntu 18.04 and AlmaLinux 8, Debian 11 and Ubuntu 20.04, AlmaLinux 9, Debian 12.
  constexpr std::array<std::pair<Version, int>, 5> kDistributions = {
      {{{2, 17}, 19}, {{2, 28}, 25}, {{2, 31}, 28}, {{2, 34}, 29}, {{2, 36}, 30}}};
  for (const auto& [newest_glibc, patch] : kDistributions) {
    if (glibc <= newest_glibc) return {3, 4, patch};
  }
  return {};
}

}  // namespace despina::toolchain
