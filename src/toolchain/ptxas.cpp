#include "toolchain/ptxas.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "toolchain/cuda_releases.h"
#include "toolchain/elf.h"
#include "toolchain/paths.h"
#include "toolchain/process.h"

namespace despina::toolchain {
namespace {

constexpr std::string_view kBanner = "Cuda compilation tools, release ";
constexpr int kProbeSeconds = 30;

Strings targets_in_help(std::string_view help) {
  Strings targets;
  for (const std::string_view quoted : split(after(help, "--gpu-name"), "'")) {
    const bool is_target =
        quoted.starts_with("sm_") && capability_of(quoted) != 0 && !contains(quoted, " ");
    if (is_target && std::find(targets.begin(), targets.end(), quoted) == targets.end()) {
      targets.emplace_back(quoted);
    }
  }
  return targets;
}

Ptxas ask(const std::string& path) {
  Process version({path, "--version"});
  Process help({path, "--help"});
  // Every release refuses this with a message that quotes the highest version it accepts.
  Process limit({path, "--input-as-string", ".version 99.9", "--output-file", "/dev/null"});

  const ProcessResult banner = version.wait(kProbeSeconds);
  const Version release = version_after(banner.output, "release ");
  if (banner.status != 0 || !release.known()) {
    throw ToolError(concat({path, " does not answer --version as ptxas does (status ",
                            std::to_string(banner.status), "): ", until(banner.output, "\n")}));
  }
  Ptxas ptxas = ptxas_of_release(path, std::max(release, release_in_banner(banner.output)));
  if (Strings listed = targets_in_help(help.wait(kProbeSeconds).output); !listed.empty()) {
    ptxas.targets = std::move(listed);
  }
  const Version quoted = version_after(limit.wait(kProbeSeconds).output, "current version is '");
  if (quoted.known()) ptxas.ptx_limit = quoted;
  return ptxas;
}

/// Changes whenever the file does.
std::string stamp_of(const std::string& path) {
  struct stat status {};
  ::stat(path.c_str(), &status);
  return join({path, std::to_string(status.st_ino), std::to_string(status.st_size),
               std::to_string(status.st_ctim.tv_sec), std::to_string(status.st_ctim.tv_nsec)},
              " ");
}

}  // namespace

bool Ptxas::knows(std::string_view target) const {
  return std::find(targets.begin(), targets.end(), target) != targets.end();
}

std::string program_fault(const std::string& path) {
  if (std::string fault = file_fault(path); !fault.empty()) return fault;
  struct stat status {};
  ::stat(path.c_str(), &status);
  if (status.st_size == 0) return "is empty";
  if ((status.st_mode & 0111) == 0) return std::string(kLostRunBit);
  if (::access(path.c_str(), X_OK) != 0) {
    return "is not executable for this user, or lies on a noexec mount";
  }
  try {
    const OpenFile file(path);
    if (!ElfFile::has_magic(file.bytes().head(4))) return "";
    const Machine machine = ElfFile(file.bytes()).machine();
    if (machine == host_machine()) return "";
    return concat({"is built for ", name_of(machine), ", and this is ", name_of(host_machine())});
  } catch (const BadFile& error) {
    return error.what();
  }
}

Version release_in_banner(std::string_view text) {
  const size_t found = find_bytes(text, kBanner);
  if (found == std::string_view::npos) return {};
  const std::string_view numbers = text.substr(found + kBanner.size(), 32);
  const Version full = version_after(numbers, ", V");
  return full.known() ? full : Version::parse(numbers).value_or(Version{});
}

Version read_tool_release(const FileRange& file) {
  Version release;
  file.scan([&release](std::string_view piece) {
    // A banner cut short at the end of one piece comes whole in the next.
    release = std::max(release, release_in_banner(piece));
    return release.patch == 0;
  });
  return release;
}

Ptxas ptxas_of_release(std::string path, Version release) {
  return {std::move(path), release, ptx_limit_of(release), targets_of(release)};
}

Ptxas read_ptxas(const std::string& path) {
  try {
    const Version release = read_tool_release(OpenFile(path).bytes());
    if (!release.known()) throw BadFile("does not say which CUDA release it is from");
    return ptxas_of_release(path, release);
  } catch (const BadFile& error) {
    throw ToolError(concat({path, " ", error.what()}));
  }
}

Ptxas probe_ptxas(const std::string& path) {
  if (const std::string fault = program_fault(path); !fault.empty()) {
    throw ToolError(concat({path, " ", fault}));
  }
  static std::mutex mutex;
  static std::map<std::string, Ptxas> answers;
  const std::string stamp = stamp_of(path);
  {
    const std::lock_guard lock(mutex);
    if (const auto known = answers.find(stamp); known != answers.end()) return known->second;
  }
  Ptxas ptxas = ask(path);
  const std::lock_guard lock(mutex);
  answers.emplace(stamp, ptxas);
  return ptxas;
}

}  // namespace despina::toolchain
