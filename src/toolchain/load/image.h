#pragma once

// What glibc's loader reads of one file.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "toolchain/elf.h"

namespace despina::toolchain {

struct Import {
  std::string name;
  std::string version;  ///< Empty if any will do.
  std::string library;  ///< The one in which the linker found that version.
  uint64_t hash = 0;
};

class Image {
 public:
  /// A file that the loader would refuse is no error: `refusal` says why.
  explicit Image(const FileRange& file);

  /// Whether the loader would bind `symbol` to this file.
  bool defines(const Import& symbol) const;
  /// A file with no versions at all passes for any.
  bool has_version(std::string_view version) const;

  bool is_foreign = false;  ///< For another processor, so that a search passes over it.
  std::string refusal;  ///< Why it cannot be opened as a library, in words that follow its name.
  bool is_program = false;
  bool has_symbol_versions = false;
  LoadRequests requests;
  Linkage linkage;
  std::vector<NeededVersion> needed_versions;
  /// The symbols without which it will not load: those that a relocation names, but for weak ones.
  std::vector<Import> imports;
  /// The bytes of thread-local data that must fit in the room which threads were started with.
  uint64_t static_tls = 0;

 private:
  struct Export {
    uint64_t hash;
    uint16_t version;
    bool hidden;
  };

  void read(const FileRange& file);
  void read_symbols(const ElfFile& elf);

  Strings versions_;
  std::vector<Export> exports_;  ///< Sorted by hash.
};

uint64_t symbol_hash(std::string_view name);

}  // namespace despina::toolchain
