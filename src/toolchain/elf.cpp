#include "toolchain/elf.h"

#include <elf.h>
#include <unistd.h>

#include <algorithm>

namespace despina::toolchain {
namespace {

// No real file comes near these. They keep the work on a corrupt one in proportion to its size.
constexpr size_t kMostDynamicEntries = 8192;
constexpr size_t kMostVersions = 4096;
constexpr uint64_t kLongestVersionName = 128;

constexpr uint64_t kVersionIndexMask = 0x7fff;

uint32_t gnu_hash(std::string_view name) {
  uint32_t hash = 5381;
  for (const char letter : name) hash = hash * 33 + static_cast<uint8_t>(letter);
  return hash;
}

/// The parts of a DT_GNU_HASH table. A chain holds the hashes of consecutive symbols, from symbol
/// `first` on; the lowest bit marks its end.
struct GnuHashTable {
  uint64_t first;
  uint64_t bucket_count;
  FileRange buckets;
  FileRange chains;

  GnuHashTable(const FileRange& table, int word, bool big_endian) {
    const std::string header = table.head(16);
    bucket_count = number_at(header, 0, 4, big_endian);
    first = number_at(header, 4, 4, big_endian);
    const uint64_t filter_end = 16 + number_at(header, 8, 4, big_endian) * word;
    buckets = table.slice(filter_end, bucket_count * 4);
    chains = table.from(filter_end + buckets.size());
  }
};

void check_record_size(uint64_t size, uint64_t least, std::string_view what) {
  if (size < least) throw BadFile(concat({"is corrupt: its ", what, " headers are too short"}));
}

}  // namespace

Machine ElfFile::machine_in(std::string_view head) {
  const bool big_endian = number_at(head, EI_DATA, 1) == ELFDATA2MSB;
  return machine_of_elf(number_at(head, 18, 2, big_endian));
}

ElfFile::ElfFile(FileRange file) : file_(file) {
  const std::string identity = file_.slice(0, EI_NIDENT).read();
  if (!has_magic(identity)) throw BadFile("is not an ELF file");
  wide_ = identity[EI_CLASS] == ELFCLASS64;
  big_endian_ = identity[EI_DATA] == ELFDATA2MSB;
  if ((!wide_ && identity[EI_CLASS] != ELFCLASS32) ||
      (!big_endian_ && identity[EI_DATA] != ELFDATA2LSB)) {
    throw BadFile("is corrupt: its ELF header gives no valid width or byte order");
  }
  const std::string header = file_.slice(0, wide_ ? sizeof(Elf64_Ehdr) : sizeof(Elf32_Ehdr)).read();
  type_ = field(header, 16, 16, 2);
  machine_ = machine_in(header);
  read_segments(header);
  read_sections(header);
  read_dynamic();
}

uint64_t ElfFile::field(std::string_view record, int narrow, int wide, int width) const {
  return number_at(record, wide_ ? wide : narrow, width, big_endian_);
}

uint64_t ElfFile::number(const FileRange& range, uint64_t offset, int width) const {
  return number_at(range.slice(offset, width).read(), 0, width, big_endian_);
}

void ElfFile::read_segments(std::string_view header) {
  const uint64_t size = field(header, 42, 54, 2);
  const uint64_t count = field(header, 44, 56, 2);
  if (count == 0) return;
  check_record_size(size, wide_ ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr), "program");
  const std::string records = file_.slice(field(header, 28, 32, word()), size * count).read();
  for (uint64_t index = 0; index < count; ++index) {
    const std::string_view record = std::string_view(records).substr(index * size);
    const uint64_t type = field(record, 0, 0, 4);
    const bool has_bytes = type == PT_LOAD || type == PT_DYNAMIC || type == PT_INTERP;
    if (!has_bytes && type != PT_TLS && type != PT_GNU_STACK) continue;
    // Files of debugging information keep the offsets of segments whose bytes they dropped.
    const uint64_t length = has_bytes ? field(record, 16, 32, word()) : 0;
    const uint64_t offset = field(record, 4, 8, word());
    segments_.push_back({.type = type,
                         .flags = field(record, 24, 4, 4),
                         .address = field(record, 8, 16, word()),
                         .offset = offset,
                         .memory_size = field(record, 20, 40, word()),
                         .bytes = file_.slice(length == 0 ? 0 : offset, length)});
  }
}

