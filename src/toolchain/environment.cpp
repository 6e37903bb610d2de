#include <unistd.h>

#include <mutex>

#include "toolchain/find.h"

namespace despina::toolchain {
namespace {

struct PythonFolders {
  std::mutex mutex;
  std::vector<std::string> packages;
  std::string prefix;
};

PythonFolders& python_folders() {
  static PythonFolders folders;
  return folders;
}

}  // namespace

void set_python_folders(std::vector<std::string> package_folders, std::string prefix) {
  PythonFolders& folders = python_folders();
  const std::lock_guard lock(folders.mutex);
  folders.packages = std::move(package_folders);
  folders.prefix = std::move(prefix);
}

Environment Environment::current() {
  Environment environment;
  environment.this_process = true;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    environment.variables.emplace_back(*entry);
  }
  PythonFolders& folders = python_folders();
  const std::lock_guard lock(folders.mutex);
  environment.package_folders = folders.packages;
  environment.prefix = folders.prefix;
  return environment;
}

std::string_view Environment::variable(std::string_view name) const {
  for (const std::string_view entry : variables) {
    if (entry.size() > name.size() && entry[name.size()] == '=' && entry.starts_with(name)) {
      return entry.substr(name.size() + 1);
    }
  }
  return {};
}

}  // namespace despina::toolchain
