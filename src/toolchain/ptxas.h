#pragma once

#include <string>
#include <string_view>

#include "toolchain/file_range.h"
#include "toolchain/find.h"

namespace despina::toolchain {

constexpr std::string_view kLostRunBit = "is not executable: it has lost its run bit";

/// Why the path is not a program that this machine could start, in words that follow its name.
/// Empty if it is one. Runs nothing.
std::string program_fault(const std::string& path);

/// The release in the banner that CUDA's tools print and carry. Unknown if `text` has none.
Version release_in_banner(std::string_view text);

/// The release of a CUDA tool, read from its bytes. Unknown if they do not say.
Version read_tool_release(const FileRange& file);

/// Like `probe_ptxas`, but reads the file instead of running it.
Ptxas read_ptxas(const std::string& path);

/// What the tables say of a release, for a ptxas that may not be run.
Ptxas ptxas_of_release(std::string path, Version release);

}  // namespace despina::toolchain
