#include "backend/nvidia/lift.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <memory>

#include "despina/error.h"
#include "support/cache.h"
#include "support/files.h"
#include "toolchain/find.h"

namespace despina::backend::nvidia {
namespace {

using emit::kLiftedName;
using emit::Signature;
using ir::Scalar;

/// One of NVIDIA's compilers. It stays loaded, as they do not all survive being closed. Both have
/// functions that return zero for success, and take their program as an opaque pointer.
class Compiler {
 public:
  explicit Compiler(const std::string& path)
      : path_(path), handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) {
      throw ToolError("cannot load " + path + ": " + dlerror());  // NOLINT(concurrency-mt-unsafe)
    }
  }

  template <typename... Arguments>
  int call(const std::string& name, Arguments... arguments) const {
    void* const symbol = dlsym(handle_, name.c_str());
    if (symbol == nullptr) throw ToolError(path_ + " has no function " + name);
    return reinterpret_cast<int (*)(Arguments...)>(symbol)(arguments...);
  }

  template <typename... Arguments>
  void require(const std::string& name, Arguments... arguments) const {
    const int status = call(name, arguments...);
    if (status == 0) return;
    throw ToolError(name + " of " + path_ + " failed with error " + std::to_string(status));
  }

  /// Reads text through a pair of functions: `getter` and the same with "Size" after it.
  std::string read(const std::string& getter, void* program) const {
    size_t size = 0;
    require(getter + "Size", program, &size);
    std::string text(size, '\0');
    require(getter, program, text.data());
    text.resize(std::min(text.find('\0'), size));
    return text;
  }

  /// Destroys the program, through the function `name`, when the result goes.
  auto owning(void*& program, const char* name) const {
    const auto destroy = [this, name](void** owned) { call(name, owned); };
    return std::unique_ptr<void*, decltype(destroy)>(&program, destroy);
  }

 private:
  std::string path_;
  void* handle_;
};

enum class Language : uint8_t { Cuda, Llvm };

std::string type_name(Scalar scalar, Language language) {
  const bool is_cuda = language == Language::Cuda;
  switch (scalar) {
    case Scalar::I32: return is_cuda ? "int" : "i32";
    case Scalar::I64: return is_cuda ? "long long" : "i64";
    case Scalar::F32: return "float";
    case Scalar::F64: return "double";
    default:
      throw CompileError("libdevice takes and gives i32, i64, f32 and f64, not " +
                         std::string(ir::name_of(scalar)));
  }
}

/// Such as "(float a0, int a1)", or without the types.
std::string parameter_list(const Signature& signature, Language language, bool typed = true) {
  std::string list;
  for (size_t i = 0; i < signature.operands.size(); ++i) {
    if (i != 0) list += ", ";
    if (typed) list += type_name(signature.operands[i], language);
    list += (language == Language::Cuda ? " a" : " %a") + std::to_string(i);
  }
  return "(" + list + ")";
}

[[noreturn]] void refused(const Signature& signature, const std::string& log) {
  throw CompileError("libdevice's '" + signature.name + parameter_list(signature, Language::Cuda) +
                     "' did not compile:\n" + log);
}

std::string lift_with_nvrtc(const std::string& path, const Signature& signature) {
  const std::string head = "extern \"C\" __device__ " + type_name(signature.result, Language::Cuda);
  const std::string parameters = parameter_list(signature, Language::Cuda);
  const std::string callee = " __nv_" + signature.name;
  const std::string source = head + callee + parameters + ";\n" + head + " " +
                             std::string(kLiftedName) + parameters + " { return" + callee +
                             parameter_list(signature, Language::Cuda, false) + "; }\n";

  if (const std::string builtins = toolchain::nvrtc_builtins(path); !builtins.empty()) {
    const Compiler loaded_first(builtins);
  }
  const Compiler nvrtc(path);
  void* program = nullptr;
  nvrtc.require("nvrtcCreateProgram", &program, source.c_str(), "lifted.cu", 0, nullptr, nullptr);
  const auto owner = nvrtc.owning(program, "nvrtcDestroyProgram");
  // Without relocatable code, a function that no kernel calls is dropped.
  const std::array options = {"-arch=compute_80", "-rdc=true"};
  if (nvrtc.call("nvrtcCompileProgram", program, int{options.size()}, options.data()) != 0) {
    refused(signature, nvrtc.read("nvrtcGetProgramLog", program));
  }
  return nvrtc.read("nvrtcGetPTX", program);
}