void ElfFile::read_sections(std::string_view header) {
  const uint64_t offset = field(header, 32, 40, word());
  const uint64_t size = field(header, 46, 58, 2);
  if (offset == 0) return;
  check_record_size(size, wide_ ? sizeof(Elf64_Shdr) : sizeof(Elf32_Shdr), "section");
  uint64_t count = field(header, 48, 60, 2);
  section_names_ = field(header, 50, 62, 2);
  // Numbers too large for the file header move to the first section header.
  const std::string first = file_.slice(offset, size).read();
  if (count == 0) count = std::min(field(first, 20, 32, word()), file_.size());
  if (section_names_ == SHN_XINDEX) section_names_ = field(first, 24, 40, 4);

  const std::string records = file_.slice(offset, size * count).read();
  for (uint64_t index = 0; index < count; ++index) {
    const std::string_view record = std::string_view(records).substr(index * size);
    Section section{field(record, 0, 0, 4), field(record, 4, 4, 4), field(record, 24, 40, 4), {}};
    const uint64_t length = field(record, 20, 32, word());
    // GPUs' own kinds of section give sizes for memory that the file does not hold.
    const bool has_bytes = section.type != SHT_NULL && section.type != SHT_NOBITS &&
                           section.type < SHT_LOPROC && length != 0;
    if (has_bytes) section.bytes = file_.slice(field(record, 16, 24, word()), length);
    sections_.push_back(section);
  }
}

void ElfFile::read_dynamic() {
  FileRange bytes;
  for (const Segment& segment : segments_) {
    if (segment.type == PT_DYNAMIC) bytes = segment.bytes;
  }
  for (const Section& section : sections_) {
    if (section.type == SHT_DYNAMIC && bytes.empty()) bytes = section.bytes;
  }
  const size_t size = wide_ ? sizeof(Elf64_Dyn) : sizeof(Elf32_Dyn);
  const std::string records = bytes.head(kMostDynamicEntries * size);
  for (std::string_view rest = records; rest.size() >= size; rest.remove_prefix(size)) {
    const uint64_t tag = field(rest, 0, 0, word());
    if (tag == DT_NULL) break;
    dynamic_.push_back({tag, field(rest, 4, 8, word())});
  }
}

bool ElfFile::is_program() const {
  if (type_ != ET_DYN) return type_ == ET_EXEC;
  if ((dynamic_value(DT_FLAGS_1).value_or(0) & DF_1_PIE) != 0) return true;
  const bool interpreted = std::any_of(segments_.begin(), segments_.end(),
                                       [](const Segment& each) { return each.type == PT_INTERP; });
  return interpreted && !dynamic_value(DT_SONAME);
}

bool ElfFile::is_library() const {
  return type_ == ET_DYN && !is_program();
}

std::optional<uint64_t> ElfFile::dynamic_value(uint64_t tag) const {
  for (const DynamicEntry& entry : dynamic_) {
    if (entry.tag == tag) return entry.value;
  }
  return std::nullopt;
}

FileRange ElfFile::at_address(uint64_t address) const {
  for (const Segment& segment : segments_) {
    const bool inside =
        address >= segment.address && address - segment.address < segment.bytes.size();
    if (segment.type == PT_LOAD && inside) return segment.bytes.from(address - segment.address);
  }
  throw BadFile("is corrupt: it refers to an address outside its segments");
}

FileRange ElfFile::table(uint64_t section_type, uint64_t tag) const {
  for (const Section& section : sections_) {
    if (section.type == section_type) return section.bytes;
  }
  const auto address = dynamic_value(tag);
  return address ? at_address(*address) : FileRange();
}

