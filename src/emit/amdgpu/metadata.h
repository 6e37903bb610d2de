#pragma once

#include <map>
#include <string>
#include <utility>

#include "despina/ir/function.h"
#include "emit/amdgpu/text.h"

namespace despina::emit::gcn {

/// A module's flags, and its table of source lines if it is to have one.
class Metadata {
 public:
  Metadata(const ir::Function& function, bool line_info);

  /// What follows an instruction from there, such as ", !dbg !7". It stays valid.
  std::string_view attachment_of(ir::Location location);
  std::string_view attachment_of_kernel() const { return line_info_ ? " !dbg !0" : ""; }

  /// What follows a copy into shared memory, and any other access to that. They tell LLVM that the
  /// two never meet, or it would wait for all copies before each access. The kernel has its own
  /// waits.
  std::string_view scope_of_copies() const { return of_copies_; }
  std::string_view scope_of_accesses() const { return of_accesses_; }

  std::string text() const;

 private:
  int scope_of(uint32_t file);
  void add_alias_scopes();

  const ir::Function& function_;
  const bool line_info_;
  Text nodes_;
  std::string of_copies_;
  std::string of_accesses_;
  int count_ = 2;  ///< The kernel is node 0, and its compile unit 1.
  std::map<uint32_t, int> scopes_;
  std::map<std::pair<uint32_t, int>, std::string> lines_;
};

}  // namespace despina::emit::gcn
