#include "emit/ptx.h"

#include <algorithm>
#include <array>

#include "emit/ptx/kernel.h"
#include "emit/ptx/libdevice.h"
#include "ir/cluster.h"

namespace despina::emit {
namespace {

using nvptx::Code;
using nvptx::Kernel;
using nvptx::Operand;
using nvptx::Width;

std::string entry_name(const std::string& name) {
  static constexpr std::array<std::string_view, 9> taken = {
      "", "_", "A7", "WARP_SZ", "function_name", "inlined_at", "vprintf", "__assertfail", "malloc"};
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  std::string entry = name;
  for (char& c : entry) {
    const bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    if (!is_letter && !is_digit(c)) c = '_';
  }
  const bool is_taken = std::ranges::find(taken, entry) != taken.end();
  return is_taken || is_digit(entry.front()) ? "kernel_" + entry : entry;
}

/// A path as the inside of a string literal: the assembler reads printable ASCII only.
std::string escaped(std::string_view path) {
  std::string text;
  for (const char c : path) {
    const auto byte = static_cast<uint8_t>(c);
    if (byte >= ' ' && byte <= '~' && c != '"' && c != '\\') {
      text += c;
      continue;
    }
    text += '\\';
    for (const int shift : {6, 3, 0}) text += static_cast<char>('0' + ((byte >> shift) & 7));
  }
  return text;
}

void require_room_for_parameters(Kernel& kernel) {
  constexpr int64_t kMostBytesOfOldPtx = 4352;
  constexpr int64_t kMostBytes = 32764;
  int64_t bytes = 0;
  const auto add = [&](int64_t size, int64_t alignment) {
    bytes = (bytes + alignment - 1) / alignment * alignment + size;
  };
  for (const ir::Value parameter : kernel.function.body.arguments) {
    const int size = ir::byte_width(kernel.scalar(parameter));
    add(size, size);
  }
  for (const ir::TensorMap& map : kernel.function.tensor_maps) {
    if (!map.is_described) add(128, 64);
  }
  if (bytes > kMostBytes) {
    throw CompileError("the kernel's parameters take " + std::to_string(bytes) +
                       " bytes, but a GPU takes at most " + std::to_string(kMostBytes) +
                       "; pass them in an array");
  }
  if (bytes > kMostBytesOfOldPtx) kernel.dialect.use(nvptx::kManyParameters);
}

void load_parameters(Kernel& kernel) {
  const ir::Values& arguments = kernel.function.body.arguments;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!kernel.is_used(arguments[i])) continue;
    const ir::Scalar scalar = kernel.scalar(arguments[i]);
    const Operand word = kernel.registers.fresh(std::max(nvptx::width_of(scalar), Width::B16));
    kernel.line("ld.param.b# #,[$p#]", 8 * ir::byte_width(scalar), word, i);
    const bool is_flag = scalar == ir::Scalar::I1;
    kernel.registers.assign(
        arguments[i], is_flag ? kernel.compute(Width::Predicate, "setp.ne.b16", word, 0) : word);
  }
}

void write_signature(Code& module, const Kernel& kernel, const std::string& entry) {
  const ir::Function& function = kernel.function;
  // An edited copy that overrides the kernel is launched as these say.
  if (kernel.options.few_programs) module.add("// few programs: planned for a small grid\n");
  if (function.is_split) module.add("// split: two blocks share each program\n");
  if (function.is_persistent) module.add("// persistent: the grid follows the parameters\n");
  module.add(".visible .entry #(", entry);
  for (size_t i = 0; i < function.body.arguments.size(); ++i) {
    const ir::Scalar scalar = function.scalar(function.body.arguments[i]);
    module.add("#\n.param .u# #$p#", i == 0 ? "" : ",", 8 * ir::byte_width(scalar),
               scalar == ir::Scalar::Ptr ? ".ptr .global .align 1 " : "", i);
  }
  bool is_first = function.body.arguments.empty();
  for (size_t i = 0; i < function.tensor_maps.size(); ++i) {
    if (function.tensor_maps[i].is_described) continue;
    module.add("#\n.param .align 64 .b8 $map#[128]", is_first ? "" : ",", i);
    is_first = false;
  }
  module.add(")\n.reqntid #\n", function.threads);
  if (ir::blocks_in_program(function) > 1) {
    module.add(".explicitcluster\n.reqnctapercluster #\n", function.cluster);
  }
  const int registers = function.registers != 0 ? function.registers : kernel.options.max_registers;
  // Left to choose, ptxas may give a kernel that is sure to spill as few as 32 registers.
  constexpr int kSureToSpill = 2 * 255;
  if (registers != 0) {
    module.add(".maxnreg #\n", registers);
  } else if (kernel.registers.peak_words() > kSureToSpill) {
    module.add(".minnctapersm 1\n");
  }
}

void declare_registers(Code& module, const Kernel& kernel) {
  for (const Width width : {Width::Predicate, Width::B16, Width::B32, Width::B64}) {
    const int count = kernel.registers.count(width);
    if (count != 0) module.add(".reg .# #<#>;\n", name_of(width), prefix_of(width), count);
  }
}

}  // namespace

Ptx ptx(const ir::Function& threads, const Target& target, const Options& options,
        Libdevice libdevice) {
  ensure(threads.threads > 0, "PTX is written from Thread IR");
  Kernel kernel(threads, target, options);
  if (threads.cluster > 1) kernel.dialect.use(nvptx::kClusters);
  require_room_for_parameters(kernel);
  nvptx::declare_library(kernel, libdevice);
  load_parameters(kernel);
  nvptx::declare_described_maps(kernel);
  nvptx::write_region(kernel, threads.body);
  nvptx::release_described_maps(kernel);

  Ptx result{.entry = entry_name(threads.name),
             .architecture = kernel.dialect.architecture(),
             .version = kernel.dialect.version()};
  Code head;
  head.add(".version #.#\n.target #\n.address_size 64\n", result.version / 10, result.version % 10,
           result.architecture);
  for (size_t i = 0; i < kernel.files.size(); ++i) {
    if (kernel.files[i]) head.add(".file # \"#\"\n", i + 1, escaped(threads.names[i]));
  }
  if (!threads.buffers.empty()) head.add(".extern .shared .align 1024 .b8 $shared[];\n");
  head.append(kernel.declarations.text());
  write_signature(head, kernel, result.entry);
  head.add("{\n");
  declare_registers(head, kernel);
  head.append(kernel.preamble.text());
  kernel.body.add("ret;\n}\n");

  result.text.reserve(head.text().size() + kernel.body.text().size());
  result.text.append(head.text()).append(kernel.body.text());
  return result;
}

}  // namespace despina::emit
