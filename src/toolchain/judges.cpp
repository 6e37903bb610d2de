#include "toolchain/judges.h"

#include <algorithm>

#include "toolchain/contest.h"
#include "toolchain/paths.h"

namespace despina::toolchain {
namespace {

bool in_stubs_folder(const std::string& path) {
  return base_name(parent_of(real_path(path))) == "stubs";
}

/// Every function of NVIDIA's link stub returns CUDA_ERROR_STUB_LIBRARY (34) at once.
bool returns_stub_error(const ElfFile& library) {
  using namespace std::string_view_literals;
  const std::string bytes = library.code_of("cuInit", 16);
  std::string_view code = bytes;
  if (code.starts_with("\x40\x04\x80\x52\xc0\x03\x5f\xd6")) return true;  // mov w0, #34; ret
  for (const std::string_view prologue : {"\xf3\x0f\x1e\xfa", "\x55\x48\x89\xe5"}) {
    if (code.starts_with(prologue)) code.remove_prefix(prologue.size());
  }
  // mov $34, %eax; then ret, perhaps behind a pop of the frame pointer
  return code.starts_with("\xb8\x22\0\0\0\xc3"sv) || code.starts_with("\xb8\x22\0\0\0\x5d\xc3"sv);
}

}  // namespace

std::string judge_libcuda(Candidate& candidate) {
  const Version version = version_after(base_name(real_path(candidate.path)), ".so.");
  if (version.major >= 100) candidate.version = version;
  const OpenFile file(candidate.path);
  const ElfFile library(file.bytes());
  if (std::string fault = library_fault(library, {"cuInit"}); !fault.empty()) return fault;
  if (in_stubs_folder(candidate.path) || returns_stub_error(library)) {
    return std::string(kStubDriver);
  }
  return "";
}

std::string judge_nvrtc(Candidate& candidate) {
  const Version named = version_after(base_name(real_path(candidate.path)), ".so.");
  const Version of_builtins = version_after(base_name(nvrtc_builtins(candidate.path)), ".so.");
  candidate.version = std::max(named, of_builtins);
  if (in_stubs_folder(candidate.path)) return "is a link stub";
  const OpenFile file(candidate.path);
  return library_fault(ElfFile(file.bytes()), {"nvrtcCompileProgram", "nvrtcGetPTX"});
}

std::string judge_nvvm(Candidate& candidate) {
  const OpenFile file(candidate.path);
  return library_fault(ElfFile(file.bytes()), {"nvvmCompileProgram"});
}

std::string judge_libdevice(Candidate& candidate) {
  const std::string magic = OpenFile(candidate.path).bytes().head(4);
  return magic == "BC\xc0\xde" || magic == "\xde\xc0\x17\x0b" ? "" : "is not LLVM bitcode";
}

std::string judge_ptxas(Candidate& candidate) {
  candidate.version = probe_ptxas(candidate.path).release;
  return "";
}

}  // namespace despina::toolchain
