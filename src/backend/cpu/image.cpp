#include "backend/cpu/image.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <system_error>
#include <vector>

#include "despina/error.h"

namespace despina::backend::cpu {
namespace {

/// Jumps to a function of the process, which may be too far away for a direct call.
struct Stub {
#if defined(__aarch64__)
  std::array<uint32_t, 2> code = {0x58000050, 0xd61f0200};  // ldr x16, target; br x16
#else
  std::array<uint8_t, 8> code = {0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc};  // jmp *target(%rip)
#endif
  uint64_t target = 0;
};

#if defined(__aarch64__)
constexpr int kMachine = EM_AARCH64;
#else
constexpr int kMachine = EM_X86_64;
#endif

[[noreturn]] void refuse(const std::string& reason) {
  throw ToolError("cannot load a compiled kernel: " + reason);
}

[[noreturn]] void refuse_for_errno(const std::string& step) {
  refuse(step + " failed: " + std::generic_category().message(errno));
}

size_t aligned(size_t offset, size_t alignment) {
  return alignment <= 1 ? offset : (offset + alignment - 1) / alignment * alignment;
}

template <typename T>
void put(char* place, uint64_t value) {
  const auto narrowed = static_cast<T>(value);
  std::memcpy(place, &narrowed, sizeof narrowed);
}

/// Puts the low `count` bits of `value` into an instruction, from bit `first` up.
void put_field(char* place, int first, int count, uint64_t value) {
  uint32_t instruction = 0;
  std::memcpy(&instruction, place, sizeof instruction);
  const uint32_t mask = ((1U << count) - 1) << first;
  put<uint32_t>(place, (instruction & ~mask) | (value << first & mask));
}

/// The image is small, so that every distance within it fits.
void relocate(uint32_t type, char* place, uint64_t target) {
  const auto here = reinterpret_cast<uint64_t>(place);
  const auto low_bits = [&](int scale) { put_field(place, 10, 12, (target & 0xfff) >> scale); };
  switch (type) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
    case R_AARCH64_PREL32: return put<uint32_t>(place, target - here);
    case R_X86_64_64:
    case R_AARCH64_ABS64: return put<uint64_t>(place, target);
    case R_AARCH64_CALL26:
    case R_AARCH64_JUMP26: return put_field(place, 0, 26, (target - here) >> 2);
    case R_AARCH64_ADR_PREL_PG_HI21: {
      const uint64_t pages = (target >> 12) - (here >> 12);
      put_field(place, 29, 2, pages);
      return put_field(place, 5, 19, pages >> 2);
    }
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return low_bits(0);
    case R_AARCH64_LDST16_ABS_LO12_NC: return low_bits(1);
    case R_AARCH64_LDST32_ABS_LO12_NC: return low_bits(2);
    case R_AARCH64_LDST64_ABS_LO12_NC: return low_bits(3);
    case R_AARCH64_LDST128_ABS_LO12_NC: return low_bits(4);
    default: refuse("it has a relocation of type " + std::to_string(type));
  }
}

/// A function of libm, or of the libc that it loads.
uint64_t library_function(const std::string& name) {
  static void* const library = dlopen("libm.so.6", RTLD_LAZY);
  void* address = dlsym(library == nullptr ? RTLD_DEFAULT : library, name.c_str());
  if (address == nullptr) refuse("it calls " + name + ", which the C library lacks");
  return reinterpret_cast<uint64_t>(address);
}

}  // namespace

class Image::Linker {
 public:
  Linker(Image& image, std::string_view object) : image_(image), object_(object) {}

