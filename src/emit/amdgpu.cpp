#include "emit/amdgpu.h"

#include <algorithm>

#include "emit/amdgpu/kernel.h"
#include "emit/portable/expand.h"

namespace despina::emit {
namespace {

using gcn::Kernel;
using gcn::Operand;
using gcn::Text;
using ir::Scalar;

/// A plain identifier that is none of the device library's.
std::string amd_entry_name(std::string name) {
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  for (char& c : name) {
    const bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    if (!is_letter && !is_digit(c)) c = '_';
  }
  const bool is_taken = name.empty() || is_digit(name.front()) || name.starts_with("__oc");
  return is_taken ? "kernel_" + name : name;
}

/// Binds the parameters, and gives their declarations.
std::string take_parameters(Kernel& kernel) {
  Text list;
  for (const ir::Value argument : kernel.function.body.arguments) {
    const bool is_flag = kernel.scalar(argument) == Scalar::I1;
    const Operand word = kernel.fresh(is_flag ? "i8" : kernel.type(argument));
    list.add(list.empty() ? "#" : ", #", word);
    kernel.bind(argument, is_flag ? kernel.compute("i1", "icmp ne #, 0", word) : word);
  }
  return list.take();
}

std::string attributes_of(const Kernel& kernel) {
  const Target& target = kernel.target;
  Text text;
  text.add(R"(nounwind "target-cpu"="#" "target-features"="+wavefrontsize#")", target.processor,
           target.lanes());
  text.add(R"( "amdgpu-flat-work-group-size"="#,#" "uniform-work-group-size"="true")",
           kernel.function.threads, kernel.function.threads);
  // Up to LLVM 19 this, and not the marks on each atomic, allows the instructions that add floats.
  text.add(R"( "amdgpu-unsafe-fp-atomics"="true")");
  if (kernel.options.max_registers != 0) {
    const int most_waves = target.lanes() == 64 ? 8 : 16;
    const int waves = amd_processor(target.processor).register_file / kernel.options.max_registers;
    text.add(R"( "amdgpu-waves-per-eu"="#")", std::clamp(waves, 1, most_waves));
  }
  return text.take();
}

Hardware hardware_of(const Target& target) {
  Hardware hardware{.lanes = target.lanes(), .has_f16 = true, .adds_floats = true};
  for (const Scalar each : {Scalar::F8E4, Scalar::F8E5, Scalar::F8E4B8, Scalar::F8E5B16}) {
    if (target.amd.has_fp8(each)) hardware.converts.push_back(each);
  }
  if (target.amd.rounds_to_bf16) hardware.converts.push_back(Scalar::BF16);
  return hardware;
}

}  // namespace

bool calls_amd_device_library(std::string_view module) {
  return module.find("@__ocml_") != std::string_view::npos ||
         module.find("@__ockl_") != std::string_view::npos;
}

std::string amd_device_library_settings(const Target& target) {
  // In a name such as gfx90a, the last two digits are the minor version and the stepping.
  const std::string digits(target.processor.substr(3));
  const size_t minor = digits.size() - 2;
  const int version = 1000 * std::stoi(digits.substr(0, minor)) + 100 * (digits[minor] - '0') +
                      std::stoi(digits.substr(minor + 1), nullptr, 16);
  Text module;
  const auto define = [&](std::string_view name, gcn::Type type, int value) {
    module.add("@__oclc_# = linkonce_odr hidden addrspace(4) constant # #\n", name, type, value);
  };
  define("ISA_version", "i32", version);
  define("ABI_version", "i32", 400);
  define("wavefrontsize64", "i8", target.lanes() == 64 ? 1 : 0);
  define("wavefrontsize_log2", "i32", target.lane_bits);
  define("correctly_rounded_sqrt32", "i8", 1);
  for (const char* shortcut : {"daz_opt", "finite_only_opt", "unsafe_math_opt"}) {
    define(shortcut, "i8", 0);
  }
  return module.take();
}

Amdgpu amdgpu(ir::Function threads, const Target& target, const Options& options) {
  ensure(threads.threads > 0, "LLVM IR for a GPU is written from Thread IR");
  expand_to_portable(threads, hardware_of(target));
  const std::string entry = amd_entry_name(threads.name);
  Kernel kernel(threads, target, options);
  const std::string parameters = take_parameters(kernel);
  gcn::describe_buffers(kernel);
  gcn::write_region(kernel, threads.body);
  kernel.line("ret void");

  Text module;
  module.add("target triple = \"#\"\n\n", kAmdTriple);
  if (threads.shared_bytes() != 0) {
    module.add("# = internal addrspace(3) global [# x i8] undef, align 1024\n", gcn::kSharedMemory,
               threads.shared_bytes());
  }
  const std::string declarations = kernel.declarations();
  if (calls_amd_device_library(declarations)) module.add("#", amd_device_library_settings(target));
  module.add("#\ndefine protected amdgpu_kernel void @#(#) #", declarations, entry, parameters,
             attributes_of(kernel));
  module.add(" !reqd_work_group_size !{i32 #, i32 1, i32 1}# {\nb0:\n#}\n\n#", threads.threads,
             kernel.metadata.attachment_of_kernel(), kernel.body.view(), kernel.metadata.text());
  return {module.take(), entry};
}

}  // namespace despina::emit
