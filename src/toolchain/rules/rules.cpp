#include "toolchain/rules/rules.h"

#include <array>

#include "toolchain/cuda_releases.h"

namespace despina::toolchain {
namespace {

constexpr size_t kMostSeparateFiles = 12;

void bad_input(const Facts& facts, Report& report) {
  for (const Problem& problem : facts.inventory.problems) {
    report.add(Severity::kWarning, problem.path + " " + problem.fault, {problem.path},
               "Replace or remove it; it could not be checked in full.");
  }
}

/// Such as 545.23.06.
std::string as_nvidia_writes(Version driver) {
  std::string text = std::to_string(driver.major);
  for (const int part : {driver.minor, driver.patch}) {
    if (part != 0) text += concat({part < 10 ? ".0" : ".", std::to_string(part)});
  }
  return text;
}

struct Row {
  std::string_view name;
  rules::Rule* check;
};

constexpr std::array kRules = std::to_array<Row>({
    {"bad-input", bad_input},
    {"duplicate-llvm", rules::duplicate_llvm_builds},
    {"duplicate-llvm", rules::duplicate_llvm_libraries},
    {"wrong-architecture", rules::wrong_package_platform},
    {"wrong-architecture", rules::wrong_architecture},
    {"default-triple", rules::default_triple},
    {"missing-target", rules::missing_target},
    {"glibc-version", rules::package_glibc},
    {"glibc-version", rules::glibc_version},
    {"executable-stack", rules::executable_stack},
    {"dependency-cycle", rules::dependency_cycle},
    {"broken-tool", rules::broken_tool},
    {"broken-tool", rules::bad_override},
    {"broken-tool", rules::missing_blackwell_ptxas},
    {"broken-tool", rules::bad_opencl_override},
    {"missing-libdevice", rules::missing_libdevice},
    {"missing-libdevice", rules::missing_amd_device_library},
    {"ptx-version", rules::ptx_version},
    {"driver-version", rules::driver_version},
    {"unsupported-gpu", rules::unsupported_gpu},
    {"unsupported-gpu", rules::unsupported_amd_gpu},
    {"ptxas-too-new", rules::ptxas_too_new},
    {"unknown-release", rules::unknown_triton},
    {"shadowed-ptxas", rules::shadowed_ptxas},
    {"missing-driver", rules::missing_driver},
    {"missing-driver", rules::missing_hip},
    {"missing-driver", rules::crashing_opencl_driver},
    {"stub-driver", rules::stub_driver},
    {"missing-compiler", rules::missing_compiler},
    {"missing-compiler", rules::missing_amd_linker},
    {"unusable-cache", rules::unusable_cache},
    {"network-cache", rules::network_cache},
    {"damaged-cache", rules::damaged_cache},
    {"build-downloads", rules::build_downloads},
    {"missing-artifact", rules::missing_artifact},
    {"forbidden-artifact", rules::forbidden_artifact},
    {"retired-artifact", rules::retired_artifact},
    {"unreachable-artifact", rules::unreachable_artifact},
});

}  // namespace

void Destination::set_driver(Version version, Version cuda) {
  driver_cuda = cuda.known() ? cuda.without_patch() : cuda_of_driver(version);
  const std::string release = "CUDA " + driver_cuda.str();
  driver_name = version.known() ? concat({"driver ", as_nvidia_writes(version), " (", release, ")"})
                                : "the driver for " + release;
}

void Report::add(Severity severity, std::string message, Strings paths, std::string fix) {
  findings_.push_back(
      {std::string(rule_), severity, std::move(message), std::move(paths), std::move(fix)});
}

void Report::add_each(Severity severity, const std::vector<Problem>& files,
                      const std::string& fix) {
  if (files.size() <= kMostSeparateFiles) {
    for (const Problem& file : files) add(severity, file.path + " " + file.fault, {file.path}, fix);
    return;
  }
  Strings paths;
  for (const Problem& file : files) paths.push_back(file.path);
  std::string message =
      concat({files[0].path, " ", files[0].fault, "; ", std::to_string(files.size() - 1),
              " more have the same kind of fault (--json lists them)"});
  add(severity, std::move(message), std::move(paths), fix);
}

std::vector<Finding> apply_rules(const Facts& facts) {
  std::vector<Finding> findings;
  for (const Row& row : kRules) {
    Report report(row.name, findings);
    row.check(facts, report);
  }
  return findings;
}

Strings rule_names() {
  Strings names;
  for (const Row& row : kRules) {
    if (names.empty() || names.back() != row.name) names.emplace_back(row.name);
  }
  return names;
}

}  // namespace despina::toolchain
