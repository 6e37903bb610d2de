#include "toolchain/paths.h"

#include <dirent.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <memory>
#include <system_error>

namespace despina::toolchain {
namespace {

mode_t type_of(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? status.st_mode & S_IFMT : 0;
}

struct CloseFolder {
  void operator()(DIR* folder) const { ::closedir(folder); }
};

}  // namespace

std::string join_path(std::string_view folder, std::string_view name) {
  return concat({folder, folder.empty() || folder.ends_with('/') ? "" : "/", name});
}

std::string_view base_name(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

std::string_view parent_of(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (slash == std::string_view::npos) return ".";
  return path.substr(0, std::max<size_t>(slash, 1));
}

std::string real_path(const std::string& path) {
  std::array<char, PATH_MAX> resolved{};
  return ::realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : "";
}

bool exists(const std::string& path) {
  struct stat status {};
  return ::lstat(path.c_str(), &status) == 0;
}

bool is_file(const std::string& path) {
  return type_of(path) == S_IFREG;
}

bool is_folder(const std::string& path) {
  return type_of(path) == S_IFDIR;
}

Strings names_in(const std::string& folder, std::string_view prefix) {
  Strings names;
  const std::unique_ptr<DIR, CloseFolder> stream(::opendir(folder.c_str()));
  if (!stream) return names;
  while (const dirent* entry = ::readdir(stream.get())) {
    const std::string_view name = entry->d_name;
    if (name.starts_with(prefix) && name != "." && name != "..") names.emplace_back(name);
  }
  std::sort(names.begin(), names.end());
  return names;
}

Strings newest_first(const std::string& folder, std::string_view prefix) {
  Strings names = names_in(folder, prefix);
  std::stable_sort(names.begin(), names.end(), [prefix](const auto& left, const auto& right) {
    return version_after(left, prefix) > version_after(right, prefix);
  });
  return names;
}

std::string file_fault(const std::string& path) {
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) {
    const int code = errno;
    if (code == ELOOP) return "is a loop of links";
    if (code != ENOENT && code != ENOTDIR) return "cannot be reached: " + error_text(code);
    return exists(path) ? "is a dangling link" : "is missing";
  }
  if (S_ISDIR(status.st_mode)) return "is a folder, not a file";
  if (!S_ISREG(status.st_mode)) return "is not a regular file";
  if (::access(path.c_str(), R_OK) != 0) return "cannot be read: " + error_text(errno);
  return "";
}

std::string error_text(int code) {
  return std::generic_category().message(code);
}

}  // namespace despina::toolchain
