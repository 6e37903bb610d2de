#pragma once

#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "toolchain/find.h"
#include "toolchain/loader.h"

namespace despina::toolchain {

/// Builds a Search from candidates offered in order of preference: the first fit one wins.
class Contest {
 public:
  /// Says why a candidate is unfit, or nothing. May fill in its version, or throw ToolError.
  using Judge = std::function<std::string(Candidate&)>;

  Contest(std::string tool, std::string remedy, const Environment& environment, Judge judge);

  /// Whether to look further. Places that cost something to list are worth this question first.
  bool open() const { return environment_.exhaustive || decided_by_.empty(); }

  /// If the variable is set, its file wins or nothing does. "none" asks for nothing.
  void offer_override(std::string_view variable);

  /// A file that somebody named: it is listed even if it is missing.
  void offer_named(const Place& file);

  /// A file that may well not be there.
  void offer(const Place& file);
  void offer_in(const Places& folders, std::string_view name);

  /// Every version of a library such as "libnvrtc.so" in the folder, the newest first.
  void offer_versions(const Place& folder, std::string_view name);

  // Libraries whose names start with `prefix`: those in this process, or in the loader's cache.
  void offer_loaded(std::string_view prefix);
  void offer_cached(std::string_view prefix);

  Search finish() { return std::move(search_); }

 private:
  const Environment& environment_;
  Judge judge_;
  Search search_;
  std::string decided_by_;  ///< Why any later candidate loses.
  std::set<std::string> seen_;
};

/// Why an ELF file is not a library that this process could load and that exports `symbols`.
std::string library_fault(const ElfFile& library, const Strings& symbols);

}  // namespace despina::toolchain
