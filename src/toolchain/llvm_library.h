#pragma once

#include <string_view>

#include "toolchain/elf.h"
#include "toolchain/version.h"

namespace despina::toolchain {

/// The version in a name such as libLLVM-15.so.1, libLLVM.so.19.1 or LLVM_19.1.
Version llvm_version_in_name(std::string_view name);

/// From a library's symbol versions, else its soname. Unknown if neither says.
Version llvm_version_of(const ElfFile& library);

}  // namespace despina::toolchain
