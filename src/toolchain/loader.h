#pragma once

// Where glibc's dynamic loader looks for a library, replayed without loading anything.

#include <string>
#include <string_view>
#include <vector>

#include "toolchain/elf.h"
#include "toolchain/find.h"

namespace despina::toolchain {

/// A file or folder, and the rule that named it.
struct Place {
  std::string path;
  std::string origin;
};
using Places = std::vector<Place>;

/// The folders of a variable such as PATH.
Places folders_in(std::string_view variable, const Environment& environment);

/// The folders that the loader tries last.
Places system_library_folders(const Environment& environment);

/// The paths in the loader's cache whose names start with `prefix`, as `ldconfig -p` lists them.
Strings cached_libraries(std::string_view prefix, const Environment& environment);

/// The libraries in this process whose names start with `prefix`.
Strings loaded_libraries(std::string_view prefix);

/// Empty for a file that cannot be read as ELF.
Linkage linkage_of(const std::string& path);

struct Requester {
  std::string_view path;
  const Linkage& linkage;
};

/// The files that the loader tries, in order, for the library `name`. `chain` is the file that
/// needs it, then the one that brought that in, and so on; the program comes last.
Places loader_candidates(const std::string& name, const std::vector<Requester>& chain,
                         const Environment& environment);

}  // namespace despina::toolchain
