#include "toolchain/loader.h"

#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "toolchain/paths.h"

namespace despina::toolchain {
namespace {

// The cache's layout, from glibc's dl-cache.h. Old systems put a table in an earlier format first.
constexpr std::string_view kCacheMagic = "glibc-ld.so.cache1.1";
constexpr uint64_t kCacheHeaderSize = 48;
constexpr uint64_t kCacheEntrySize = 24;
constexpr bool kBigEndian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;

Strings paths_in_cache(std::string_view cache, std::string_view prefix) {
  Strings paths;
  const size_t start = cache.find(kCacheMagic);
  if (start == std::string_view::npos) return paths;
  cache.remove_prefix(start);
  const uint64_t count = number_at(cache, kCacheMagic.size(), 4, kBigEndian);
  for (uint64_t index = 0; index < count; ++index) {
    const uint64_t entry = kCacheHeaderSize + index * kCacheEntrySize;
    if (text_at(cache, number_at(cache, entry + 4, 4, kBigEndian)).starts_with(prefix)) {
      paths.emplace_back(text_at(cache, number_at(cache, entry + 8, 4, kBigEndian)));
    }
  }
  return paths;
}

void replace_token(std::string& path, std::string_view name, std::string_view meaning) {
  for (const std::string& token : {concat({"${", name, "}"}), concat({"$", name})}) {
    for (size_t at = path.find(token); at != std::string::npos;) {
      path.replace(at, token.size(), meaning);
      at = path.find(token, at + meaning.size());
    }
  }
}

std::string expand_tokens(std::string path, std::string_view owner) {
  if (contains(path, "$LIB") || contains(path, "${LIB}")) {
    const std::string multiarch = concat({"lib/", host_triplet()});
    replace_token(path, "LIB", is_folder("/usr/" + multiarch) ? multiarch : "lib64");
  }
  replace_token(path, "ORIGIN", parent_of(owner));
  return path;
}

/// An empty entry means the working folder.
Places expand_search_path(std::string_view list, std::string_view separators,
                          const std::string& origin, std::string_view owner) {
  Places folders;
  for (size_t start = 0; !list.empty() && start <= list.size();) {
    const std::string_view entry = until(list.substr(start), separators);
    folders.push_back({entry.empty() ? "." : expand_tokens(std::string(entry), owner), origin});
    start += entry.size() + 1;
  }
  return folders;
}

constexpr std::string_view kLevelsFolder = "/glibc-hwcaps/";

/// The subfolders in which the loader looks first for a build that suits this processor.
Strings processor_levels() {
  Strings levels;
#if defined(__x86_64__) && defined(_CS_GNU_LIBC_VERSION)
  std::array<char, 64> glibc{};
  ::confstr(_CS_GNU_LIBC_VERSION, glibc.data(), glibc.size());
  if (version_after(glibc.data(), "glibc ") < Version{2, 33}) return levels;
  // Each level has more features than these, but no processor has these without the rest.
  if (__builtin_cpu_supports("avx512vl")) levels.emplace_back("x86-64-v4");
  if (__builtin_cpu_supports("avx2")) levels.emplace_back("x86-64-v3");
  if (__builtin_cpu_supports("sse4.2")) levels.emplace_back("x86-64-v2");
#endif
  return levels;
}

}  // namespace

Places folders_in(std::string_view variable, const Environment& environment) {
  Places folders;
  for (const std::string_view folder : split(environment.variable(variable), ":")) {
    folders.push_back({std::string(folder), std::string(variable)});
  }
  return folders;
}

Places system_library_folders(const Environment& environment) {
  Places folders;
  for (const std::string& folder :
       {concat({"/usr/lib/", host_triplet()}), concat({"/lib/", host_triplet()}),
        std::string("/usr/lib64"), std::string("/usr/lib")}) {
    folders.push_back({environment.root + folder, "system folder"});
  }
  return folders;
}

Strings cached_libraries(std::string_view prefix, const Environment& environment) {
  try {
    const OpenFile cache(environment.root + "/etc/ld.so.cache");
    Strings paths = paths_in_cache(cache.bytes().read(), prefix);
    for (std::string& path : paths) path.insert(0, environment.root);
    return paths;
  } catch (const BadFile&) {
    return {};
  }
}

Strings loaded_libraries(std::string_view prefix) {
  Strings paths;
  const auto collect = [](dl_phdr_info* library, size_t /*size*/, void* list) {
    if (library->dlpi_name != nullptr)
      static_cast<Strings*>(list)->emplace_back(library->dlpi_name);
    return 0;
  };
  ::dl_iterate_phdr(collect, &paths);
  std::erase_if(paths,
                [prefix](const std::string& path) { return !base_name(path).starts_with(prefix); });
  return paths;
}

Linkage linkage_of(const std::string& path) {
  try {
    const OpenFile file(path);
    return ElfFile(file.bytes()).linkage();
  } catch (const BadFile&) {
    return {};
  }
}

Places loader_candidates(const std::string& name, const std::vector<Requester>& chain,
                         const Environment& environment) {
  const Linkage none;
  const Requester needer = chain.empty() ? Requester{"", none} : chain.front();
  if (contains(name, "/")) return {{expand_tokens(name, needer.path), "named in full"}};
  static const Strings levels = processor_levels();
  Places files;
  const auto add = [&](const Places& folders) {
    for (const Place& folder : folders) {
      const std::string builds = concat({folder.path, kLevelsFolder});
      for (const std::string& level : is_folder(builds) ? levels : Strings()) {
        files.push_back({join_path(builds + level, name), folder.origin});
      }
      files.push_back({join_path(folder.path, name), folder.origin});
    }
  };
  for (const auto& [path, linkage] : chain) {
    if (needer.linkage.has_runpath || linkage.has_runpath) continue;
    add(expand_search_path(linkage.rpath, ":", concat({"RPATH of ", base_name(path)}), path));
  }
  add(expand_search_path(environment.variable("LD_LIBRARY_PATH"), ":;", "LD_LIBRARY_PATH",
                         chain.empty() ? "" : chain.back().path));
  add(expand_search_path(needer.linkage.runpath, ":",
                         concat({"RUNPATH of ", base_name(needer.path)}), needer.path));
  const Places defaults = system_library_folders(environment);
  for (const std::string& path : cached_libraries(name, environment)) {
    const auto holds_it = [&](const Place& folder) { return path.starts_with(folder.path + "/"); };
    if (needer.linkage.skips_default_folders && std::ranges::any_of(defaults, holds_it)) continue;
    const std::string_view level = until(after(path, kLevelsFolder), "/");
    if (!level.empty() && std::ranges::find(levels, level) == levels.end()) continue;
    if (base_name(path) == name) files.push_back({path, "loader cache"});
  }
  if (!needer.linkage.skips_default_folders) add(defaults);
  return files;
}

}  // namespace despina::toolchain