std::string llvm_wrapper(const Signature& signature, int major_version) {
  const std::string result = type_name(signature.result, Language::Llvm);
  const std::string parameters = parameter_list(signature, Language::Llvm);
  const std::string callee = result + " @__nv_" + signature.name + parameters;
  return "target datalayout = \"e-p:64:64:64-i1:8:8-i8:8:8-i16:16:16-i32:32:32-i64:64:64-"
         "i128:128:128-f32:32:32-f64:64:64-v16:16:16-v32:32:32-v64:64:64-v128:128:128-n16:32:64\"\n"
         "target triple = \"nvptx64-nvidia-cuda\"\n"
         "declare " +
         callee +
         "\n"
         "define " +
         result + " @" + std::string(kLiftedName) + parameters +
         " {\n"
         "  %result = call " +
         callee +
         "\n"
         "  ret " +
         result +
         " %result\n"
         "}\n"
         "!nvvmir.version = !{!0}\n"
         "!0 = !{i32 " +
         std::to_string(major_version) + ", i32 0}\n";
}

std::string lift_with_nvvm(const std::string& path, const std::string& libdevice_path,
                           const Signature& signature) {
  const std::optional<std::string> libdevice = support::read_file(libdevice_path);
  if (!libdevice) throw ToolError("cannot read " + libdevice_path);
  const Compiler nvvm(path);
  int major = 0;
  int unused = 0;
  nvvm.require("nvvmIRVersion", &major, &unused, &unused, &unused);
  const std::string source = llvm_wrapper(signature, major);

  void* program = nullptr;
  nvvm.require("nvvmCreateProgram", &program);
  const auto owner = nvvm.owning(program, "nvvmDestroyProgram");
  nvvm.require("nvvmAddModuleToProgram", program, source.data(), source.size(), "lifted");
  nvvm.require("nvvmLazyAddModuleToProgram", program, libdevice->data(), libdevice->size(),
               "libdevice");
  const std::array options = {"-arch=compute_80"};
  if (nvvm.call("nvvmCompileProgram", program, int{options.size()}, options.data()) != 0) {
    refused(signature, nvvm.read("nvvmGetProgramLog", program));
  }
  return nvvm.read("nvvmGetCompiledResult", program);
}

support::Digest cache_key(const Signature& signature, const toolchain::Candidate& tool) {
  support::Hasher key = support::cache::key_for_this_build("libdevice");
  key.add(tool.path).add(tool.version.str()).add(signature.name);
  key.add(type_name(signature.result, Language::Llvm));
  return key.add(parameter_list(signature, Language::Llvm)).finish();
}

}  // namespace

std::string lift(const Signature& signature) {
  const auto is_plain = [](char c) {
    return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  };
  if (!std::ranges::all_of(signature.name, is_plain)) {
    throw CompileError("libdevice has no function '" + signature.name + "'");
  }

  const toolchain::Search nvrtc = toolchain::find_nvrtc();
  if (nvrtc.winner() != nullptr || nvrtc.bad_override) {
    const toolchain::Candidate& tool = nvrtc.require();
    return support::cache::load_or_make(cache_key(signature, tool),
                                        [&] { return lift_with_nvrtc(tool.path, signature); });
  }
  const toolchain::Search nvvm = toolchain::find_nvvm();
  const toolchain::Search libdevice = toolchain::find_libdevice();
  if (nvvm.winner() == nullptr || libdevice.winner() == nullptr) {
    throw ToolError("on an NVIDIA GPU, '" + signature.name +
                    "' comes from libdevice, which needs NVRTC, or else libNVVM and "
                    "libdevice.10.bc.\n" +
                    nvrtc.explain() + "\n" +
                    (nvvm.winner() == nullptr ? nvvm : libdevice).explain());
  }
  return support::cache::load_or_make(cache_key(signature, libdevice.require()), [&] {
    return lift_with_nvvm(nvvm.require().path, libdevice.require().path, signature);
  });
}

}  // namespace despina::backend::nvidia
