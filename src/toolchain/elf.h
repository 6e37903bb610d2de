#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "toolchain/file_range.h"
#include "toolchain/machine.h"
#include "toolchain/text.h"

namespace despina::toolchain {

/// What a file asks of the dynamic loader.
struct Linkage {
  std::string soname;
  Strings needed;
  std::string rpath;
  std::string runpath;
  bool has_runpath = false;  ///< Even an empty one keeps RPATH from being read.
  bool skips_default_folders = false;
};

/// What its headers ask of whoever maps it.
struct LoadRequests {
  std::string interpreter;
  bool is_executable =
      false;  ///< The loader refuses these as libraries, position-independent or not.
  bool is_dynamic = false;
  bool forbids_dlopen = false;
  bool is_page_aligned = true;
  bool executable_stack = false;
  uint64_t tls_size = 0;
};

/// A symbol version, such as "GLIBC_2.34", that a library must define.
struct NeededVersion {
  std::string library;
  std::string name;
  uint16_t index = 0;  ///< By which symbols refer to it.
  bool weak = false;
};

struct DynamicSymbol {
  std::string_view name;
  bool defined = false;
  bool exported = false;
  bool weak = false;
  uint16_t version = 0;  ///< An index. Zero in a file with no table of them.
  bool hidden = false;   ///< It is not the default among the versions of its name.
};

struct ExportedSymbol {
  std::string_view name;
  std::string_view version;  ///< Empty for a symbol without one.
  bool weak = false;
};

/// Reads ELF files of either width and byte order, with or without section headers.
/// Any call throws BadFile if the file is damaged. The file must stay open meanwhile.
class ElfFile {
 public:
  static bool has_magic(std::string_view head) { return head.starts_with("\177ELF"); }
  static Machine machine_in(std::string_view head);

  explicit ElfFile(FileRange file);

  Machine machine() const { return machine_; }
  bool is_program() const;
  bool is_library() const;

  Linkage linkage() const;

  LoadRequests load_requests() const;

  std::vector<NeededVersion> version_needs() const;
  /// Symbol versions that it defines. The index is the one that symbols refer to.
  Strings defined_versions() const;

  /// Takes a few small reads through the file's hash table, however large the file is.
  bool exports(std::string_view name) const { return find_export(name).has_value(); }
  /// Up to `size` bytes of an exported function. Empty if there is no such export.
  std::string code_of(std::string_view name, uint64_t size) const;

  void for_each_export(const std::function<void(const ExportedSymbol&)>& visit) const;
  /// In the order of their indices.
  void for_each_symbol(const std::function<void(const DynamicSymbol&)>& visit) const;
  uint64_t symbol_count() const { return dynamic_symbols().size() / symbol_size(); }
  /// Those that the loader applies, with their symbol's index. Only for 64-bit files.
  void for_each_relocation(const std::function<void(uint64_t symbol, uint64_t type)>& visit) const;

  /// Empty if there is none of that name.
  FileRange section(std::string_view name) const;

  /// Where its string constants lie. Embedded GPU code is left out if the sections tell it apart.
  std::vector<FileRange> constants() const;

 private:
  struct Segment {
    uint64_t type, flags, address, offset, memory_size;
    FileRange bytes;
  };
  struct Section {
    uint64_t name, type, link;
    FileRange bytes;
  };
  struct Symbol {
    uint64_t name, address;
    bool defined, exported, weak;
  };
  struct DynamicEntry {
    uint64_t tag, value;
  };

  /// A field that lies at `narrow` in a 32-bit record and at `wide` in a 64-bit one.
  uint64_t field(std::string_view record, int narrow, int wide, int width) const;
  uint64_t number(const FileRange& range, uint64_t offset, int width) const;
  int word() const { return wide_ ? 8 : 4; }
  uint64_t symbol_size() const { return wide_ ? 24 : 16; }

  void read_segments(std::string_view header);
  void read_sections(std::string_view header);
  void read_dynamic();

  std::optional<uint64_t> dynamic_value(uint64_t tag) const;
  FileRange at_address(uint64_t address) const;
  /// By its section, else by its dynamic tag, in which case the range may run past its end.
  FileRange table(uint64_t section_type, uint64_t tag) const;
  FileRange dynamic_strings() const;
  FileRange dynamic_symbols() const;
  uint64_t count_hashed_symbols() const;
  Symbol parse_symbol(std::string_view record) const;
  std::optional<Symbol> find_export(std::string_view name) const;
  std::optional<Symbol> find_export_slowly(std::string_view name) const;

  FileRange file_;
  bool wide_ = false;
  bool big_endian_ = false;
  uint64_t type_ = 0;
  uint64_t section_names_ = 0;
  Machine machine_ = Machine::kOther;
  std::vector<Segment> segments_;
  std::vector<Section> sections_;
  std::vector<DynamicEntry> dynamic_;
};

}  // namespace despina::toolchain
