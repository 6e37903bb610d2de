#include "toolchain/load/link_map.h"

#include <sys/stat.h>

#include <algorithm>
#include <cctype>

#include "toolchain/paths.h"

namespace despina::toolchain {
namespace {

using FailureKind = LoadFailure::Kind;

/// glibc keeps 1,664 bytes for libraries that are opened later, and rounds the whole up.
constexpr uint64_t kStaticTlsSurplus = 1664 + 64;

bool is_part_of_a_driver(std::string_view name) {
  return name.starts_with("libcuda.so") || name.starts_with("libnvidia-") ||
         name.starts_with("libnvcuvid.so");
}

/// Such as cuInit, cuvidCreateDecoder and nvmlInit, but not cudaMalloc.
bool is_a_drivers_function(std::string_view name) {
  const bool is_cuda = name.size() > 2 && name.starts_with("cu") &&
                       std::isupper(static_cast<unsigned char>(name[2])) != 0;
  return is_cuda || name.starts_with("nvml") || name.starts_with("cuvid") ||
         name.starts_with("NvEncode");
}

template <typename Items, typename Item>
bool holds(const Items& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

}  // namespace

const Image* Libraries::at(const std::string& path) {
  struct stat status {};
  // Opening a pipe could wait for ever.
  if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return nullptr;
  std::unique_ptr<Image>& image = images_[{status.st_dev, status.st_ino}];
  try {
    if (!image) image = std::make_unique<Image>(OpenFile(path).bytes());
  } catch (const BadFile&) {
    return nullptr;
  }
  return image.get();
}

LoadFailures LinkMap::start(const std::string& program) {
  // The kernel follows a program's links before the loader learns its $ORIGIN.
  const std::string path = real_path(program);
  const Image* image = libraries_->at(path);
  if (image == nullptr || (!image->is_program && !image->refusal.empty())) {
    const std::string fault = image != nullptr ? image->refusal : file_fault(program);
    return {{.kind = FailureKind::kRefused, .winner = {program}, .detail = fault}};
  }
  Ids roots = {add(image, {path, "the program"}, "", kNobody)};
  LoadFailures failures;
  if (const std::string& loader = image->requests.interpreter; !loader.empty()) {
    own_folder_ = parent_of(real_path(loader));
    map(loader, 0, failures);
  }
  const Environment& environment = libraries_->environment;
  const std::string listed = text_of(environment.root + "/etc/ld.so.preload");
  for (const auto& [list, origin] : {std::pair(environment.variable("LD_PRELOAD"), "LD_PRELOAD"),
                                     std::pair(std::string_view(listed), "/etc/ld.so.preload")}) {
    for (const std::string_view name : split(list, " :\t\n")) {
      // The loader remarks on one that it cannot load, and goes on.
      LoadFailures ignored;
      const std::optional<size_t> id = map(std::string(name), 0, ignored);
      if (!id) continue;
      objects_[*id].place.origin = origin;
      roots.push_back(*id);
    }
  }
  global_scope_ = map_dependencies(roots, 0, failures);
  loaded_at_start_ = objects_.size();
  for (size_t id = 0; id < objects_.size(); ++id) check_versions(id, failures);
  return failures;
}

LoadFailures LinkMap::open(const std::string& name, bool global) {
  const size_t first_new = objects_.size();
  LoadFailures failures;
  Ids scope;
  if (const std::optional<size_t> root = map(name, kNobody, failures)) {
    scope = map_dependencies({*root}, first_new, failures);
  }
  if (failures.empty()) {
    for (size_t id = first_new; id < objects_.size(); ++id) check_versions(id, failures);
  }
  if (failures.empty()) {
    for (size_t id = objects_.size(); id-- > first_new;) check_symbols(id, scope, failures);
    check_static_tls(first_new, failures);
  }
  for (LoadFailure& each : failures) {
    const size_t winner = named(each.name).value_or(first_new);
    if (winner < first_new) each.winner.origin = "loaded earlier: " + each.winner.origin;
  }
  if (!failures.empty()) {
    objects_.resize(first_new);
    return failures;
  }
  for (const size_t id : scope) {
    if (global && !holds(global_scope_, id)) global_scope_.push_back(id);
  }
  return {};
}

Strings LinkMap::reach(const std::string& path) const {
  LinkMap trial = *this;
  LoadFailures ignored;
  if (const std::optional<size_t> root = trial.map(path, kNobody, ignored)) {
    trial.map_dependencies({*root}, objects_.size(), ignored);
  }
  Strings paths;
  for (size_t id = objects_.size(); id < trial.objects_.size(); ++id) {
    if (trial.objects_[id].image != nullptr) paths.push_back(trial.objects_[id].place.path);
  }
  return paths;
}

Places LinkMap::loaded() const {
  Places places;
  for (const Object& object : objects_) {
    if (object.image != nullptr) places.push_back(object.place);
  }
  return places;
}

std::optional<size_t> LinkMap::named(std::string_view name) const {
  for (size_t id = 0; id < objects_.size() && !name.empty(); ++id) {
    if (holds(objects_[id].names, name)) return id;
  }
  return std::nullopt;
}

Places LinkMap::candidates(const std::string& name, size_t requester) const {
  std::vector<Requester> chain;
  bool has_program = objects_.empty();
  const auto inherit_from = [&](size_t id) {
    const Object& object = objects_[id];
    chain.push_back({object.place.path, object.image->linkage});
    has_program = has_program || id == 0;
  };
  for (size_t id = requester; id != kNobody; id = objects_[id].requester) inherit_from(id);
  if (!has_program) inherit_from(0);
  Places files = loader_candidates(name, chain, libraries_->environment);
  const bool wants_defaults = chain.empty() || !chain[0].linkage.skips_default_folders;
  // Nix's loader knows no other folder than its own.
  if (!own_folder_.empty() && !contains(name, "/") && wants_defaults) {
    files.push_back({join_path(own_folder_, name), "system folder"});
  }
  return files;
}

std::optional<size_t> LinkMap::map(const std::string& name, size_t requester,
                                   LoadFailures& failures) {
  if (const std::optional<size_t> id = named(name)) return id;
  const bool is_driver = is_part_of_a_driver(name);
  if (is_driver && libraries_->trusts_driver == Libraries::Driver::kAlways) {
    return add(nullptr, {}, name, requester);
  }
  const auto is_fit = [](const Image& image) { return image.refusal.empty(); };
  LoadFailure failed = failure(FailureKind::kNoLibrary, requester, name);
  for (const Place& file : candidates(name, requester)) {
    const Image* image = libraries_->at(file.path);
    if (image == nullptr) continue;
    for (size_t id = 1; id < objects_.size(); ++id) {
      if (objects_[id].image != image) continue;
      objects_[id].names.push_back(name);
      return id;
    }
    if (is_fit(*image)) return add(image, file, name, requester);
    if (image->is_foreign && failed.kind == FailureKind::kRefused) continue;
    failed.kind = FailureKind::kRefused;
    failed.winner = file;
    failed.detail = image->refusal;
    if (!image->is_foreign) break;
  }
  if (is_driver && failed.kind == FailureKind::kNoLibrary) return add(nullptr, {}, name, requester);
  failed.rival = rival(name, requester, is_fit);
  failures.push_back(std::move(failed));
  return std::nullopt;
}

size_t LinkMap::add(const Image* image, Place place, const std::string& name, size_t requester) {
  Strings names = {name, place.path};
  if (image != nullptr) names.push_back(image->linkage.soname);
  objects_.push_back({image, std::move(place), std::move(names), requester});
  return objects_.size() - 1;
}

/// Breadth first. Returns the order in which their symbols are searched.
LinkMap::Ids LinkMap::map_dependencies(Ids roots, size_t first_new, LoadFailures& failures) {
  Ids order = std::move(roots);
  for (size_t done = 0; done < order.size(); ++done) {
    const size_t id = order[done];
    const Image* image = objects_[id].image;
    if (id >= first_new && image != nullptr) {
      for (const std::string& name : image->linkage.needed) {
        const std::optional<size_t> found = map(name, id, failures);
        if (found) objects_[id].dependencies.push_back(*found);
      }
    }
    for (const size_t dependency : objects_[id].dependencies) {
      if (!holds(order, dependency)) order.push_back(dependency);
    }
  }
  return order;
}

void LinkMap::check_versions(size_t id, LoadFailures& failures) const {
  if (objects_[id].image == nullptr) return;
  const std::vector<NeededVersion>& needs = objects_[id].image->needed_versions;
  Strings failed_libraries;
  for (const NeededVersion& need : needs) {
    const std::optional<size_t> provider = named(need.library);
    const Image* image = provider ? objects_[*provider].image : nullptr;
    if (need.weak || image == nullptr || image->has_version(need.name)) continue;
    if (holds(failed_libraries, need.library)) continue;
    failed_libraries.push_back(need.library);
    LoadFailure& failed = failures.emplace_back(failure(FailureKind::kNoVersion, id, need.library));
    failed.detail = need.name;
    failed.rival = rival(need.library, objects_[*provider].requester, [&](const Image& other) {
      return std::ranges::all_of(needs, [&](const NeededVersion& each) {
        return each.library != need.library || other.has_version(each.name);
      });
    });
  }
}

bool LinkMap::binds(const Import& symbol, const Ids& scope) const {
  for (const Ids* ids : {&global_scope_, &scope}) {
    for (const size_t id : *ids) {
      const Object& object = objects_[id];
      if (object.image == nullptr) {
        if (is_a_drivers_function(symbol.name)) return true;
      } else if (object.image->defines(symbol)) {
        // If the very library that had the version has lost all trace of any, glibc asserts.
        return symbol.version.empty() || object.image->has_symbol_versions ||
               !holds(object.names, symbol.library);
      }
    }
  }
  return false;
}

void LinkMap::check_symbols(size_t id, const Ids& scope, LoadFailures& failures) const {
  if (objects_[id].image == nullptr) return;
  std::vector<const Import*> unbound;
  for (const Import& symbol : objects_[id].image->imports) {
    if (!binds(symbol, scope)) unbound.push_back(&symbol);
  }
  if (unbound.empty()) return;
  LoadFailure& failed =
      failures.emplace_back(failure(FailureKind::kNoSymbol, id, unbound[0]->library));
  failed.detail = unbound[0]->version;
  for (const Import* symbol : unbound) failed.symbols.push_back(symbol->name);
  blame(failed, id, *unbound[0], scope);
}

/// Looks for a library that has lost the symbol to a namesake, the requester's own ones first.
void LinkMap::blame(LoadFailure& failed, size_t id, const Import& symbol, const Ids& scope) const {
  const auto serves = [&](const Image& other) {
    return other.defines(symbol) && (symbol.version.empty() || other.has_symbol_versions);
  };
  Ids needers = {id};
  needers.insert(needers.end(), scope.begin(), scope.end());
  for (const size_t needer : needers) {
    if (objects_[needer].image == nullptr) continue;
    for (const std::string& name : objects_[needer].image->linkage.needed) {
      if (!symbol.library.empty() && name != symbol.library) continue;
      const Place other = rival(name, needer, serves);
      const std::optional<size_t> winner = named(name);
      if (other.path.empty() || !winner) continue;
      failed.name = name;
      failed.winner = objects_[*winner].place;
      failed.rival = other;
      return;
    }
  }
}

void LinkMap::check_static_tls(size_t first_new, LoadFailures& failures) const {
  if (contains(libraries_->environment.variable("GLIBC_TUNABLES"), "glibc.rtld.")) return;
  uint64_t taken = 0;
  for (size_t id = loaded_at_start_; id < objects_.size(); ++id) {
    const uint64_t size = objects_[id].image != nullptr ? objects_[id].image->static_tls : 0;
    taken += std::min(size, kStaticTlsSurplus + 1);
    if (id < first_new || size == 0 || taken <= kStaticTlsSurplus) continue;
    LoadFailure failed = failure(FailureKind::kNoRoom, objects_[id].requester, "");
    failed.winner = objects_[id].place;
    failed.detail = std::to_string(size);
    failures.push_back(std::move(failed));
    return;
  }
}

LoadFailure LinkMap::failure(LoadFailure::Kind kind, size_t requester,
                             const std::string& name) const {
  LoadFailure failed{.kind = kind, .name = name};
  if (const std::optional<size_t> winner = named(name)) failed.winner = objects_[*winner].place;
  if (requester == kNobody) return failed;
  failed.requester = objects_[requester].place.path;
  for (const size_t id : objects_[requester].dependencies) {
    if (objects_[id].image != nullptr) failed.dependencies.push_back(objects_[id].place.path);
  }
  return failed;
}

Place LinkMap::rival(const std::string& name, size_t requester,
                     const std::function<bool(const Image&)>& serves) const {
  Places others;
  const auto [first, last] = libraries_->spares.equal_range(name);
  for (auto spare = first; spare != last; ++spare) others.push_back({spare->second});
  // Those that the search would have come to say why they lost.
  const Places searched = candidates(name, requester);
  others.insert(others.begin(), searched.begin(), searched.end());
  for (const Place& other : others) {
    const Image* image = libraries_->at(other.path);
    if (image != nullptr && image->refusal.empty() && serves(*image)) return other;
  }
  return {};
}

}  // namespace despina::toolchain
