#include "ir/amd_assembly.h"

#include <algorithm>
#include <string>

#include "despina/error.h"

namespace despina::ir {
namespace {

/// Leaves out empty parts, and parts nothing within brackets.
std::vector<std::string_view> parts_of(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  size_t start = 0;
  bool is_in_brackets = false;
  for (size_t at = 0; at <= text.size(); ++at) {
    if (at < text.size()) {
      is_in_brackets = text[at] == '[' || (is_in_brackets && text[at] != ']');
      if (is_in_brackets || separators.find(text[at]) == separators.npos) continue;
    }
    if (at > start) parts.push_back(text.substr(start, at - start));
    start = at + 1;
  }
  return parts;
}

/// Only a directive of AMD's has a dot, and that comes first.
bool is_ptx(const std::vector<std::string_view>& statement) {
  return statement[0].find('.', 1) != std::string_view::npos ||
         statement[0].find_first_of("{@") == 0 || statement[0] == ".reg";
}

}  // namespace

AmdAssembly amd_assembly(const Op& op, std::string_view processor) {
  const std::string_view text = op.text;
  const size_t end = std::min(text.find('\n'), text.size());
  AmdAssembly assembly{text.substr(0, end), text.substr(std::min(end + 1, text.size()))};
  for (const std::string_view line : parts_of(assembly.code, "\r\n")) {
    auto words = parts_of(line.substr(0, std::min(line.find(';'), line.find("//"))), " \t,");
    if (!words.empty()) assembly.statements.push_back(std::move(words));
  }
  size_t outputs = 0;
  bool takes_ptx_registers = false;
  for (const std::string_view constraint : parts_of(assembly.constraints, ",")) {
    if (constraint.starts_with('~')) continue;
    takes_ptx_registers |= std::string_view("fhld").find(constraint.back()) != text.npos;
    if (constraint.starts_with('=')) {
      ++outputs;
    } else {
      assembly.inputs.push_back(constraint);
    }
  }
  if (takes_ptx_registers || std::ranges::any_of(assembly.statements, is_ptx)) {
    throw CompileError("this assembly is PTX, which runs on an NVIDIA GPU only, not on " +
                       std::string(processor));
  }
  if (outputs != op.results.size() || assembly.inputs.size() != op.operands.size()) {
    throw CompileError("the constraints name " + std::to_string(outputs) + " outputs and " +
                       std::to_string(assembly.inputs.size()) + " inputs, but a pack has " +
                       std::to_string(op.results.size()) + " and " +
                       std::to_string(op.operands.size()) + " registers");
  }
  return assembly;
}

}  // namespace despina::ir
