#include "support/cache_limit.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <ctime>
#include <memory>
#include <tuple>
#include <vector>

#include "despina/error.h"
#include "support/environment.h"

namespace despina::support::cache {
namespace {

constexpr uint64_t kDefaultCodeBytes = uint64_t{1} << 30;
constexpr uint64_t kDiskBlock = 4096;
/// A sweep leaves a quarter of the room free, and one comes for each 64th that is written. The
/// chance that the quarter fills up in between is e^-16.
constexpr uint64_t kSweepsPerLimit = 64;
/// No living process takes so long to write an entry.
constexpr time_t kAbandonedSeconds = 3600;

struct CodeFile {
  timespec used;
  uint64_t bytes;
  std::string path;
};

uint64_t in_whole_blocks(uint64_t bytes) {
  return (bytes / kDiskBlock + 1) * kDiskBlock;
}

uint64_t parse_cache_size(const std::string& text) {
  constexpr std::string_view kUnits = "KkMmGgTt";
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  const std::string_view unit(end);
  const size_t place = unit.size() == 1 ? kUnits.find(unit[0]) : std::string_view::npos;
  if (error != std::errc() || (!unit.empty() && place == std::string_view::npos)) {
    throw Error("DESPINA_CACHE_SIZE is `" + text + "`; it takes a size such as 500M or 4G");
  }
  const size_t shift = unit.empty() ? 0 : 10 * (place / 2 + 1);
  return std::min(count, UINT64_MAX >> shift) << shift;
}

/// Those that begin with exactly so many hexadecimal digits. Nothing else is Despina's to delete.
std::vector<std::string> hexadecimal_names(const std::string& folder, size_t digits) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::opendir(folder.c_str()), ::closedir);
  while (const dirent* entry = listing ? ::readdir(listing.get()) : nullptr) {
    if (std::strspn(entry->d_name, "0123456789abcdef") == digits) names.emplace_back(entry->d_name);
  }
  return names;
}

/// On the way it removes the drafts of processes that died.
std::vector<CodeFile> list_code(const std::string& folder) {
  constexpr size_t kGroupDigits = 2;
  constexpr size_t kNameDigits = 2 * sizeof(Digest) - kGroupDigits;
  std::vector<CodeFile> files;
  for (const std::string& group : hexadecimal_names(folder, kGroupDigits)) {
    const std::string prefix = std::string(folder).append("/").append(group).append("/");
    for (const std::string& name : hexadecimal_names(prefix, kNameDigits)) {
      const std::string path = prefix + name;
      struct stat status {};
      if (::lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
      if (name.size() == kNameDigits) {
        files.push_back({status.st_mtim, in_whole_blocks(status.st_size), path});
      } else if (name.ends_with(".tmp") &&
                 std::time(nullptr) - status.st_mtime > kAbandonedSeconds) {
        ::unlink(path.c_str());
      }
    }
  }
  return files;
}

/// Processes that sweep together choose the same files, so they drop no more than one would.
void sweep_code(const std::string& folder, uint64_t room) {
  std::vector<CodeFile> files = list_code(folder);
  std::ranges::sort(files, {}, [](const CodeFile& file) {
    return std::tie(file.used.tv_sec, file.used.tv_nsec, file.path);
  });
  uint64_t total = 0;
  for (const CodeFile& file : files) total += file.bytes;
  for (const CodeFile& file : files) {
    if (total <= room) return;
    if (::unlink(file.path.c_str()) == 0 || errno == ENOENT) total -= file.bytes;
  }
}

}  // namespace

CodeLimit::CodeLimit() {
  const std::string text = environment("DESPINA_CACHE_SIZE");
  bytes_ = text.empty() ? kDefaultCodeBytes : parse_cache_size(text);
}

bool CodeLimit::admits(size_t payload_bytes) const {
  return in_whole_blocks(payload_bytes) <= bytes_ / 2;
}

void CodeLimit::enforce(const std::string& folder, const Digest& key, size_t payload_bytes) const {
  // The key serves as a random number, so that processes that write little take their turn too.
  uint64_t lot = 0;
  std::memcpy(&lot, key.data(), sizeof lot);
  if (lot % (bytes_ / kSweepsPerLimit) < in_whole_blocks(payload_bytes)) {
    sweep_code(folder, bytes_ - bytes_ / 4);
  }
}

}  // namespace despina::support::cache
