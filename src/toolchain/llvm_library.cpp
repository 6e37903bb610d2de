#include "toolchain/llvm_library.h"

namespace despina::toolchain {

Version llvm_version_in_name(std::string_view name) {
  // In libLLVM-15.so.1 the last number counts builds of the library, not LLVM's releases.
  for (const std::string_view marker : {"LLVM-", "LLVM_", ".so."}) {
    if (const Version version = version_after(name, marker); version.major >= 3) return version;
  }
  return {};
}

Version llvm_version_of(const ElfFile& library) {
  for (const std::string& version : library.defined_versions()) {
    if (version.starts_with("LLVM_")) return llvm_version_in_name(version);
  }
  const std::string soname = library.linkage().soname;
  return soname.starts_with("libLLVM") ? llvm_version_in_name(soname) : Version{};
}

}  // namespace despina::toolchain
