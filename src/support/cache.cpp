#include "support/cache.h"

#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <span>

#include "support/cache_limit.h"
#include "support/environment.h"
#include "support/files.h"

namespace despina::support::cache {
namespace {

/// An entry is this line, a checksum of the key and the payload, and the payload.
constexpr std::string_view kHeader = "despina cache 1\n";

std::atomic<uint64_t> miss_count = 0;

std::string_view as_text(const Digest& digest) {
  return {reinterpret_cast<const char*>(digest.data()), digest.size()};
}

/// It must find damage, not forgery, so the slow hash sees only a summary of the payload. Each step
/// of the summary can be undone, so a change within any one word always shows.
Digest checksum(const Digest& key, std::string_view payload) {
  constexpr uint64_t kOddMultiplier = 0x9E3779B97F4A7C15;
  Hasher hasher;
  hasher.append(as_text(key)).add(std::ssize(payload));
  uint64_t summary = 0;
  for (uint64_t word = 0; payload.size() >= sizeof word; payload.remove_prefix(sizeof word)) {
    std::memcpy(&word, payload.data(), sizeof word);
    summary = std::rotl((summary ^ word) * kOddMultiplier, 29);
  }
  return hasher.add(static_cast<int64_t>(summary)).append(payload).finish();
}

std::string path_of(const std::string& root, const Digest& key) {
  const std::string name = hex(key);
  return root + "/" + name.substr(0, 2) + "/" + name.substr(2);
}

std::optional<std::string> read_entry(const std::string& folder, const Digest& key) {
  const std::optional<std::string> entry = read_file(path_of(folder, key));
  constexpr size_t kPayload = kHeader.size() + sizeof(Digest);
  if (!entry || entry->size() < kPayload || !entry->starts_with(kHeader)) return std::nullopt;
  std::string payload = entry->substr(kPayload);
  const std::string_view recorded = std::string_view(*entry).substr(kHeader.size(), sizeof(Digest));
  if (recorded != as_text(checksum(key, payload))) return std::nullopt;
  return payload;
}

bool write_entry(const std::string& folder, const Digest& key, std::string_view bytes) {
  std::string entry(kHeader);
  entry.append(as_text(checksum(key, bytes))).append(bytes);
  return publish_file(path_of(folder, key), entry);
}

std::string build_id_in(std::string_view notes) {
  const auto padded = [](size_t size) { return (size + 3) & ~size_t{3}; };
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    ElfW(Nhdr) note;
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t contents = sizeof note + padded(note.n_namesz);
    const size_t next = contents + padded(note.n_descsz);
    if (next > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID) return std::string(notes.substr(contents, note.n_descsz));
    notes.remove_prefix(next);
  }
  return {};
}

/// Stops dl_iterate_phdr at the file that holds this very function, and reads its build id.
int read_own_build_id(dl_phdr_info* file, size_t /*size*/, void* result) {
  const std::span segments(file->dlpi_phdr, file->dlpi_phnum);
  const uintptr_t here = reinterpret_cast<uintptr_t>(&read_own_build_id) - file->dlpi_addr;
  bool ours = false;
  for (const auto& segment : segments) {
    ours = ours || (segment.p_type == PT_LOAD && here - segment.p_vaddr < segment.p_memsz);
  }
  if (!ours) return 0;
  auto& id = *static_cast<std::string*>(result);
  for (const auto& segment : segments) {
    if (segment.p_type != PT_NOTE) continue;
    id += build_id_in(
        {reinterpret_cast<const char*>(file->dlpi_addr + segment.p_vaddr), segment.p_memsz});
  }
  return 1;
}

std::string identify_build() {
  std::string id;
  dl_iterate_phdr(read_own_build_id, &id);
  if (!id.empty()) return id;
  // A program linked with no build id cannot tell its entries from another's, so it shares none.
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::to_string(::getpid()) + " " + std::to_string(now.count());
}

}  // namespace

std::string directory() {
  constexpr std::array<std::pair<const char*, const char*>, 5> kPlaces = {{
      {"DESPINA_CACHE_DIR", ""},
      {"TRITON_CACHE_DIR", "/despina"},
      {"TRITON_HOME", "/.triton/cache/despina"},
      {"XDG_CACHE_HOME", "/despina"},
      {"HOME", "/.cache/despina"},
  }};
  for (const auto& [variable, below] : kPlaces) {
    const std::string root = environment(variable);
    if (root.empty()) continue;
    // PyTorch bundles this folder, and refuses to if a name in it is not base 32.
    const bool is_bundled = std::string_view(variable) == "TRITON_CACHE_DIR";
    if (is_bundled && ::access((root + below).c_str(), F_OK) != 0) return root + "/DESPINA";
    return root + below;
  }
  return {};
}

Hasher key_for_this_build(std::string_view kind) {
  static const std::string build = identify_build();
  return Hasher().add(build).add(kind);
}

std::optional<std::string> load(const Digest& key) {
  const std::string root = directory();
  return root.empty() ? std::nullopt : read_entry(root, key);
}

bool store(const Digest& key, std::string_view bytes) {
  const std::string root = directory();
  return !root.empty() && write_entry(root, key, bytes);
}

uint64_t misses() {
  return miss_count;
}

std::string load_or_make(const Digest& key, const std::function<std::string()>& make) {
  const std::string root = directory();
  if (root.empty()) return make();
  const std::string folder = root + "/code";
  const CodeLimit limit;
  if (!environment_flag("TRITON_ALWAYS_COMPILE")) {
    if (std::optional<std::string> bytes = read_entry(folder, key)) {
      // Many file systems do not note when a file was read.
      ::utimensat(AT_FDCWD, path_of(folder, key).c_str(), nullptr, 0);
      return std::move(*bytes);
    }
  }
  ++miss_count;
  std::string bytes = make();
  if (limit.admits(bytes.size()) && write_entry(folder, key, bytes)) {
    limit.enforce(folder, key, bytes.size());
  }
  return bytes;
}

}  // namespace despina::support::cache
