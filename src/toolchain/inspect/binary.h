#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "toolchain/elf.h"
#include "toolchain/inspect/platform.h"

namespace despina::toolchain {

/// LLVM or MLIR code in a shared library.
struct LlvmTraces {
  /// It holds the registry of command-line options, of which a working LLVM has exactly one.
  bool has_option_registry = false;
  bool is_pass_plugin = false;
  Version version;
  std::string symbol_version;     ///< Such as "LLVM_19.1". Empty if its exports have none.
  std::vector<uint64_t> exports;  ///< Sorted hashes of the names that could clash.
  std::map<uint64_t, std::string> samples;  ///< The names behind the lowest hashes.
  Strings targets;                          ///< "X86", "NVPTX", ...
  Strings triples;                          ///< Those spelt out among a libLLVM's constants.
};

/// Code for one platform. Static libraries and universal binaries can hold several kinds.
struct Code {
  Platform platform;
  std::string first_member;  ///< Of a static library.
  int members = 0;
};

struct Binary {
  std::vector<Code> code;
  bool is_universal = false;  ///< A loader picks one of its kinds of code.
  bool is_library = false;
  bool is_linked_program = false;  ///< One that the dynamic loader starts.
  bool wants_executable_stack = false;
  Linkage linkage;
  Version glibc;               ///< The oldest that it runs on.
  Version glibcxx;             ///< Likewise for libstdc++.
  std::string libstdcxx_need;  ///< The GLIBCXX_ or CXXABI_ version that asks for `glibcxx`.
  std::optional<LlvmTraces> llvm;
};

enum class Depth : uint8_t {
  kSymbols,    ///< Headers and symbol tables, which show every LLVM that can clash.
  kConstants,  ///< Strings too, which show private copies of LLVM.
};

/// Whether a file that starts so may be ELF, Mach-O, PE or a static library.
bool may_be_binary(std::string_view head);

/// Nothing if it is none of those. Throws BadFile.
std::optional<Binary> inspect_binary(const FileRange& file, Depth depth);

/// Nothing if the library shows no sign of LLVM.
std::optional<LlvmTraces> trace_llvm(const ElfFile& library, Depth depth);

}  // namespace despina::toolchain
