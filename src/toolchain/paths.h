#pragma once

// Paths as strings, and questions about the file system that answer rather than throw.

#include <string>
#include <string_view>

#include "toolchain/text.h"

namespace despina::toolchain {

std::string join_path(std::string_view folder, std::string_view name);
std::string_view base_name(std::string_view path);
/// "." for a bare name.
std::string_view parent_of(std::string_view path);

/// With every link followed. Empty if nothing is there.
std::string real_path(const std::string& path);

/// Whether the name is taken, if only by a link that leads nowhere.
bool exists(const std::string& path);
bool is_file(const std::string& path);
bool is_folder(const std::string& path);

/// The sorted names that start with `prefix`. Empty if the folder cannot be read.
Strings names_in(const std::string& folder, std::string_view prefix = "");

/// The same names, with the highest version behind the prefix first.
Strings newest_first(const std::string& folder, std::string_view prefix);

/// Why the path is not a readable file, in words that follow its name. Empty if it is one.
std::string file_fault(const std::string& path);

/// The system's words for an `errno`.
std::string error_text(int code);

}  // namespace despina::toolchain
