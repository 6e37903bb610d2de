#include "toolchain/inspect/binary.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace despina::toolchain {
namespace {

constexpr std::string_view kArchiveMagic = "!<arch>\n";
constexpr std::string_view kMachOMagic = "\xcf\xfa\xed\xfe";
constexpr std::string_view kUniversalMagic = "\xca\xfe\xba\xbe";
constexpr uint64_t kHeadSize = 64;

/// True too of a file that is cut short within its magic number.
bool is_elf(std::string_view head) {
  return ElfFile::has_magic(head) || head == "\177EL" || head == "\177E";
}

void add_code(Binary& binary, const Platform& platform, std::string_view member = "") {
  if (platform.machine == Machine::kOther) return;
  for (Code& code : binary.code) {
    if (code.platform.admits(platform)) {
      ++code.members;
      return;
    }
  }
  binary.code.push_back({platform, std::string(member), 1});
}

Platform platform_of_object(std::string_view head) {
  if (ElfFile::has_magic(head)) return {ElfFile::machine_in(head), System::kLinux};
  if (head.starts_with(kMachOMagic))
    return {machine_of_mach_o(number_at(head, 4, 4)), System::kMacOs};
  return {};
}

/// libstdc++ has two series of symbol versions. This measures a need of either in the main one.
Version first_glibcxx_with(std::string_view need) {
  constexpr int kFirstListed = 8;  // CXXABI_1.3.8, of GCC 4.9; the last is GCC 14's.
  constexpr std::array kPatches = {20, 21, 22, 23, 26, 29, 31, 33};
  const Version cxxabi = version_after(need, "CXXABI_");
  if (cxxabi.patch < kFirstListed) return version_after(need, "GLIBCXX_");
  return {3, 4, kPatches[std::min<size_t>(cxxabi.patch - kFirstListed, kPatches.size() - 1)]};
}

Binary inspect_elf(const FileRange& file, Depth depth) {
  const ElfFile elf(file);
  Binary binary;
  if (elf.machine() == Machine::kOther) return binary;
  add_code(binary, {elf.machine(), System::kLinux});
  binary.linkage = elf.linkage();
  const LoadRequests requests = elf.load_requests();
  binary.is_library = elf.is_library() && requests.is_dynamic;
  binary.is_linked_program = elf.is_program() && !requests.interpreter.empty();
  binary.wants_executable_stack = binary.is_library && requests.executable_stack;
  for (const NeededVersion& need : elf.version_needs()) {
    if (need.weak) continue;
    const std::string& version = need.name;
    const Version glibc =
        version == "GLIBC_ABI_DT_RELR" ? Version{2, 36} : version_after(version, "GLIBC_");
    binary.glibc = std::max(binary.glibc, glibc);
    if (const Version glibcxx = first_glibcxx_with(version); glibcxx > binary.glibcxx) {
      binary.glibcxx = glibcxx;
      binary.libstdcxx_need = version;
    }
  }
  if (elf.is_library()) binary.llvm = trace_llvm(elf, depth);
  return binary;
}

uint64_t decimal(std::string_view digits) {
  uint64_t number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc{}) {
    throw BadFile("is a corrupt static library: a member's header lacks a number");
  }
  return number;
}

/// Walks an `ar` archive in GNU's or BSD's dialect.
Binary inspect_static_library(const FileRange& file) {
  constexpr uint64_t kHeaderSize = 60;
  constexpr uint64_t kLongestName = 255;
  Binary binary;
  FileRange long_names;
  for (uint64_t offset = kArchiveMagic.size(); offset < file.size();) {
    const std::string header = file.slice(offset, kHeaderSize).read();
    if (!header.ends_with("`\n"))
      throw BadFile("is a corrupt static library: a member has no header");
    FileRange member = file.slice(offset + kHeaderSize, decimal(header.substr(48, 10)));
    offset += kHeaderSize + member.size() + member.size() % 2;

    std::string name(until(header.substr(0, 16), " "));
    if (name == "//") long_names = member;
    if (is_one_of(name, {"/", "//", "/SYM64/"}) || name.starts_with("/<")) continue;
    if (name.starts_with("#1/")) {
      const uint64_t length = decimal(name.substr(3));
      name = member.text_at(0, std::min(length, kLongestName));
      member = member.from(length);
    } else if (name.starts_with('/')) {
      name = long_names.text_at(decimal(name.substr(1)), kLongestName);
    }
    const std::string head = member.head(kHeadSize);
    Platform platform = platform_of_object(head);
    if (name.ends_with(".obj") || contains(name, ".obj/")) {
      platform = {machine_of_coff(number_at(head, 0, 2)), System::kWindows};
    }
    add_code(binary, platform, until(name, "/\n"));
  }
  return binary;
}

std::optional<Binary> inspect_universal(const FileRange& file) {
  constexpr uint64_t kEntrySize = 20;
  // Java's class files share the magic number. Their version, which follows it, is at least 45.
  const uint64_t count = number_at(file.head(8), 4, 4, true);
  if (count >= 45) return std::nullopt;
  const std::string entries = file.slice(8, count * kEntrySize).read();
  Binary binary{.is_universal = true};
  for (uint64_t index = 0; index < count; ++index) {
    add_code(binary,
             {machine_of_mach_o(number_at(entries, index * kEntrySize, 4, true)), System::kMacOs});
  }
  return binary;
}

/// Many files that start with "MZ" are no programs, so one that does not fit is not damaged.
std::optional<Binary> inspect_windows(const FileRange& file, std::string_view head) {
  if (head.size() < kHeadSize) return std::nullopt;
  const uint64_t offset = number_at(head, 0x3c, 4);
  if (offset + 6 > file.size()) return std::nullopt;
  const std::string header = file.slice(offset, 6).read();
  if (!header.starts_with(std::string_view("PE\0\0", 4))) return std::nullopt;
  Binary binary;
  add_code(binary, {machine_of_coff(number_at(header, 4, 2)), System::kWindows});
  return binary;
}

}  // namespace

bool may_be_binary(std::string_view head) {
  return is_elf(head) || head.starts_with(kArchiveMagic) || head.starts_with(kMachOMagic) ||
         head.starts_with(kUniversalMagic) || head.starts_with("MZ");
}

std::optional<Binary> inspect_binary(const FileRange& file, Depth depth) {
  const std::string head = file.head(kHeadSize);
  if (is_elf(head)) return inspect_elf(file, depth);
  if (head.starts_with(kArchiveMagic)) return inspect_static_library(file);
  if (head.starts_with(kUniversalMagic)) return inspect_universal(file);
  if (head.starts_with("MZ")) return inspect_windows(file, head);
  if (!head.starts_with(kMachOMagic)) return std::nullopt;
  Binary binary;
  add_code(binary, platform_of_object(head));
  return binary;
}

}  // namespace despina::toolchain
