#include "toolchain/loader.h"

#include <link.h>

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

Places expand_search_path(std::string_view search_path, const char* origin,
                          const std::string& requester) {
  Places folders;
  for (const std::string_view entry : split(search_path, ":")) {
    std::string folder(entry);
    for (const std::string_view token : {"$ORIGIN", "${ORIGIN}"}) {
      if (folder.starts_with(token)) folder.replace(0, token.size(), parent_of(requester));
    }
    folders.push_back({std::move(folder), origin});
  }
  return folders;
}

/// The loader passes over files built for another processor.
bool is_for_this_machine(const std::string& path) {
  try {
    return is_file(path) && ElfFile::machine_in(OpenFile(path).bytes().head(64)) == host_machine();
  } catch (const BadFile&) {
    return false;
  }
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

Places loader_candidates(const std::string& name, const std::string& requester,
                         const Linkage& linkage, const Environment& environment) {
  if (contains(name, "/")) return {{name, "named in full"}};
  Places files;
  const auto add = [&](const Places& folders) {
    for (const Place& folder : folders)
      files.push_back({join_path(folder.path, name), folder.origin});
  };
  if (linkage.runpath.empty()) add(expand_search_path(linkage.rpath, "RPATH", requester));
  add(folders_in("LD_LIBRARY_PATH", environment));
  add(expand_search_path(linkage.runpath, "RUNPATH", requester));
  for (const std::string& path : cached_libraries(name, environment)) {
    if (base_name(path) == name) files.push_back({path, "loader cache"});
  }
  add(system_library_folders(environment));
  return files;
}

std::string resolve_library(const std::string& name, const std::string& requester,
                            const Linkage& linkage, const Environment& environment) {
  for (const Place& file : loader_candidates(name, requester, linkage, environment)) {
    if (is_for_this_machine(file.path)) return file.path;
  }
  return "";
}

}  // namespace despina::toolchain