FileRange ElfFile::dynamic_strings() const {
  for (const Section& section : sections_) {
    const bool uses_them = section.type == SHT_DYNSYM || section.type == SHT_DYNAMIC ||
                           section.type == SHT_GNU_verneed;
    if (uses_them && section.link < sections_.size()) return sections_[section.link].bytes;
  }
  const auto address = dynamic_value(DT_STRTAB);
  if (!address) return {};
  return at_address(*address).slice(0, dynamic_value(DT_STRSZ).value_or(0));
}

FileRange ElfFile::dynamic_symbols() const {
  for (const Section& section : sections_) {
    if (section.type == SHT_DYNSYM) return section.bytes;
  }
  const auto address = dynamic_value(DT_SYMTAB);
  if (!address) return {};
  return at_address(*address).slice(0, count_hashed_symbols() * symbol_size());
}

// Without section headers, only the hash tables say how many symbols there are.
uint64_t ElfFile::count_hashed_symbols() const {
  if (const FileRange hash = table(SHT_HASH, DT_HASH); !hash.empty()) return number(hash, 4, 4);
  const FileRange bytes = table(SHT_GNU_HASH, DT_GNU_HASH);
  if (bytes.empty()) return 0;
  const GnuHashTable hashes(bytes, word(), big_endian_);
  const std::string buckets = hashes.buckets.read();
  uint64_t last = 0;
  for (uint64_t offset = 0; offset < buckets.size(); offset += 4) {
    last = std::max(last, number_at(buckets, offset, 4, big_endian_));
  }
  if (last < hashes.first) return hashes.first;
  while ((number(hashes.chains, (last - hashes.first) * 4, 4) & 1) == 0) ++last;
  return last + 1;
}

Linkage ElfFile::linkage() const {
  Linkage linkage;
  const FileRange strings = dynamic_strings();
  constexpr uint64_t kLongestSearchPath = 65536;
  for (const DynamicEntry& entry : dynamic_) {
    if (entry.tag == DT_NEEDED) linkage.needed.push_back(strings.text_at(entry.value));
  }
  if (const auto name = dynamic_value(DT_SONAME)) linkage.soname = strings.text_at(*name);
  if (const auto path = dynamic_value(DT_RPATH)) {
    linkage.rpath = strings.text_at(*path, kLongestSearchPath);
  }
  if (const auto path = dynamic_value(DT_RUNPATH)) {
    linkage.runpath = strings.text_at(*path, kLongestSearchPath);
    linkage.has_runpath = true;
  }
  linkage.skips_default_folders = (dynamic_value(DT_FLAGS_1).value_or(0) & DF_1_NODEFLIB) != 0;
  return linkage;
}

LoadRequests ElfFile::load_requests() const {
  const uint64_t flags = dynamic_value(DT_FLAGS_1).value_or(0);
  const auto page = static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
  // On x86, a file that does not say is taken to want an executable stack.
  LoadRequests requests{
      .is_executable = type_ == ET_EXEC || (flags & DF_1_PIE) != 0,
      .is_dynamic = type_ == ET_DYN && !dynamic_.empty(),
      .forbids_dlopen = (flags & DF_1_NOOPEN) != 0,
      .executable_stack = machine_ == Machine::kX8664 || machine_ == Machine::kX86};
  for (const Segment& segment : segments_) {
    if (segment.type == PT_GNU_STACK) requests.executable_stack = (segment.flags & PF_X) != 0;
    if (segment.type == PT_TLS) requests.tls_size = segment.memory_size;
    if (segment.type == PT_INTERP && !segment.bytes.empty()) {
      requests.interpreter = segment.bytes.text_at(0);
    }
    if (segment.type == PT_LOAD && (segment.address - segment.offset) % page != 0) {
      requests.is_page_aligned = false;
    }
  }
  return requests;
}

