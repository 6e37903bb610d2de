#pragma once

#include <cstdint>
#include <string_view>

namespace despina::toolchain {

/// A processor family. GPU code and anything unheard of is `kOther`, which no rule judges.
enum class Machine : uint8_t {
  kOther,
  kX86,
  kX8664,
  kArm,
  kAarch64,
  kPowerPc64,
  kS390x,
  kRiscV,
  kLoongArch,
};

std::string_view name_of(Machine machine);
Machine host_machine();

/// Debian's name for this processor's library folders, such as "x86_64-linux-gnu".
std::string_view host_triplet();

Machine machine_of_elf(uint64_t code);
Machine machine_of_mach_o(uint64_t code);
Machine machine_of_coff(uint64_t code);

/// The machine that one word stands for in file names and triples: "arm64", "sbsa", "x64".
Machine machine_of_word(std::string_view word);

}  // namespace despina::toolchain
