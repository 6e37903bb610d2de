// Whether this machine can reach its AMD GPUs through HIP, and Intel's through OpenCL.

#include "toolchain/rules/rules.h"

namespace despina::toolchain {
namespace {

/// Null unless the machine has an AMD GPU that Despina compiles for.
const Search* hip_search(const Facts& facts) {
  if (facts.host == nullptr || facts.survey->amd_processors.empty()) return nullptr;
  return facts.survey->search("Despina", "libamdhip64");
}

/// Null if the tool was found, or if another rule reports the variable that names a bad one.
const Search* failed(const Survey& survey, std::string_view tool) {
  const Search* search = survey.search("Despina", tool);
  return search->winner() == nullptr && !search->bad_override ? search : nullptr;
}

/// Whether kernels for AMD's GPUs would be run, and be built without comgr.
bool needs_llvm_for_amd(const Facts& facts) {
  const Search* hip = hip_search(facts);
  return hip != nullptr && hip->winner() != nullptr && failed(*facts.survey, "comgr") != nullptr;
}

std::string or_install_comgr(const Search& search) {
  return search.remedy + " ROCm's comgr would do instead.";
}

}  // namespace

void rules::missing_hip(const Facts& facts, Report& report) {
  const Search* hip = hip_search(facts);
  if (hip == nullptr || hip->bad_override) return;
  const Survey& survey = *facts.survey;
  const std::string gpus = join(survey.amd_processors, " and ");
  if (hip->winner() == nullptr) {
    if (survey.environment.variable("TRITON_LIBHIP_PATH") == "none") return;
    // The card may be there only to drive a display.
    report.add(Severity::kWarning,
               concat({"the kernel lists a ", gpus, ", but no usable libamdhip64 was found"}), {},
               hip->remedy);
  } else if (!facts.host->hip_fault.empty()) {
    report.add(Severity::kError,
               concat({"the kernel lists a ", gpus, ", but ", facts.host->hip_fault}),
               {hip->winner()->path},
               "See that this user may open /dev/kfd and /dev/dri (the render group, or a "
               "container's --device), and that this release of ROCm knows the GPU.");
  }
}

void rules::unsupported_amd_gpu(const Facts& facts, Report& report) {
  if (facts.host == nullptr) return;
  for (const std::string& reason : facts.host->unsupported_amd_gpus) {
    report.add(Severity::kInfo, reason, {}, "");
  }
  if (!needs_llvm_for_amd(facts)) return;
  for (const std::string& processor : facts.survey->amd_processors) {
    const Search* llvm = failed(*facts.survey, "LLVM for " + processor);
    if (llvm == nullptr) continue;
    Strings losers;
    Strings paths;
    for (const Candidate& candidate : llvm->candidates) {
      losers.push_back(candidate.path + " " + candidate.why_lost);
      paths.push_back(candidate.path);
    }
    report.add(
        Severity::kError,
        concat({"no LLVM here knows ", processor, losers.empty() ? "" : ": ", abridge(losers)}),
        paths, or_install_comgr(*llvm));
  }
}

void rules::missing_amd_linker(const Facts& facts, Report& report) {
  if (!needs_llvm_for_amd(facts)) return;
  if (const Search* linker = failed(*facts.survey, "ld.lld")) {
    report.add(Severity::kError, "no usable ld.lld was found to link kernels for AMD's GPUs", {},
               or_install_comgr(*linker));
  }
}

void rules::missing_amd_device_library(const Facts& facts, Report& report) {
  if (!needs_llvm_for_amd(facts)) return;
  if (const Search* library = failed(*facts.survey, "ROCm device library")) {
    report.add(Severity::kWarning,
               "ROCm's device library was not found, so kernels that call libdevice will fail", {},
               or_install_comgr(*library));
  }
}

void rules::bad_opencl_override(const Facts& facts, Report& report) {
  if (facts.host == nullptr || facts.host->opencl_fault.empty()) return;
  const std::string named(facts.survey->environment.variable("DESPINA_OPENCL"));
  if (named.empty()) return;
  report.add(Severity::kError,
             concat({"DESPINA_OPENCL names no usable loader: ",
                     facts.host->opencl_fault.substr(0, facts.host->opencl_fault.find(". "))}),
             {named}, "Point it at a libOpenCL.so.1, or unset it.");
}

void rules::crashing_opencl_driver(const Facts& facts, Report& report) {
  if (facts.host == nullptr || facts.host->opencl_crash.empty()) return;
  report.add(Severity::kWarning,
             "a process that lists OpenCL's devices " + facts.host->opencl_crash, {},
             "Reinstall the drivers in /etc/OpenCL/vendors, or choose with OCL_ICD_VENDORS.");
}

}  // namespace despina::toolchain