std::vector<NeededVersion> ElfFile::version_needs() const {
  std::vector<NeededVersion> needs;
  const FileRange strings = dynamic_strings();
  FileRange library = table(SHT_GNU_verneed, DT_VERNEED);
  size_t steps = 0;
  while (!library.empty() && ++steps < kMostVersions) {
    const std::string file = strings.text_at(number(library, offsetof(Elf64_Verneed, vn_file), 4));
    FileRange version = library.from(number(library, offsetof(Elf64_Verneed, vn_aux), 4));
    uint64_t count = number(library, offsetof(Elf64_Verneed, vn_cnt), 2);
    for (; count > 0 && ++steps < kMostVersions; --count) {
      const uint64_t name = number(version, offsetof(Elf64_Vernaux, vna_name), 4);
      const uint64_t index = number(version, offsetof(Elf64_Vernaux, vna_other), 2);
      const uint64_t flags = number(version, offsetof(Elf64_Vernaux, vna_flags), 2);
      needs.push_back({file, strings.text_at(name, kLongestVersionName),
                       static_cast<uint16_t>(index & kVersionIndexMask),
                       (flags & VER_FLG_WEAK) != 0});
      version = version.from(number(version, offsetof(Elf64_Vernaux, vna_next), 4));
    }
    const uint64_t next = number(library, offsetof(Elf64_Verneed, vn_next), 4);
    if (next == 0) break;
    library = library.from(next);
  }
  return needs;
}

Strings ElfFile::defined_versions() const {
  Strings versions;
  const FileRange strings = dynamic_strings();
  FileRange version = table(SHT_GNU_verdef, DT_VERDEF);
  for (size_t steps = 0; !version.empty() && steps < kMostVersions; ++steps) {
    const uint64_t index = number(version, offsetof(Elf64_Verdef, vd_ndx), 2) & kVersionIndexMask;
    // The base entry names the file itself, and stands for "no version".
    if ((number(version, offsetof(Elf64_Verdef, vd_flags), 2) & VER_FLG_BASE) == 0) {
      const uint64_t name = number(version, number(version, offsetof(Elf64_Verdef, vd_aux), 4), 4);
      versions.resize(std::max<size_t>(versions.size(), index + 1));
      versions[index] = strings.text_at(name, kLongestVersionName);
    }
    const uint64_t next = number(version, offsetof(Elf64_Verdef, vd_next), 4);
    if (next == 0) break;
    version = version.from(next);
  }
  return versions;
}

ElfFile::Symbol ElfFile::parse_symbol(std::string_view record) const {
  const uint64_t binding = field(record, 12, 4, 1) >> 4;
  const uint64_t visibility = field(record, 13, 5, 1) & 3;
  const bool defined = field(record, 14, 6, 2) != SHN_UNDEF;
  const bool visible = visibility == STV_DEFAULT || visibility == STV_PROTECTED;
  return {.name = field(record, 0, 0, 4),
          .address = field(record, 4, 8, word()),
          .defined = defined,
          .exported = defined && visible && binding != STB_LOCAL,
          .weak = binding != STB_GLOBAL};
}

std::optional<ElfFile::Symbol> ElfFile::find_export(std::string_view name) const {
  const FileRange bytes = table(SHT_GNU_HASH, DT_GNU_HASH);
  if (bytes.empty()) return find_export_slowly(name);
  const GnuHashTable hashes(bytes, word(), big_endian_);
  if (hashes.bucket_count == 0) return std::nullopt;
  const FileRange symbols = table(SHT_DYNSYM, DT_SYMTAB);
  const FileRange strings = dynamic_strings();
  const uint64_t hash = gnu_hash(name);
  uint64_t index = number(hashes.buckets, hash % hashes.bucket_count * 4, 4);
  if (index == 0 || index < hashes.first) return std::nullopt;
  for (;; ++index) {
    const uint64_t link = number(hashes.chains, (index - hashes.first) * 4, 4);
    if ((link | 1) == (hash | 1)) {
      const Symbol symbol =
          parse_symbol(symbols.slice(index * symbol_size(), symbol_size()).read());
      if (symbol.exported && strings.text_at(symbol.name, name.size() + 1) == name) return symbol;
    }
    if ((link & 1) != 0) return std::nullopt;
  }
}

