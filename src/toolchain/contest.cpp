#include "toolchain/contest.h"

#include <algorithm>

#include "toolchain/paths.h"

namespace despina::toolchain {

const Candidate* Search::winner() const {
  for (const Candidate& candidate : candidates) {
    if (candidate.why_lost.empty()) return &candidate;
  }
  return nullptr;
}

const Candidate& Search::require() const {
  if (const Candidate* chosen = winner()) return *chosen;
  throw ToolError(explain());
}

std::string Search::explain() const {
  const Candidate* chosen = winner();
  Strings lines = {chosen != nullptr ? concat({tool, " is ", chosen->path})
                                     : concat({"no usable ", tool, " was found"})};
  for (const Candidate& candidate : candidates) {
    const std::string version = candidate.version.known() ? ", " + candidate.version.str() : "";
    lines.push_back(concat({"  ", candidate.path, " (", candidate.origin, version, ") ",
                            &candidate == chosen ? "is chosen" : candidate.why_lost}));
  }
  if (chosen == nullptr) lines.push_back(remedy);
  return join(lines, "\n");
}

Contest::Contest(std::string tool, std::string remedy, const Environment& environment, Judge judge)
    : environment_(environment),
      judge_(std::move(judge)),
      search_{.tool = std::move(tool), .remedy = std::move(remedy)} {}

void Contest::offer_override(std::string_view variable) {
  const Place named{std::string(environment_.variable(variable)), std::string(variable)};
  if (named.path.empty() || !decided_by_.empty()) return;
  if (named.path == "none") {
    search_.candidates.push_back({named.path, named.origin, "turns the search off"});
    search_.remedy = concat({"Unset ", variable, "."});
  } else {
    // dlopen would search for a bare name, not open the file that was judged.
    offer_named({contains(named.path, "/") ? named.path : "./" + named.path, named.origin});
    search_.bad_override = search_.winner() == nullptr;
    if (search_.bad_override) {
      search_.remedy =
          concat({"Point ", variable, " at a working ", search_.tool, ", or unset it."});
    }
  }
  decided_by_ = concat({"is overridden by ", variable});
}

void Contest::offer_named(const Place& file) {
  if (!open()) return;
  const std::string real = real_path(file.path);
  if (!seen_.insert(real.empty() ? file.path : real).second) return;
  Candidate candidate{file.path, file.origin, file_fault(file.path)};
  try {
    if (candidate.why_lost.empty()) candidate.why_lost = judge_(candidate);
  } catch (const ToolError& error) {
    const std::string_view message = error.what();
    const std::string subject = file.path + " ";
    candidate.why_lost = message.substr(message.starts_with(subject) ? subject.size() : 0);
  }
  if (candidate.why_lost.empty()) {
    candidate.why_lost = decided_by_;
    if (decided_by_.empty()) decided_by_ = "comes after the chosen one";
  }
  search_.candidates.push_back(std::move(candidate));
}

void Contest::offer(const Place& file) {
  if (open() && exists(file.path)) offer_named(file);
}

void Contest::offer_in(const Places& folders, std::string_view name) {
  for (const Place& folder : folders) offer({join_path(folder.path, name), folder.origin});
}

void Contest::offer_versions(const Place& folder, std::string_view name) {
  if (!open()) return;
  for (const std::string& file : newest_first(folder.path, concat({name, "."}))) {
    offer({join_path(folder.path, file), folder.origin});
  }
  offer({join_path(folder.path, name), folder.origin});
}

void Contest::offer_loaded(std::string_view prefix) {
  if (!environment_.this_process || !open()) return;
  for (const std::string& path : loaded_libraries(prefix)) offer({path, "loaded already"});
}

void Contest::offer_cached(std::string_view prefix) {
  if (!open()) return;
  for (const std::string& path : cached_libraries(prefix, environment_)) {
    offer_named({path, "loader cache"});
  }
}

std::string library_fault(const ElfFile& library, const Strings& symbols) {
  if (library.machine() != host_machine()) {
    return concat(
        {"is built for ", name_of(library.machine()), ", and this is ", name_of(host_machine())});
  }
  if (!library.is_library()) return "is not a shared library";
  const auto is_exported = [&library](std::string_view name) { return library.exports(name); };
  Strings lacking;
  for (const std::string& symbol : symbols) {
    const auto choices = split(symbol, "|");
    if (std::none_of(choices.begin(), choices.end(), is_exported)) lacking.push_back(symbol);
  }
  return lacking.empty() ? "" : "does not export " + abridge(lacking);
}

}  // namespace despina::toolchain
