#pragma once

// glibc's dynamic loader, replayed without loading anything: which file each name leads to, and
// whether every version and symbol is then found.

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "toolchain/load/image.h"
#include "toolchain/loader.h"

namespace despina::toolchain {

struct LoadFailure {
  enum class Kind : uint8_t { kNoLibrary, kRefused, kNoVersion, kNoSymbol, kNoRoom };

  Kind kind;
  std::string requester;  ///< The file whose need is not met. Empty for the one that was opened.
  std::string name;       ///< By which it asks for the library, if that is known.
  Place winner;           ///< The file that the name led to.
  Place rival;            ///< Another of that name that would have served.
  std::string detail;     ///< The refusal, the version, or the bytes of thread-local data.
  Strings symbols;
  Strings dependencies;  ///< The files that the requester's names led to.
};
using LoadFailures = std::vector<LoadFailure>;

/// The files of one machine, each read once.
class Libraries {
 public:
  Environment environment;
  /// Libraries that the loader may never meet, by name. They explain failures, and mend none.
  std::multimap<std::string, std::string> spares;

  /// Null if the loader could not open the file. Links to one file share an image.
  const Image* at(const std::string& path);

  /// Whether a library that is part of a GPU's driver is taken on trust.
  enum class Driver : uint8_t { kIfAbsent, kAlways };
  Driver trusts_driver = Driver::kIfAbsent;

 private:
  std::map<std::pair<uint64_t, uint64_t>, std::unique_ptr<Image>> images_;
};

/// What one process has loaded. A copy goes its own way, as a forked process does.
class LinkMap {
 public:
  explicit LinkMap(std::shared_ptr<Libraries> libraries) : libraries_(std::move(libraries)) {}

  /// Starts the program, with what LD_PRELOAD names. Its symbols are bound lazily, so only its
  /// libraries and their versions are judged.
  LoadFailures start(const std::string& program);

  /// Like dlopen with RTLD_NOW. After a failure nothing stays loaded.
  LoadFailures open(const std::string& name, bool global);

  /// The files that opening this one would bring in, whether or not that would then succeed.
  Strings reach(const std::string& path) const;

  /// Each file, with the rule that found it.
  Places loaded() const;

 private:
  using Ids = std::vector<size_t>;
  static constexpr size_t kNobody = SIZE_MAX;

  struct Object {
    const Image* image;  ///< Null for a driver's library that is taken on trust.
    Place place;
    Strings names;
    size_t requester;  ///< The first to need it, whose RPATH it inherits.
    Ids dependencies;
  };

  std::optional<size_t> named(std::string_view name) const;
  Places candidates(const std::string& name, size_t requester) const;
  std::optional<size_t> map(const std::string& name, size_t requester, LoadFailures& failures);
  size_t add(const Image* image, Place place, const std::string& name, size_t requester);
  Ids map_dependencies(Ids roots, size_t first_new, LoadFailures& failures);

  void check_versions(size_t id, LoadFailures& failures) const;
  void check_symbols(size_t id, const Ids& scope, LoadFailures& failures) const;
  void check_static_tls(size_t first_new, LoadFailures& failures) const;
  bool binds(const Import& symbol, const Ids& scope) const;

  LoadFailure failure(LoadFailure::Kind kind, size_t requester, const std::string& name) const;
  /// The first other file of that name that `serves`.
  Place rival(const std::string& name, size_t requester,
              const std::function<bool(const Image&)>& serves) const;
  void blame(LoadFailure& failure, size_t id, const Import& symbol, const Ids& scope) const;

  std::shared_ptr<Libraries> libraries_;
  std::vector<Object> objects_;  ///< The program is the first.
  Ids global_scope_;
  size_t loaded_at_start_ = 0;
  std::string own_folder_;  ///< The loader's.
};

}  // namespace despina::toolchain
