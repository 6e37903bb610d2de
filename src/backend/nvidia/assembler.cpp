#include "backend/nvidia/assembler.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <memory>

#include "backend/gpu.h"
#include "support/cache.h"
#include "support/environment.h"
#include "support/files.h"
#include "toolchain/find.h"
#include "toolchain/text.h"

namespace despina::backend::nvidia {
namespace {

/// A file that lives in memory, so that assembling needs no disk and leaves nothing behind.
class ScratchFile : public support::File {
 public:
  ScratchFile() : File(::memfd_create("despina", MFD_CLOEXEC)) {}

  std::string path() const {
    return "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(descriptor());
  }
};

std::vector<std::string> ptxas_flags(const Code& code) {
  std::vector<std::string> flags = {"--gpu-name=" + code.architecture};
  if (code.line_info) flags.emplace_back("--generate-line-info");
  if (support::environment_flag("DISABLE_PTXAS_OPT")) flags.emplace_back("--opt-level=0");
  if (support::environment_flag("TRITON_DUMP_PTXAS_LOG")) flags.emplace_back("--verbose");
  const std::string extra = support::environment("PTXAS_OPTIONS");
  for (const std::string_view flag : toolchain::split(extra, " \t\r\n")) flags.emplace_back(flag);
  return flags;
}

struct Assembled {
  std::string image;
  std::string report;
};

/// The text was written for the driver, which may be newer than this ptxas. Inline assembly
/// declares all that the driver knows and seldom needs it; ptxas names any instruction that does.
std::string text_for(const std::string& ptxas, const Code& code) {
  constexpr std::string_view kDirective = ".version ";
  if (!code.ptx.starts_with(kDirective)) return code.ptx;
  const toolchain::Version limit = toolchain::probe_ptxas(ptxas).ptx_limit;
  const size_t end = std::min(code.ptx.find('\n'), code.ptx.size());
  const toolchain::Version declared = toolchain::version_after(code.ptx.substr(0, end), kDirective);
  if (!limit.known() || declared <= limit) return code.ptx;
  return std::string(kDirective) + limit.str() + code.ptx.substr(end);
}

Assembled run_ptxas(std::vector<std::string> command, const Code& code) {
  const ScratchFile input;
  const ScratchFile output;
  if (!output || !input.write(text_for(command[0], code)))
    throw ToolError("cannot make a file for ptxas to read");
  command.insert(command.end(), {input.path(), "-o", output.path()});
  const toolchain::ProcessResult result = toolchain::run_process(command);
  std::string image = output.read().value_or("");
  if (result.status != 0 || image.empty()) {
    throw AssemblyError(command[0] + " refused " + code.entry + " (status " +
                        std::to_string(result.status) + "):\n" + result.output);
  }
  if (support::environment_flag("TRITON_DUMP_PTXAS_LOG")) std::fputs(result.output.c_str(), stdout);
  return {std::move(image), result.output};
}

std::string assemble_with(const toolchain::Candidate& ptxas, const Code& code) {
  std::vector<std::string> command = ptxas_flags(code);
  command.insert(command.begin(), ptxas.path);
  support::Hasher key;
  key.add("ptxas").add(ptxas.version.str()).add(code.ptx);
  for (const std::string& word : command) key.add(word);
  return support::cache::load_or_make(key.finish(), [&] { return run_ptxas(command, code).image; });
}

std::string link_with_driver(const Code& code, int device) {
  const CudaCalls& api = driver().cuda();
  const ContextScope scope({driver(), device});
  JitOptions options(code);
  Linker linker = nullptr;
  options.check(api.create_linker(JitOptions::kCount, options.names(), options.values(), &linker));
  const std::unique_ptr<OpaqueLinker, decltype(api.destroy_linker)> owner(linker,
                                                                          api.destroy_linker);
  options.check(api.add_to_linker(linker, JitInput::Ptx, code.ptx.c_str(), code.ptx.size() + 1,
                                  code.entry.c_str(), 0, nullptr, nullptr));
  void* image = nullptr;
  size_t size = 0;
  options.check(api.link(linker, &image, &size));
  return {static_cast<const char*>(image), size};
}

std::optional<int> device_for(const Code& code) {
  return device_with(std::stoi(code.architecture.substr(3)));
}

int driver_optimisation_level() {
  constexpr int kDefaultLevel = 4;
  return support::environment_flag("DISABLE_PTXAS_OPT") ? 0 : kDefaultLevel;
}

/// The driver takes numbers in the place of pointers.
void* as_option(size_t number) {
  return reinterpret_cast<void*>(number);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

std::optional<int> device_with(int capability) {
  if (driver().version() == 0 || driver().device_count() == 0) return std::nullopt;
  if (driver().capability(driver().current_device()) == capability)
    return driver().current_device();
  for (int device = 0; device < driver().device_count(); ++device) {
    if (driver().capability(device) == capability) return device;
  }
  return std::nullopt;
}

int ptx_limit(int capability) {
  const std::string target = "sm_" + std::to_string(capability);
  if (!toolchain::ptxas_is_named(target)) return driver().ptx_limit();
  const toolchain::Search search = toolchain::find_ptxas(target);
  const toolchain::Version limit = toolchain::probe_ptxas(search.require().path).ptx_limit;
  return limit.major * 10 + limit.minor;
}

std::string loadable_image(const Code& code) {
  if (!toolchain::ptxas_is_named(code.architecture)) return code.ptx;
  return assemble_with(toolchain::find_ptxas(code.architecture).require(), code);
}

bool has_ptxas_for(const Code& code) {
  if (toolchain::ptxas_is_named(code.architecture)) return true;
  const toolchain::Search search = toolchain::find_ptxas(code.architecture);
  if (search.winner() == nullptr) return false;
  // A driver loads no cubin from a later major release than its own.
  return driver().version() == 0 || search.winner()->version.major <= driver().version() / 1000;
}

std::string cubin(const Code& code) {
  if (has_ptxas_for(code)) {
    try {
      return assemble_with(toolchain::find_ptxas(code.architecture).require(), code);
    } catch (const AssemblyError&) {
      // A ptxas that was only found may be older than the driver that the text was written for.
      if (toolchain::ptxas_is_named(code.architecture) || !device_for(code)) throw;
    }
  }
  const std::optional<int> device = device_for(code);
  if (!device) return assemble_with(toolchain::find_ptxas(code.architecture).require(), code);
  const support::Digest key = support::Hasher()
                                  .add("driver")
                                  .add(driver().version())
                                  .add(driver_optimisation_level())
                                  .add(code.line_info ? 1 : 0)
                                  .add(code.architecture)
                                  .add(code.ptx)
                                  .finish();
  return support::cache::load_or_make(key, [&] { return link_with_driver(code, *device); });
}

std::string ptxas_report(const Code& code) {
  const toolchain::Search search = toolchain::find_ptxas(code.architecture);
  return run_ptxas({search.require().path, "--gpu-name=" + code.architecture, "--verbose"}, code)
      .report;
}

JitOptions::JitOptions(const Code& code)
    : code_(code),
      log_(8192, '\0'),
      names_{JitOption::ErrorLog, JitOption::ErrorLogSize, JitOption::LineInfo,
             JitOption::OptimisationLevel},
      values_{log_.data(), as_option(log_.size()), as_option(code.line_info ? 1 : 0),
              as_option(driver_optimisation_level())} {}

void JitOptions::check(Result result) const {
  if (result == kSuccess) return;
  const std::string message = "the driver refused " + code_.entry + ": " +
                              driver().describe(result) + "\n" + log_.substr(0, log_.find('\0'));
  if (result == kInvalidPtx) throw AssemblyError(message);
  throw ToolError(message);
}

}  // namespace despina::backend::nvidia
