#include "toolchain/inspect/store.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <map>
#include <set>

#include "toolchain/file_range.h"
#include "toolchain/paths.h"

namespace despina::toolchain {
namespace {

constexpr size_t kHashSize = 32;

/// Gathers what looks like a hash behind the store's name, and the bytes of all files.
class Scanner {
 public:
  explicit Scanner(std::string_view store) : marker_(concat({"/", base_name(store), "/"})) {}

  void scan(const std::string& top) {
    Strings pending = {top};
    while (!pending.empty()) {
      const std::string path = std::move(pending.back());
      pending.pop_back();
      struct stat status {};
      if (::lstat(path.c_str(), &status) != 0) continue;
      if (S_ISLNK(status.st_mode)) scan_link(path);
      if (S_ISREG(status.st_mode)) scan_file(path);
      if (!S_ISDIR(status.st_mode)) continue;
      for (const std::string& name : names_in(path)) pending.push_back(join_path(path, name));
    }
  }

  std::set<std::string> hashes;
  uint64_t size = 0;

 private:
  void scan_text(std::string_view text) {
    for (size_t at = find_bytes(text, marker_); at != std::string_view::npos;
         at = find_bytes(text, marker_, at + 1)) {
      hashes.emplace(text.substr(at + marker_.size(), kHashSize));
    }
  }

  void scan_link(const std::string& path) {
    std::array<char, PATH_MAX> target{};
    const ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
    if (length > 0) scan_text(std::string_view(target.data(), length));
    scan_text(real_path(path));
  }

  void scan_file(const std::string& path) {
    try {
      const OpenFile file(path);
      size += file.bytes().size();
      file.bytes().scan([this](std::string_view piece) {
        scan_text(piece);
        return true;
      });
    } catch (const BadFile&) {
      // The audit of the path's files names it.
    }
  }

  std::string marker_;
};

}  // namespace

Closure scan_store_closure(const std::string& store_path) {
  const std::string store(parent_of(store_path));
  std::map<std::string, std::string> path_of_hash;
  for (const std::string& name : names_in(store)) {
    if (!name.ends_with(".lock"))
      path_of_hash.emplace(name.substr(0, kHashSize), join_path(store, name));
  }
  Closure closure;
  std::map<std::string, NodeId> ids;
  const auto id_of = [&](const std::string& path) {
    const auto [entry, is_new] = ids.emplace(path, static_cast<NodeId>(ids.size()));
    if (is_new) closure.nodes.push_back({.path = path, .label = std::string(store_label(path))});
    return entry->second;
  };
  for (NodeId node = id_of(store_path); node < std::ssize(closure.nodes); ++node) {
    Scanner scanner(store);
    scanner.scan(closure.nodes[node].path);
    closure.nodes[node].size = scanner.size;
    for (const std::string& hash : scanner.hashes) {
      const auto known = path_of_hash.find(hash);
      if (known == path_of_hash.end()) continue;
      const NodeId next = id_of(known->second);
      closure.nodes[node].references.push_back(next);
    }
  }
  return closure;
}

void mark_propagated_inputs(Closure& closure) {
  for (Node& node : closure.nodes) {
    const std::string support = join_path(node.path, "nix-support");
    std::string listed;
    for (const std::string& name : names_in(support, "propagated-")) {
      listed += text_of(join_path(support, name));
    }
    for (const NodeId next : node.references) {
      if (contains(listed, base_name(closure.nodes[next].path))) node.propagated.push_back(next);
    }
  }
}

}  // namespace despina::toolchain