std::optional<ElfFile::Symbol> ElfFile::find_export_slowly(std::string_view name) const {
  const std::string records = dynamic_symbols().read();
  const std::string strings = dynamic_strings().read();
  for (std::string_view rest = records; rest.size() >= symbol_size();
       rest.remove_prefix(symbol_size())) {
    const Symbol symbol = parse_symbol(rest);
    if (symbol.exported && text_at(strings, symbol.name) == name) return symbol;
  }
  return std::nullopt;
}

std::string ElfFile::code_of(std::string_view name, uint64_t size) const {
  const auto symbol = find_export(name);
  return symbol ? at_address(symbol->address).head(size) : "";
}

void ElfFile::for_each_symbol(const std::function<void(const DynamicSymbol&)>& visit) const {
  const std::string records = dynamic_symbols().read();
  if (records.empty()) return;
  const uint64_t count = records.size() / symbol_size();
  const std::string strings = dynamic_strings().read();
  const std::string indices = table(SHT_GNU_versym, DT_VERSYM).head(count * 2);
  for (uint64_t index = 0; index < count; ++index) {
    const Symbol symbol = parse_symbol(std::string_view(records).substr(index * symbol_size()));
    const uint64_t version = indices.empty() ? 0 : number_at(indices, index * 2, 2, big_endian_);
    visit({.name = text_at(strings, symbol.name),
           .defined = symbol.defined,
           .exported = symbol.exported,
           .weak = symbol.weak,
           .version = static_cast<uint16_t>(version & kVersionIndexMask),
           .hidden = version > kVersionIndexMask});
  }
}

void ElfFile::for_each_export(const std::function<void(const ExportedSymbol&)>& visit) const {
  const Strings versions = defined_versions();
  for_each_symbol([&](const DynamicSymbol& symbol) {
    if (!symbol.exported) return;
    ExportedSymbol exported{.name = symbol.name, .weak = symbol.weak};
    if (symbol.version < versions.size()) exported.version = versions[symbol.version];
    visit(exported);
  });
}

void ElfFile::for_each_relocation(const std::function<void(uint64_t, uint64_t)>& visit) const {
  constexpr uint64_t kSize = sizeof(Elf64_Rela);
  constexpr uint64_t kAtOnce = 4096 * kSize;
  if (!wide_) return;
  for (const auto& [start, size] : {std::pair(DT_RELA, DT_RELASZ), {DT_JMPREL, DT_PLTRELSZ}}) {
    const uint64_t length = dynamic_value(size).value_or(0);
    const auto address = dynamic_value(start);
    if (length == 0 || !address) continue;
    for (FileRange rest = at_address(*address).slice(0, length); rest.size() >= kSize;) {
      const std::string records = rest.head(kAtOnce);
      for (uint64_t at = 0; at + kSize <= records.size(); at += kSize) {
        const uint64_t info = number_at(records, at + offsetof(Elf64_Rela, r_info), 8, big_endian_);
        visit(ELF64_R_SYM(info), ELF64_R_TYPE(info));
      }
      rest = rest.from(records.size());
    }
  }
}

FileRange ElfFile::section(std::string_view name) const {
  if (section_names_ == SHN_UNDEF || section_names_ >= sections_.size()) return {};
  const std::string names = sections_[section_names_].bytes.read();
  for (const Section& each : sections_) {
    if (text_at(names, each.name) == name) return each.bytes;
  }
  return {};
}

std::vector<FileRange> ElfFile::constants() const {
  std::vector<FileRange> ranges;
  uint64_t total = 0;
  const auto add = [&](const FileRange& range) {
    total += range.size();
    if (total > file_.size()) throw BadFile("is corrupt: its parts overlap");
    ranges.push_back(range);
  };
  if (section_names_ == SHN_UNDEF || section_names_ >= sections_.size()) {
    for (const Segment& segment : segments_) {
      if (segment.type == PT_LOAD && (segment.flags & PF_W) == 0) add(segment.bytes);
    }
    return ranges;
  }
  const std::string names = sections_[section_names_].bytes.read();
  for (const Section& section : sections_) {
    if (section.type != SHT_PROGBITS) continue;
    if (text_at(names, section.name).starts_with(".rodata")) add(section.bytes);
  }
  return ranges;
}

}  // namespace despina::toolchain
