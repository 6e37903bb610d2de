#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "despina/error.h"

namespace despina::toolchain {

/// A file cannot be read, or is not what its first bytes say. The message follows the file's name.
class BadFile : public ToolError {
 public:
  using ToolError::ToolError;
};

/// A stretch of an open file; every access is checked against its bounds. It reads rather than
/// maps, so memory stays small and a file that shrinks meanwhile cannot end the process.
class FileRange {
 public:
  FileRange() = default;
  /// All of the file. The descriptor stays the caller's.
  explicit FileRange(int descriptor);

  uint64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  FileRange slice(uint64_t offset, uint64_t size) const;
  FileRange from(uint64_t offset) const;

  std::string read() const;
  /// Up to `size` bytes from the start.
  std::string head(uint64_t size) const;

  /// The text at `offset`, up to its NUL or `limit` bytes.
  std::string text_at(uint64_t offset, uint64_t limit = 4096) const;

  /// Calls `visit` with pieces that overlap by `kOverlap` bytes, until it returns false.
  void scan(const std::function<bool(std::string_view)>& visit) const;
  static constexpr uint64_t kOverlap = 128;

 private:
  void read_into(char* buffer, uint64_t offset, uint64_t size) const;

  int descriptor_ = -1;
  uint64_t start_ = 0;
  uint64_t size_ = 0;
};

/// Opens a file for as long as it lives. Throws BadFile.
class OpenFile {
 public:
  explicit OpenFile(const std::string& path);
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile();

  FileRange bytes() const { return FileRange(descriptor_); }

 private:
  int descriptor_;
};

/// The first megabyte of a file. Empty if it cannot be read.
std::string text_of(const std::string& path);

/// The unsigned number of `width` bytes at `offset`. Throws BadFile if it lies outside `bytes`.
uint64_t number_at(std::string_view bytes, uint64_t offset, int width, bool big_endian = false);

/// The NUL-terminated text at `offset`. Throws BadFile if it starts outside `bytes`.
std::string_view text_at(std::string_view bytes, uint64_t offset);

/// Like `text.find(part)`, and several times as quick on large binaries.
size_t find_bytes(std::string_view text, std::string_view part, size_t from = 0);

}  // namespace despina::toolchain
