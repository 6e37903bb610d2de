#pragma once

// A rule is a function from facts to findings, and a row of the table in rules.cpp. Every command
// runs every rule; a rule says nothing when the facts that it judges are absent.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "toolchain/find.h"
#include "toolchain/inspect/inventory.h"
#include "toolchain/survey/survey.h"

namespace despina::toolchain {

/// `kUnchecked` is information on what could not be judged.
enum class Severity : uint8_t { kInfo, kWarning, kError, kUnchecked };

struct Finding {
  std::string rule;
  Severity severity;
  std::string message;
  Strings paths;
  std::string fix;
};

/// Where the files are to run. Any part may be unknown.
struct Destination {
  Platform platform;
  /// The files are installed on this very machine, so the loader's search has been replayed.
  bool is_here = false;
  bool has_executable_stack = false;  ///< From the start, as some builds of Python have.
  std::optional<Ptxas> ptxas;
  Version driver_cuda;  ///< The CUDA release that the driver belongs to.
  std::string driver_name;
  Strings gpus;  ///< "sm_90", ...

  /// By its own version (545.23.6), by that of CUDA (12.3), or by both.
  void set_driver(Version version, Version cuda);
};

/// A folder that compiled kernels are kept in.
struct CacheFolder {
  std::string user;
  std::string path;
  std::string write_fault;
  std::string file_system;
  bool noexec = false;
  Strings debris;  ///< Leftover temporaries and incomplete entries.
};

/// The machine that the check runs on.
struct Host {
  bool has_gpu_device = false;  ///< The kernel's driver is there, whatever the libraries say.
  std::string driver_fault;     ///< Why the chosen libcuda would not start.
  std::vector<CacheFolder> caches;
  std::string hip_fault;         ///< Why the chosen libamdhip64 would not start.
  Strings unsupported_amd_gpus;  ///< A sentence on each that Despina does not compile for.
  std::string opencl_fault;      ///< Why there is no loader to ask.
  std::string opencl_crash;      ///< How listing its devices ended the process.
};

enum class Availability : uint8_t {
  kPresent,
  kUnchecked,
  kMissing,
  kForbidden,
  kRetired,
  kUnreachable
};

/// Something that a build of upstream Triton fetches.
struct Download {
  std::string name;
  Strings platforms;
  std::string url;       ///< Where the build would get it.
  std::string location;  ///< Where it was looked for.
  Availability availability = Availability::kUnchecked;
  std::string evidence;
  bool store_is_retired = false;
  std::string switched_off_by;  ///< The variable that keeps the build from fetching it, if any.
  std::string workaround;       ///< What to do by hand if there is none.
};

struct Facts {
  const Inventory& inventory;
  Destination destination;
  /// The variables that a build or a run would see. Null if they have no bearing.
  const Environment* environment = nullptr;
  /// What each framework would choose, if the files are installed here. A host comes with one.
  const Survey* survey = nullptr;
  const Host* host = nullptr;
  std::vector<Download> downloads;
};

/// Collects the findings of one rule.
class Report {
 public:
  Report(std::string_view rule, std::vector<Finding>& findings)
      : rule_(rule), findings_(findings) {}

  void add(Severity severity, std::string message, Strings paths, std::string fix);

  /// One finding for each file, or one for them all if there are many.
  void add_each(Severity severity, const std::vector<Problem>& files, const std::string& fix);

 private:
  std::string_view rule_;
  std::vector<Finding>& findings_;
};

std::vector<Finding> apply_rules(const Facts& facts);
Strings rule_names();

/// Two libraries whose exports would bind to each other's LLVM.
struct LlvmClash {
  const BinaryFile* first;
  const BinaryFile* second;
  size_t shared_symbols;
  std::string example;  ///< Empty if none of the shared names was kept.
};

std::vector<LlvmClash> llvm_clashes(const Inventory& inventory);

/// The outputs of each build of LLVM among the store paths.
std::vector<NodeIds> llvm_builds(const Closure& closure);

namespace rules {

using Rule = void(const Facts& facts, Report& report);

// llvm_copies.cpp and llvm_builds.cpp
Rule duplicate_llvm_libraries, duplicate_llvm_builds;
// platforms.cpp
Rule wrong_architecture, wrong_package_platform, default_triple, missing_target, package_glibc,
    glibc_version, executable_stack;
// packages.cpp
Rule dependency_cycle, broken_tool, missing_libdevice;
// assemblers.cpp
Rule ptx_version, driver_version, unsupported_gpu, ptxas_too_new, shadowed_ptxas,
    missing_blackwell_ptxas, unknown_triton;
// host.cpp
Rule bad_override, missing_driver, stub_driver, missing_compiler, unusable_cache, network_cache,
    damaged_cache;
// other_vendors.cpp
Rule missing_hip, unsupported_amd_gpu, missing_amd_linker, missing_amd_device_library,
    bad_opencl_override, crashing_opencl_driver;
// downloads.cpp
Rule build_downloads, missing_artifact, forbidden_artifact, retired_artifact, unreachable_artifact;

}  // namespace rules
}  // namespace despina::toolchain
