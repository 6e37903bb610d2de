#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace despina::support {

/// An open file, closed with its owner. Its descriptor is negative if opening it failed.
class File {
 public:
  explicit File(int descriptor) : descriptor_(descriptor) {}
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  int descriptor() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

  /// The whole file, from its first byte.
  std::optional<std::string> read() const;
  bool write(std::string_view bytes) const;

 private:
  int descriptor_;
};

std::optional<std::string> read_file(const std::string& path);

/// For the files of /proc and /sys, whose sizes tell nothing. Empty if there is none.
std::string read_system_file(const std::string& path);

/// Writes a new file beside `path` and renames it into place, making directories as needed.
bool publish_file(const std::string& path, std::string_view bytes);

}  // namespace despina::support
