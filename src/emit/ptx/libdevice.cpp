#include "emit/ptx/libdevice.h"

#include <algorithm>
#include <mutex>
#include <optional>

namespace despina::emit::nvptx {

/// One function's PTX, with symbols that no other function's clash with.
struct LibraryFunction {
  /// Its tables and helpers.
  std::string support;
  /// The `.func` itself.
  std::string definition;
  /// The same as a block that reads %in0, %in1, ... and writes %out, if it can be one.
  std::optional<std::string> block;
};

namespace {

using ir::Op;

/// Past this many lines for one function the assembler gets slow, and the kernel calls it instead.
constexpr size_t kMostSplicedLines = 16000;

Signature signature_of(const Kernel& kernel, const Op& op) {
  Signature signature{op.text, {}, kernel.scalar(op.result())};
  for (const ir::Value operand : op.operands) signature.operands.push_back(kernel.scalar(operand));
  return signature;
}

std::vector<std::string_view> significant_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size());
    std::string_view line = text.substr(0, end);
    text.remove_prefix(std::min(end + 1, text.size()));
    line = line.substr(0, line.find("//"));
    if (line.find_first_not_of(" \t") != std::string_view::npos) lines.push_back(line);
  }
  return lines;
}

/// Puts `prefix` before each name that starts with two underscores: all that libdevice declares.
std::string with_private_names(std::string_view text, const std::string& prefix) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool starts_word = i == 0 || std::string_view(" \t\n,[(").find(text[i - 1]) != text.npos;
    if (starts_word && text.substr(i).starts_with("__")) result += prefix;
    result += text[i];
  }
  return result;
}

/// Turns an access to a parameter into a move, and a return into a branch. Gives nothing if the
/// line reaches a parameter in any other way.
std::optional<std::string> spliced_line(std::string_view line, const Signature& signature) {
  line.remove_prefix(line.find_first_not_of(" \t"));
  if (line == "ret;") return "bra $done;";
  const std::string parameter = std::string(kLiftedName) + "_param_";
  const size_t read = line.find(parameter);
  if (read == line.npos && line.find("func_retval0") == line.npos) return std::string(line);

  constexpr size_t kTypeAt = std::string_view("ld.param.").size();
  const std::string type(line.substr(kTypeAt, 3));
  const size_t comma = line.find(',');
  const auto is_whole = [&](ir::Scalar scalar) {
    return type.substr(1) == std::to_string(ir::bit_width(scalar));
  };
  if (line.starts_with("st.param.") && is_whole(signature.result)) {
    return "mov." + type + " %out" + std::string(line.substr(comma));
  }
  for (size_t i = 0; i < signature.operands.size(); ++i) {
    const std::string index = std::to_string(i);
    if (!line.starts_with("ld.param.") || !line.ends_with(parameter + index + "];")) continue;
    if (!is_whole(signature.operands[i])) break;
    return "mov." + std::string(line.substr(kTypeAt, comma - kTypeAt)) + ",%in" + index + ";";
  }
  return std::nullopt;
}

LibraryFunction take_apart(const Signature& signature, Libdevice libdevice) {
  const std::string prefix = "$" + signature.name;
  const std::string text = with_private_names(libdevice(signature), prefix);
  enum class Place : uint8_t { Outside, Head, Body };
  Place place = Place::Outside;
  LibraryFunction function{.block = ""};
  for (const std::string_view line : significant_lines(text)) {
    if (line.starts_with(".version") || line.starts_with(".target")) continue;
    if (line.starts_with(".address_size")) continue;
    if (line.starts_with(".extern")) {
      throw CompileError("the installed libdevice has no function '" + signature.name + "'");
    }
    if (line.starts_with(".visible .func")) place = Place::Head;
    if (place == Place::Outside) {
      function.support.append(line).append("\n");
      continue;
    }
    function.definition.append(line).append("\n");
    // Only a function's own braces stand in the first column.
    if (line == "{" || line == "}") {
      place = line == "{" ? Place::Body : Place::Outside;
    } else if (place == Place::Body && function.block) {
      const std::optional<std::string> spliced = spliced_line(line, signature);
      function.block = spliced ? *function.block + *spliced + "\n" : spliced;
    }
  }
  const size_t name = function.definition.find(std::string(kLiftedName) + "(");
  if (name == std::string::npos) throw ToolError("NVIDIA's compiler wrote PTX of an unknown form");
  function.definition.replace(name, kLiftedName.size(), prefix);
  function.definition.erase(0, std::string_view(".visible ").size());
  return function;
}

const LibraryFunction& library_function(const Signature& signature, Libdevice libdevice) {
  static std::mutex mutex;
  static std::map<Signature, LibraryFunction> known;
  const std::scoped_lock lock(mutex);
  const auto found = known.find(signature);
  if (found != known.end()) return found->second;
  return known.emplace(signature, take_apart(signature, libdevice)).first->second;
}

void write_splice(Kernel& kernel, const Op& op, const std::string& block) {
  const Operands inputs = kernel.in(op.operands);
  const Operand result = kernel.out(op);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string_view type = name_of(inputs[i].width);
    kernel.line(".reg .# %in#;mov.# %in#,#", type, i, type, i, inputs[i]);
  }
  kernel.line(".reg .# %out", name_of(result.width));
  // The block has registers with the names of ours, so it gets a scope of its own.
  kernel.body.add("{\n#$done:\n}\n", block);
  kernel.line("mov.# #,%out", name_of(result.width), result);
}

void write_call(Kernel& kernel, const Op& op) {
  const Operands inputs = kernel.in_registers(op.operands);
  const Operand result = kernel.out(op);
  std::string names;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string_view type = name_of(inputs[i].width);
    kernel.line(".param .# $a#;st.param.# [$a#],#", type, i, type, i, inputs[i]);
    names += (i == 0 ? "$a" : ",$a") + std::to_string(i);
  }
  kernel.line(".param .# $result", name_of(result.width));
  kernel.line("call ($result),$#,(#)", op.text, names);
  kernel.line("ld.param.# #,[$result]", name_of(result.width), result);
}

void declare(Kernel& kernel, const Op& op, size_t calls, Libdevice libdevice) {
  const LibraryFunction& function = library_function(signature_of(kernel, op), libdevice);
  kernel.declarations.append(function.support);
  const size_t lines = std::ranges::count(function.definition, '\n');
  if (function.block && (calls == 1 || calls * lines <= kMostSplicedLines)) {
    kernel.spliced.emplace(op.text, &function);
  } else {
    kernel.declarations.append(function.definition);
  }
}

}  // namespace

void declare_library(Kernel& kernel, Libdevice libdevice) {
  std::map<std::string_view, std::vector<const Op*>> calls;
  ir::walk(kernel.function.body, [&](const Op& op) {
    if (op.code == ir::Opcode::LibCall) calls[op.text].push_back(&op);
  });
  for (const auto& [name, ops] : calls) {
    try {
      declare(kernel, *ops.front(), ops.size(), libdevice);
    } catch (CompileError& error) {
      error.frames = kernel.function.frames(ops.front()->location);
      throw;
    }
  }
}

void write_library_call(Kernel& kernel, const Op& op) {
  const auto spliced = kernel.spliced.find(op.text);
  kernel.body.add("{\n");
  if (spliced == kernel.spliced.end()) {
    write_call(kernel, op);
  } else {
    write_splice(kernel, op, spliced->second->block.value());
  }
  kernel.body.add("}\n");
}

}  // namespace despina::emit::nvptx
