#include "backend/amd/code.h"

#include <ftw.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>

#include "backend/amd/comgr.h"
#include "backend/amd/self_tests.h"
#include "backend/libllvm.h"
#include "backend/resources.h"
#include "emit/amdgpu.h"
#include "ir/wave_mma.h"
#include "support/cache.h"
#include "support/environment.h"
#include "support/files.h"
#include "support/record.h"
#include "toolchain/find_rocm.h"
#include "toolchain/paths.h"

namespace despina::backend::amd {
namespace {

using toolchain::Candidate;
using toolchain::Search;

std::string serialised(const Code& code) {
  std::string record;
  for (const std::string* text : {&code.processor, &code.llvm, &code.entry, &code.shared_uses}) {
    support::put_field(record, *text);
  }
  for (const int number : {code.threads, code.shared_bytes}) support::put_number(record, number);
  support::put_number(record, code.paths);
  support::put_number(record, std::ssize(code.parameter_types));
  for (const ir::Scalar type : code.parameter_types)
    support::put_number(record, static_cast<int64_t>(type));
  return record;
}

Code deserialised(std::string_view record) {
  Code code;
  for (std::string* text : {&code.processor, &code.llvm, &code.entry, &code.shared_uses}) {
    *text = support::take_field(record);
  }
  for (int* number : {&code.threads, &code.shared_bytes})
    *number = support::take_number<int>(record);
  code.paths = support::take_number<Paths>(record);
  code.parameter_types.resize(support::take_number<size_t>(record));
  for (ir::Scalar& type : code.parameter_types) type = support::take_number<ir::Scalar>(record);
  return code;
}

std::string cached(std::string_view text, LlvmOutput output, const std::vector<std::string>& tools,
                   const std::function<std::string()>& make) {
  support::Hasher key =
      support::cache::key_for_this_build(output == LlvmOutput::Object ? "hsaco" : "amdgcn");
  for (const std::string& tool : tools) key.add(identity_of(tool));
  return support::cache::load_or_make(key.add(text).finish(), make);
}

// ---- Without comgr ----

/// The same module for an LLVM that lacks one of its functions, or rounds it badly.
std::string for_release(std::string text, int major, const Target& target) {
  struct Respelling {
    int first_good_release;
    std::string_view from;
    std::string_view to;
  };
  static constexpr Respelling kRespellings[] = {
      {17, "@llvm.amdgcn.exp2.f32(", "@llvm.exp2.f32("},
      {18, "@llvm.sqrt.f32(", "@__ocml_sqrt_f32("},
      {18, "@llvm.sqrt.f64(", "@__ocml_sqrt_f64("},
  };
  const bool had_library = emit::calls_amd_device_library(text);
  for (const auto& [first_good_release, from, to] : kRespellings) {
    if (major >= first_good_release) continue;
    std::string changed;
    size_t start = 0;
    for (size_t at = 0; (at = text.find(from, start)) != std::string::npos;) {
      changed.append(text, start, at - start).append(to);
      start = at + from.size();
    }
    text = changed.append(text, start);
  }
  if (!had_library && emit::calls_amd_device_library(text)) {
    text += emit::amd_device_library_settings(target);
  }
  return text;
}

/// ld.lld renames its output into place, so a file in memory will not do.
class TemporaryFolder {
 public:
  TemporaryFolder() : path_(support::environment("TMPDIR")) {
    path_ = (path_.empty() ? "/tmp" : path_) + "/despina-XXXXXX";
    if (::mkdtemp(path_.data()) == nullptr) {
      throw ToolError("cannot make " + path_ + ": " + toolchain::error_text(errno));
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    const auto remove = [](const char* path, const struct stat*, int, FTW*) {
      return std::remove(path);
    };
    ::nftw(path_.c_str(), remove, 1, FTW_DEPTH | FTW_PHYS);
  }

  std::string file(std::string_view name) const { return toolchain::join_path(path_, name); }

 private:
  std::string path_;
};

std::string linked(const std::string& linker, const std::string& relocatable) {
  const TemporaryFolder folder;
  const std::string input = folder.file("kernel.o");
  const std::string output = folder.file("kernel.hsaco");
  if (!support::publish_file(input, relocatable)) throw ToolError("cannot write " + input);
  const toolchain::ProcessResult result =
      toolchain::run_process({linker, "-shared", "--no-undefined", input, "-o", output});
  std::string object = support::read_file(output).value_or("");
  if (result.status != 0 || object.empty()) {
    throw ToolError(linker + " could not link the kernel:\n" + result.output);
  }
  return object;
}

std::string compile_without_comgr(const Code& source, LlvmOutput output, const Search& comgr) {
  const auto require = [&](const Search& search) {
    if (search.winner() != nullptr) return *search.winner();
    throw ToolError(search.explain() + "\nROCm's comgr would do instead, but " + comgr.explain());
  };
  const Candidate llvm = require(toolchain::find_amd_llvm(source.processor));
  const std::string text =
      for_release(source.llvm, llvm.version.major, amd_target(source.processor));
  LlvmJob job{.text = text,
              .backend = "AMDGPU",
              .triple = emit::kAmdTriple,
              .processor = source.processor,
              .output = output,
              .passes = "default<O3>"};
  if (emit::calls_amd_device_library(text)) {
    const std::string ocml = require(toolchain::find_ocml()).path;
    job.libraries = {ocml, toolchain::join_path(toolchain::parent_of(ocml), "ockl.bc")};
  }
  std::vector<std::string> tools = job.libraries;
  tools.push_back(llvm.path);
  return cached(text, output, tools, [&] {
    if (output == LlvmOutput::Listing) return compile_with_llvm(llvm.path, job);
    const Candidate linker = require(toolchain::find_lld());
    return linked(linker.path, compile_with_llvm(llvm.path, job));
  });
}

std::string compile(const Code& source, LlvmOutput output) {
  require_shared_memory(source.shared_bytes, amd_target(source.processor).shared_limit,
                        source.shared_uses);
  const Search comgr = toolchain::find_comgr();
  if (comgr.winner() == nullptr && !comgr.bad_override) {
    return compile_without_comgr(source, output, comgr);
  }
  const std::string& path = comgr.require().path;
  return cached(source.llvm, output, {path},
                [&] { return compile_with_comgr(path, source.llvm, source.processor, output); });
}

Paths paths_taken(const ir::Function& threads, const Target& target) {
  using ir::Opcode;
  Paths paths = 0;
  if (std::ranges::any_of(threads.parameters, &ir::Parameter::is_near))
    paths |= only(Path::BufferLoads);
  ir::walk(threads.body, [&](const ir::Op& op) {
    const auto note = [&](ir::Scalar scalar) {
      paths |= target.amd.has_fp8(scalar) ? only(Path::Fp8) : 0;
    };
    if (op.code == Opcode::CpAsync || op.code == Opcode::LoadTransposed)
      paths |= only(Path::WaveCopies);
    if (op.code == Opcode::BufferPtr) paths |= only(Path::BufferLoads);
    if (op.code == Opcode::ConvertPair || op.code == Opcode::WidenPair)
      note(op.attribute<ir::Scalar>(0));
    if (op.code == Opcode::FConvert) {
      for (const ir::Value value : {op.operands[0], op.result()}) note(threads.scalar(value));
    }
    if (op.code == Opcode::WidenToBf16) paths |= only(Path::BlockScales);
    if (op.code != Opcode::WaveMma) return;
    const ir::WaveProduct product(threads, op);
    paths |= only(Path::MatrixCore) | (product.a.scale ? only(Path::BlockScales) : 0);
    note(product.a.element);
  });
  return paths & paths_of(target);
}

Code cached_code(const Program& program, const Target& target) {
  const auto generate = [&] {
    return serialised(code_of_threads(program.threads(target), target, program.options()));
  };
  support::Hasher key;
  key.add("amdgpu").add(support::hex(program.digest())).add(target.processor).add(paths_of(target));
  return deserialised(support::cache::load_or_make(key.finish(), generate));
}

}  // namespace

std::string identity_of(const std::string& path) {
  struct stat status {};
  ::stat(path.c_str(), &status);
  return path + " " + std::to_string(status.st_size) + " " + std::to_string(status.st_mtime);
}

std::string identity_of_compiler(std::string_view processor) {
  const Search comgr = toolchain::find_comgr();
  const Search chosen = comgr.winner() != nullptr ? comgr : toolchain::find_amd_llvm(processor);
  return chosen.winner() != nullptr ? identity_of(chosen.winner()->path) : "";
}

Target usable_target(std::string_view processor) {
  return without(amd_target(processor), hip_self_tests().withheld_paths(std::string(processor)));
}

Code code_of_threads(ir::Function threads, const Target& target, const Options& options) {
  Code code{.processor = std::string(target.processor),
            .threads = threads.threads,
            .shared_bytes = threads.shared_bytes(),
            .shared_uses = describe_shared_memory(threads),
            .paths = paths_taken(threads, target)};
  for (const ir::Value argument : threads.body.arguments) {
    code.parameter_types.push_back(threads.scalar(argument));
  }
  emit::Amdgpu module = emit::amdgpu(std::move(threads), target, options);
  code.llvm = std::move(module.text);
  code.entry = std::move(module.entry);
  return code;
}

Code code_of(const Program& program, std::string_view processor, bool may_try_paths) {
  if (!may_try_paths && program.tiles().level() == ir::Level::Tile) {
    return cached_code(program, without(amd_target(processor), kAllPaths));
  }
  for (;;) {
    const Target target = usable_target(processor);
    Code code = cached_code(program, target);
    failing_paths(processor, code.paths);
    // A path also goes with one that it builds on.
    if ((code.paths & ~paths_of(usable_target(processor))) == 0) return code;
  }
}

std::string object_of(const Code& source) {
  return compile(source, LlvmOutput::Object);
}

std::string assembly_of(const Code& source) {
  return compile(source, LlvmOutput::Listing);
}

}  // namespace despina::backend::amd
