#pragma once

// How Despina finds the outside tools that it uses. A search loads nothing into this process and
// never throws for a tool that is absent or unfit: it lists each candidate and why it lost.

#include <string>
#include <string_view>
#include <vector>

#include "toolchain/version.h"

namespace despina::toolchain {

struct Candidate {
  std::string path;
  std::string origin;    ///< The rule that named it, such as "LD_LIBRARY_PATH".
  std::string why_lost;  ///< Empty for the winner alone.
  Version version;       ///< Unknown if the search stopped before reading it.
};

struct Search {
  std::string tool;
  std::vector<Candidate> candidates;  ///< In order of preference.
  std::string remedy;                 ///< What to do when there is no winner.
  /// A variable names a file that is unfit. No other candidate may stand in for it.
  bool bad_override = false;

  /// Null when nothing is fit.
  const Candidate* winner() const;
  /// The winner, or ToolError with `explain()`.
  const Candidate& require() const;
  /// The outcome, a line for each candidate, and the remedy if there is no winner.
  std::string explain() const;
};

/// Where a search looks. Tests and `despina doctor --python` describe other environments with it.
struct Environment {
  std::vector<std::string> variables;        ///< "NAME=value", as in `environ`.
  std::vector<std::string> package_folders;  ///< Python's `sys.path`, for pip's `nvidia` wheels.
  std::string prefix;                        ///< Python's `sys.prefix`, for conda's packages.
  std::string root;                          ///< Put before fixed paths such as /usr/lib.
  bool this_process = false;                 ///< Libraries that are loaded already count first.
  bool runs_nothing = false;                 ///< A framework's ptxas is read, not asked.
  bool exhaustive = false;                   ///< Go on past the winner and judge every candidate.

  /// This process, as it is now. Searches in it stop at the winner.
  static Environment current();

  /// Empty when unset.
  std::string_view variable(std::string_view name) const;
};

/// Tells `Environment::current` about the Python interpreter. The extension calls it on import.
void set_python_folders(std::vector<std::string> package_folders, std::string prefix);

// No search remembers its result; keep it if you need it twice. Pass the winner's path to dlopen.

/// NVIDIA's driver library, never a link stub. Overrides: DESPINA_LIBCUDA (a file, or "none"),
/// then TRITON_LIBCUDA_PATH (a folder). The version is the driver's (580.65.6) if its name says.
Search find_libcuda(const Environment& environment = Environment::current());

/// AMD's HIP runtime, libamdhip64, of release 6 or 7. Override: TRITON_LIBHIP_PATH (a file, or
/// "none"). The version is HIP's, if the file's name or soname says.
Search find_hip(const Environment& environment = Environment::current());

/// NVRTC. Override: DESPINA_NVRTC (a file, or "none"). The version is CUDA's. NVRTC opens its
/// `libnvrtc-builtins` by bare name, so load `nvrtc_builtins(path)` first unless that is empty.
Search find_nvrtc(const Environment& environment = Environment::current());
std::string nvrtc_builtins(const std::string& nvrtc_path);

/// Override: DESPINA_NVVM (a file, or "none").
Search find_nvvm(const Environment& environment = Environment::current());

/// libdevice.10.bc. Overrides: DESPINA_LIBDEVICE (a file, or "none"), TRITON_LIBDEVICE_PATH.
Search find_libdevice(const Environment& environment = Environment::current());

/// What an assembler says of itself.
struct Ptxas {
  std::string path;
  Version release;                   ///< 12.4.99
  Version ptx_limit;                 ///< 8.4
  std::vector<std::string> targets;  ///< "sm_80", "sm_90a", ...

  bool knows(std::string_view target) const;
};

/// Runs the program to ask it, once for each version of the file. Throws ToolError if it is
/// missing, cannot run or is no ptxas.
Ptxas probe_ptxas(const std::string& path);

/// Whether the user chose an assembler (TRITON_PTXAS_PATH, or TRITON_PTXAS_BLACKWELL_PATH for
/// targets from sm_90 on). Reads only the variables.
bool ptxas_is_named(std::string_view target = "",
                    const Environment& environment = Environment::current());

/// The named assembler, else the first that runs and knows `target` (any, if that is empty).
Search find_ptxas(std::string_view target = "",
                  const Environment& environment = Environment::current());

struct ProcessResult {
  int status = 0;      ///< The exit code, or 128 plus the signal that ended it.
  std::string output;  ///< Standard output and standard error together.
};

/// Runs a program without a shell. Throws ToolError if it cannot start or outlasts the limit.
ProcessResult run_process(const std::vector<std::string>& arguments, int limit_seconds = 600);

struct LlvmNeeds {
  int lowest_major = 15;
  /// Functions that it must export. A target shows as "LLVMInitializeX86Target". An entry of the
  /// form "A|B" is met by either.
  std::vector<std::string> symbols;
};

/// The newest shared libLLVM for this processor that meets `needs`, judged from its headers and
/// symbol table; one that this process has loaded already comes first.
/// Override: DESPINA_LLVM (a file, or "none"). At least the winner's major version is known.
Search find_llvm(const LlvmNeeds& needs = {},
                 const Environment& environment = Environment::current());

}  // namespace despina::toolchain