  void link() {
    const auto header = table<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr)).front();
    if (!object_.starts_with(ELFMAG) || header.e_type != ET_REL || header.e_machine != kMachine) {
      refuse("it is not an ELF object for this processor");
    }
    sections_ = table<Elf64_Shdr>(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    const auto symbols = std::ranges::find(sections_, Elf64_Word{SHT_SYMTAB}, &Elf64_Shdr::sh_type);
    if (symbols == sections_.end()) refuse("it has no symbols");

    copy_sections(symbols->sh_size / sizeof(Elf64_Sym));
    resolve_symbols(*symbols);
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type == SHT_RELA && is_loaded(section.sh_info)) apply_relocations(section);
    }
    if (mprotect(base(), size_, PROT_READ | PROT_EXEC) != 0) refuse_for_errno("mprotect");
    __builtin___clear_cache(base(), base() + size_);
  }

 private:
  char* base() const { return image_.memory_.get(); }

  std::string_view bytes(size_t offset, size_t size) const {
    if (offset > object_.size() || size > object_.size() - offset) refuse("it is cut short");
    return object_.substr(offset, size);
  }

  template <typename Entry>
  std::vector<Entry> table(size_t offset, size_t size) const {
    const std::string_view source = bytes(offset, size);
    std::vector<Entry> entries(size / sizeof(Entry));
    std::memcpy(entries.data(), source.data(), entries.size() * sizeof(Entry));
    return entries;
  }

  bool is_loaded(size_t section) const {
    return section < sections_.size() && sections_[section].sh_type == SHT_PROGBITS &&
           (sections_[section].sh_flags & SHF_ALLOC) != 0;
  }

  /// The image starts with room for a stub for each symbol.
  void copy_sections(size_t symbol_count) {
    size_ = symbol_count * sizeof(Stub);
    for (size_t i = 0; i < sections_.size(); ++i) {
      if (!is_loaded(i)) continue;
      sections_[i].sh_addr = aligned(size_, sections_[i].sh_addralign);
      size_ = sections_[i].sh_addr + bytes(sections_[i].sh_offset, sections_[i].sh_size).size();
    }
    void* memory = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) refuse_for_errno("mmap");
    image_.memory_.reset(static_cast<char*>(memory),
                         [size = size_](char* at) { munmap(at, size); });
    for (size_t i = 0; i < sections_.size(); ++i) {
      const Elf64_Shdr& section = sections_[i];
      if (is_loaded(i)) object_.copy(base() + section.sh_addr, section.sh_size, section.sh_offset);
    }
  }

  void resolve_symbols(const Elf64_Shdr& section) {
    const Elf64_Shdr& strings = sections_.at(section.sh_link);
    const std::string_view names = bytes(strings.sh_offset, strings.sh_size);
    for (const Elf64_Sym& symbol : table<Elf64_Sym>(section.sh_offset, section.sh_size)) {
      const std::string_view rest = names.substr(symbol.st_name);
      const std::string name(rest.substr(0, rest.find('\0')));
      char* address = nullptr;
      if (is_loaded(symbol.st_shndx)) {
        address = base() + sections_[symbol.st_shndx].sh_addr + symbol.st_value;
        if (ELF64_ST_BIND(symbol.st_info) == STB_GLOBAL) {
          image_.symbols_[name] = {address, symbol.st_size};
        }
      } else if (symbol.st_shndx == SHN_UNDEF && !name.empty()) {
        address = base() + addresses_.size() * sizeof(Stub);
        const Stub stub{.target = library_function(name)};
        std::memcpy(address, &stub, sizeof stub);
      }
      addresses_.push_back(reinterpret_cast<uint64_t>(address));
    }
  }

  void apply_relocations(const Elf64_Shdr& section) const {
    char* start = base() + sections_[section.sh_info].sh_addr;
    for (const Elf64_Rela& entry : table<Elf64_Rela>(section.sh_offset, section.sh_size)) {
      const uint64_t symbol = addresses_.at(ELF64_R_SYM(entry.r_info));
      if (symbol == 0) refuse("it has data that changes");
      relocate(ELF64_R_TYPE(entry.r_info), start + entry.r_offset, symbol + entry.r_addend);
    }
  }

  Image& image_;
  std::string_view object_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<uint64_t> addresses_;  ///< Of each symbol.
  size_t size_ = 0;
};

Image::Image(std::string_view object) {
  Linker(*this, object).link();
}

std::string_view Image::symbol(std::string_view name) const {
  const auto found = symbols_.find(name);
  if (found == symbols_.end()) refuse("it does not define " + std::string(name));
  return found->second;
}

}  // namespace despina::backend::cpu
