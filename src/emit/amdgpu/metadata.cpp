#include "emit/amdgpu/metadata.h"

namespace despina::emit::gcn {
namespace {

std::string file_node(std::string_view path) {
  return "!DIFile(filename: \"" + escaped(path) + "\", directory: \"\")";
}

}  // namespace

Metadata::Metadata(const ir::Function& function, bool line_info)
    : function_(function), line_info_(line_info && !function.names.empty()) {
  bool has_copies = false;
  ir::walk(function.body, [&](const ir::Op& op) { has_copies |= op.code == ir::Opcode::CpAsync; });
  if (has_copies) add_alias_scopes();
  if (!line_info_) return;
  const std::string file = file_node(function.names.front());
  nodes_.add(
      "!0 = distinct !DISubprogram(name: \"#\", file: #, type: !DISubroutineType(types: !{}), "
      "spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: !1)\n",
      escaped(function.name), file);
  nodes_.add(
      "!1 = distinct !DICompileUnit(language: DW_LANG_Python, file: #, producer: \"Despina\", "
      "isOptimized: true, emissionKind: LineTablesOnly)\n!llvm.dbg.cu = !{!1}\n",
      file);
}

void Metadata::add_alias_scopes() {
  const int domain = count_++;
  nodes_.add("!# = !{!\"shared\"}\n", domain);
  const auto list_of = [&](std::string_view name) {
    const int scope = count_++;
    nodes_.add("!# = !{!\"#\", !#}\n", scope, name, domain);
    return "!{!" + std::to_string(scope) + "}";
  };
  const std::string copies = list_of("copies");
  of_copies_ = ", !alias.scope " + copies;
  of_accesses_ = ", !alias.scope " + list_of("accesses") + ", !noalias " + copies;
}

int Metadata::scope_of(uint32_t file) {
  const auto [entry, is_new] = scopes_.try_emplace(file, count_);
  if (is_new) {
    nodes_.add("!# = !DILexicalBlockFile(scope: !0, file: #, discriminator: 0)\n", count_++,
               file_node(function_.names[file]));
  }
  return entry->second;
}

std::string_view Metadata::attachment_of(ir::Location location) {
  if (!line_info_) return "";
  const ir::SourcePosition& at = function_.positions[static_cast<size_t>(location)];
  std::string& attachment = lines_[{at.file, at.line}];
  if (attachment.empty()) {
    const int scope = scope_of(at.file);
    attachment = ", !dbg !" + std::to_string(count_);
    nodes_.add("!# = !DILocation(line: #, scope: !#)\n", count_++, at.line, scope);
  }
  return attachment;
}

std::string Metadata::text() const {
  Text all = nodes_;
  // Version 4 is the one that every LLVM from 15 on can write, and every lld can link.
  all.add("!# = !{i32 1, !\"amdgpu_code_object_version\", i32 400}\n", count_);
  all.add("!# = !{i32 2, !\"Debug Info Version\", i32 3}\n", count_ + 1);
  all.add("!llvm.module.flags = !{!#, !#}\n", count_, count_ + 1);
  return all.take();
}

}  // namespace despina::emit::gcn
