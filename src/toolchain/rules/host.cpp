// What only a live machine can show: its driver, its C compiler and its caches.

#include "toolchain/judges.h"
#include "toolchain/paths.h"
#include "toolchain/ptxas.h"
#include "toolchain/rules/rules.h"

namespace despina::toolchain {
namespace {

constexpr std::string_view kOrUseDespina = " Despina needs none.";

bool has_triton(const Facts& facts) {
  return facts.host != nullptr && !facts.survey->triton_folder.empty();
}

const std::vector<CacheFolder>& caches_of(const Facts& facts) {
  static const std::vector<CacheFolder> none;
  return facts.host != nullptr ? facts.host->caches : none;
}

std::string move_the_cache(const CacheFolder& cache, std::string_view kind) {
  return concat({"Set ", cache.user == "Triton" ? "TRITON_CACHE_DIR" : "DESPINA_CACHE_DIR", " to ",
                 kind, "."});
}

}  // namespace

void rules::bad_override(const Facts& facts, Report& report) {
  if (facts.host == nullptr) return;
  for (const auto& [user, search] : facts.survey->choices) {
    if (search.candidates.empty()) continue;
    const Candidate& first = search.candidates[0];
    const bool is_ptxas = search.tool.starts_with("ptxas");
    // The rule for files has reported a ptxas that cannot even start.
    if (is_ptxas && !program_fault(first.path).empty()) continue;
    // A ptxas that runs, but does not know the GPU, has a rule of its own too.
    if (is_ptxas && first.version.known()) continue;
    if (search.bad_override) {
      report.add(Severity::kError,
                 concat({first.origin, " names ", first.path, ", which ", first.why_lost}),
                 {first.path}, search.remedy);
    } else if (is_ptxas && user == "Triton" && first.origin != "TRITON_PTXAS_PATH") {
      report.add(Severity::kError, concat({first.path, " (", first.origin, ") ", first.why_lost}),
                 {first.path}, search.remedy);
    }
  }
}

void rules::missing_driver(const Facts& facts, Report& report) {
  if (facts.host == nullptr) return;
  const Survey& survey = *facts.survey;
  const Search& own = *survey.search("Despina", "libcuda");
  const Candidate* driver = own.winner();
  if (driver == nullptr) {
    const bool turned_off = survey.environment.variable("DESPINA_LIBCUDA") == "none";
    if (!facts.host->has_gpu_device || own.bad_override || turned_off) return;
    report.add(Severity::kError,
               "the kernel has NVIDIA's driver, but no usable libcuda.so.1 was found", {},
               own.remedy);
    return;
  }
  if (!facts.host->driver_fault.empty()) {
    report.add(facts.host->has_gpu_device ? Severity::kError : Severity::kInfo,
               concat({driver->path, " ", facts.host->driver_fault}), {driver->path},
               "See that the GPU is visible, and that the library is of the same release as the "
               "kernel's module.");
  }
  const std::string_view folder = parent_of(driver->path);
  for (const auto& [user, search] : survey.choices) {
    if (search.tool != "libcuda" || search.winner() != nullptr) continue;
    // Triton only links against what it finds, and a stub serves for that.
    if (user == "Triton" && !search.candidates.empty() &&
        search.candidates[0].why_lost == kStubDriver)
      continue;
    const char* variable = user == "Triton" ? "TRITON_LIBCUDA_PATH" : "LD_LIBRARY_PATH";
    report.add(Severity::kError,
               concat({user, " will not find the driver, which is at ", driver->path}),
               {driver->path},
               concat({search.remedy, " Setting ", variable, " to ", folder, " mends it."}));
  }
}

void rules::stub_driver(const Facts& facts, Report& report) {
  if (facts.host == nullptr) return;
  const Search& search = *facts.survey->search("Despina", "libcuda");
  for (const Candidate& candidate : search.candidates) {
    if (&candidate == search.winner()) return;
    if (candidate.why_lost != kStubDriver ||
        !is_one_of(candidate.origin, {"LD_LIBRARY_PATH", "loader cache", "system folder"}))
      continue;
    report.add(search.winner() != nullptr ? Severity::kError : Severity::kWarning,
               concat({"the loader gives programs ", candidate.path, " (", candidate.origin,
                       "), which ", kStubDriver}),
               {candidate.path},
               "Keep stubs for linking only: take that folder out of the loader's search.");
    return;
  }
}

void rules::missing_compiler(const Facts& facts, Report& report) {
  if (!has_triton(facts)) return;
  const Search& search = *facts.survey->search("Triton", "C compiler");
  const std::string need = "Triton builds a C library at its first kernel, but ";
  if (search.candidates.empty()) {
    report.add(Severity::kError,
               need + "there is no C compiler: CC is unset, and PATH has neither gcc nor clang", {},
               concat({search.remedy, kOrUseDespina}));
    return;
  }
  if (search.winner() != nullptr) return;
  const Candidate& compiler = search.candidates[0];
  report.add(Severity::kError,
             concat({need, "its C compiler ", compiler.path, " (", compiler.origin, ") ",
                     compiler.why_lost}),
             {compiler.path}, concat({"Install a compiler, or set CC to one.", kOrUseDespina}));
}

void rules::unusable_cache(const Facts& facts, Report& report) {
  for (const CacheFolder& cache : caches_of(facts)) {
    const bool is_tritons = cache.user == "Triton";
    const std::string subject =
        concat({cache.user, "'s cache", cache.path.empty() ? "" : " ", cache.path});
    if (!cache.write_fault.empty()) {
      report.add(is_tritons ? Severity::kError : Severity::kWarning,
                 concat({subject, " cannot be written (", cache.write_fault, "), so ",
                         is_tritons ? "every kernel fails" : "every process compiles anew"}),
                 {cache.path}, move_the_cache(cache, "a writable folder"));
    } else if (cache.noexec && is_tritons) {
      report.add(Severity::kError,
                 subject + " lies on a noexec mount, so the libraries built there cannot be loaded",
                 {cache.path}, move_the_cache(cache, "a folder on another mount"));
    }
  }
}

void rules::network_cache(const Facts& facts, Report& report) {
  for (const CacheFolder& cache : caches_of(facts)) {
    const bool is_remote =
        is_one_of(cache.file_system, {"nfs", "nfs4", "cifs", "smb3", "lustre", "gpfs", "ceph",
                                      "beegfs", "wekafs", "panfs", "9p", "afs"}) ||
        cache.file_system.starts_with("fuse.");
    if (cache.user != "Triton" || !is_remote || cache.file_system == "fuse.fuse-overlayfs")
      continue;
    report.add(Severity::kWarning,
               concat({"Triton's cache ", cache.path, " lies on ", cache.file_system,
                       ", where parallel compiles meet busy and vanished files"}),
               {cache.path}, move_the_cache(cache, "a folder on a local disk"));
  }
}

void rules::damaged_cache(const Facts& facts, Report& report) {
  for (const CacheFolder& cache : caches_of(facts)) {
    if (cache.debris.empty()) continue;
    report.add(cache.user == "Triton" ? Severity::kWarning : Severity::kInfo,
               concat({cache.user, "'s cache holds leftover temporaries or incomplete entries: ",
                       abridge(cache.debris)}),
               cache.debris, "Delete them while nothing is compiling.");
  }
}

}  // namespace despina::toolchain
