#include "toolchain/file_range.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "toolchain/paths.h"

namespace despina::toolchain {
namespace {

constexpr uint64_t kLargestTable = uint64_t{256} << 20;
constexpr uint64_t kPiece = uint64_t{256} << 10;
constexpr uint64_t kLongestText = 4096;

void check_bounds(uint64_t offset, uint64_t size, uint64_t limit) {
  if (offset <= limit && size <= limit - offset) return;
  throw BadFile(
      concat({"is truncated or corrupt: it refers to ", std::to_string(size), " bytes at offset ",
              std::to_string(offset), " of only ", std::to_string(limit)}));
}

}  // namespace

FileRange::FileRange(int descriptor) : descriptor_(descriptor) {
  struct stat status {};
  if (::fstat(descriptor, &status) != 0) throw BadFile("cannot be read: " + error_text(errno));
  if (!S_ISREG(status.st_mode)) throw BadFile("is not a regular file");
  size_ = status.st_size;
}

FileRange FileRange::slice(uint64_t offset, uint64_t size) const {
  check_bounds(offset, size, size_);
  FileRange part = *this;
  part.start_ += offset;
  part.size_ = size;
  return part;
}

FileRange FileRange::from(uint64_t offset) const {
  return slice(offset, size_ - std::min(offset, size_));
}

std::string FileRange::read() const {
  if (size_ > kLargestTable) {
    throw BadFile("has a table of " + human_size(size_) + "; the limit is " +
                  human_size(kLargestTable));
  }
  std::string bytes(size_, '\0');
  read_into(bytes.data(), 0, size_);
  return bytes;
}

std::string FileRange::head(uint64_t size) const {
  return slice(0, std::min(size, size_)).read();
}

std::string FileRange::text_at(uint64_t offset, uint64_t limit) const {
  std::string text = from(offset).head(limit);
  text.resize(std::min(text.size(), text.find('\0')));
  return text;
}

void FileRange::scan(const std::function<bool(std::string_view)>& visit) const {
  std::string buffer(std::min(size_, kPiece), '\0');
  for (uint64_t offset = 0; offset < size_; offset += kPiece - kOverlap) {
    const uint64_t size = std::min(kPiece, size_ - offset);
    read_into(buffer.data(), offset, size);
    if (!visit(std::string_view(buffer.data(), size)) || size < kPiece) return;
  }
}

void FileRange::read_into(char* buffer, uint64_t offset, uint64_t size) const {
  for (uint64_t done = 0; done < size;) {
    const auto position = static_cast<off_t>(start_ + offset + done);
    const ssize_t count = ::pread(descriptor_, buffer + done, size - done, position);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw BadFile("cannot be read: " + error_text(errno));
    if (count == 0) throw BadFile("shrank while it was being read");
    done += count;
  }
}

// O_NONBLOCK keeps a named pipe from stalling the open.
OpenFile::OpenFile(const std::string& path)
    : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ >= 0) return;
  const int code = errno;
  const std::string fault = file_fault(path);
  throw BadFile(fault.empty() ? "cannot be opened: " + error_text(code) : fault);
}

OpenFile::~OpenFile() {
  ::close(descriptor_);
}

std::string text_of(const std::string& path) {
  try {
    return OpenFile(path).bytes().head(uint64_t{1} << 20);
  } catch (const BadFile&) {
    return "";
  }
}

uint64_t number_at(std::string_view bytes, uint64_t offset, int width, bool big_endian) {
  check_bounds(offset, width, bytes.size());
  uint64_t number = 0;
  for (int index = 0; index < width; ++index) {
    const int place = big_endian ? width - 1 - index : index;
    number |= uint64_t{static_cast<uint8_t>(bytes[offset + index])} << (8 * place);
  }
  return number;
}

std::string_view text_at(std::string_view bytes, uint64_t offset) {
  check_bounds(offset, 1, bytes.size());
  const std::string_view rest = bytes.substr(offset, kLongestText);
  return rest.substr(0, rest.find('\0'));
}

size_t find_bytes(std::string_view text, std::string_view part, size_t from) {
  if (from >= text.size()) return std::string_view::npos;
  const void* found = ::memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found != nullptr ? static_cast<const char*>(found) - text.data() : std::string_view::npos;
}

}  // namespace despina::toolchain
