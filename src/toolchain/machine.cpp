#include "toolchain/machine.h"

#include <array>

#include "toolchain/text.h"

namespace despina::toolchain {
namespace {

struct MachineRow {
  Machine machine;
  std::string_view name;
  std::string_view triplet;
  std::string_view words;
  uint64_t elf;
  uint64_t mach_o;
  uint64_t coff;
};

// clang-format off
constexpr std::array<MachineRow, 8> kMachines = {{
    {Machine::kX86,       "i386",        "i386-linux-gnu",        "x86 i386 i486 i586 i686",           3,   0x7,       0x14c},
    {Machine::kX8664,     "x86-64",      "x86_64-linux-gnu",      "x86_64 x64 amd64",                  62,  0x1000007, 0x8664},
    {Machine::kArm,       "arm32",       "arm-linux-gnueabihf",   "armv6l armv7 armv7l armhf armel",   40,  0xc,       0x1c4},
    {Machine::kAarch64,   "aarch64",     "aarch64-linux-gnu",     "aarch64 arm64 sbsa",                183, 0x100000c, 0xaa64},
    {Machine::kPowerPc64, "ppc64",       "powerpc64le-linux-gnu", "ppc64 ppc64le ppc64el powerpc64le", 21,  0x1000012, 0},
    {Machine::kS390x,     "s390x",       "s390x-linux-gnu",       "s390x",                             22,  0,         0},
    {Machine::kRiscV,     "riscv64",     "riscv64-linux-gnu",     "riscv64",                           243, 0,         0x5064},
    {Machine::kLoongArch, "loongarch64", "loongarch64-linux-gnu", "loongarch64 loong64",               258, 0,         0x6264},
}};
// clang-format on

Machine machine_with(uint64_t MachineRow::*column, uint64_t code) {
  for (const MachineRow& row : kMachines) {
    if (code != 0 && row.*column == code) return row.machine;
  }
  return Machine::kOther;
}

std::string_view lookup(Machine machine, std::string_view MachineRow::*column) {
  for (const MachineRow& row : kMachines) {
    if (row.machine == machine) return row.*column;
  }
  return "unknown";
}

}  // namespace

std::string_view name_of(Machine machine) {
  return lookup(machine, &MachineRow::name);
}

Machine host_machine() {
#if defined(__x86_64__)
  return Machine::kX8664;
#elif defined(__aarch64__)
  return Machine::kAarch64;
#elif defined(__powerpc64__)
  return Machine::kPowerPc64;
#elif defined(__s390x__)
  return Machine::kS390x;
#elif defined(__riscv)
  return Machine::kRiscV;
#elif defined(__loongarch64)
  return Machine::kLoongArch;
#else
  return Machine::kOther;
#endif
}

std::string_view host_triplet() {
  return lookup(host_machine(), &MachineRow::triplet);
}

Machine machine_of_elf(uint64_t code) {
  return machine_with(&MachineRow::elf, code);
}

Machine machine_of_mach_o(uint64_t code) {
  return machine_with(&MachineRow::mach_o, code);
}

Machine machine_of_coff(uint64_t code) {
  return machine_with(&MachineRow::coff, code);
}

Machine machine_of_word(std::string_view word) {
  for (const MachineRow& row : kMachines) {
    for (const std::string_view known : split(row.words, " ")) {
      if (word == known) return row.machine;
    }
  }
  return Machine::kOther;
}

}  // namespace despina::toolchain
