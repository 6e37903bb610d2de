#include "toolchain/load/image.h"

#include <elf.h>

#include <algorithm>
#include <map>

namespace despina::toolchain {
namespace {

/// Index 1 stands for "no version". A reference without a version takes index 2 as well, as that
/// is what the symbol meant before its library had versions.
constexpr uint16_t kFirstLaterVersion = 3;

bool is_initial_exec(Machine machine, uint64_t relocation_type) {
  return (machine == Machine::kX8664 && relocation_type == R_X86_64_TPOFF64) ||
         (machine == Machine::kAarch64 && relocation_type == R_AARCH64_TLS_TPREL);
}

std::string fault_in_header(std::string_view head) {
  if (head.empty()) return "is empty";
  if (head.size() < sizeof(Elf64_Ehdr)) return "is too short to be a library";
  return ElfFile::has_magic(head) ? "" : "is not an ELF file";
}

}  // namespace

uint64_t symbol_hash(std::string_view name) {
  return std::hash<std::string_view>()(name);
}

Image::Image(const FileRange& file) {
  try {
    read(file);
  } catch (const BadFile& error) {
    refusal = error.what();
  }
}

void Image::read(const FileRange& file) {
  const std::string head = file.head(sizeof(Elf64_Ehdr));
  if (refusal = fault_in_header(head); !refusal.empty()) return;
  const Machine machine = ElfFile::machine_in(head);
  is_foreign = machine != host_machine() || head[EI_CLASS] != ELFCLASS64;
  if (is_foreign) {
    refusal =
        concat({"is built for ", name_of(machine), ", and this is ", name_of(host_machine())});
    return;
  }
  const ElfFile elf(file);
  requests = elf.load_requests();
  linkage = elf.linkage();
  // The loader reads RPATH only in a file that has no RUNPATH.
  if (linkage.has_runpath) linkage.rpath.clear();
  needed_versions = elf.version_needs();
  versions_ = elf.defined_versions();
  read_symbols(elf);
  is_program = requests.is_executable;
  if (head[EI_OSABI] != ELFOSABI_SYSV && head[EI_OSABI] != ELFOSABI_GNU) {
    refusal = "is built for another operating system";
  } else if (is_program) {
    refusal = "is a program, not a library";
  } else if (!requests.is_dynamic) {
    refusal = "is not a shared library";
  } else if (requests.forbids_dlopen) {
    refusal = "was linked with -z nodlopen";
  } else if (!requests.is_page_aligned) {
    refusal = "has a segment that is not aligned to this machine's pages";
  }
}

void Image::read_symbols(const ElfFile& elf) {
  constexpr uint8_t kNamed = 1;
  constexpr uint8_t kInitialExec = 2;
  std::vector<uint8_t> uses(elf.symbol_count());
  elf.for_each_relocation([&](uint64_t symbol, uint64_t type) {
    if (symbol >= uses.size()) return;
    uses[symbol] |= is_initial_exec(elf.machine(), type) ? kNamed | kInitialExec : kNamed;
  });
  std::map<uint16_t, const NeededVersion*> needs;
  for (const NeededVersion& need : needed_versions) needs[need.index] = &need;

  size_t index = 0;
  elf.for_each_symbol([&](const DynamicSymbol& symbol) {
    const bool is_own = symbol.defined || index == 0;
    const uint8_t use = uses[index++];
    has_symbol_versions = has_symbol_versions || symbol.version != 0;
    if (is_own && (use & kInitialExec) != 0) static_tls = requests.tls_size;
    if (symbol.exported) {
      exports_.push_back({symbol_hash(symbol.name), symbol.version, symbol.hidden});
    }
    if (is_own || symbol.weak || use == 0) return;
    imports.push_back({.name = std::string(symbol.name), .hash = symbol_hash(symbol.name)});
    if (const auto need = needs.find(symbol.version); need != needs.end()) {
      imports.back().version = need->second->name;
      imports.back().library = need->second->library;
    }
  });
  std::ranges::sort(exports_, {}, &Export::hash);
}

bool Image::defines(const Import& symbol) const {
  int later_defaults = 0;
  for (const Export& each : std::ranges::equal_range(exports_, symbol.hash, {}, &Export::hash)) {
    if (symbol.version.empty()) {
      if (each.version < kFirstLaterVersion) return true;
      later_defaults += each.hidden ? 0 : 1;
    } else if (each.version < versions_.size() && !versions_[each.version].empty()) {
      if (versions_[each.version] == symbol.version) return true;
    } else if (!each.hidden) {
      return true;
    }
  }
  return later_defaults == 1;
}

bool Image::has_version(std::string_view version) const {
  return versions_.empty() || std::ranges::find(versions_, version) != versions_.end();
}

}  // namespace despina::toolchain
