#pragma once

#include <map>
#include <optional>
#include <vector>

#include "despina/ir/function.h"

namespace despina::analysis {

/// Finds the pointers that are a parameter plus offsets, at any level of the IR.
class PointerRoots {
 public:
  /// A pointer to which each iteration of a loop adds offsets.
  struct Advance {
    const ir::Op* loop = nullptr;
    ir::Value initial;
    std::vector<const ir::Op*> steps;  ///< Each is an AddPtr.
  };

  explicit PointerRoots(const ir::Function& function);

  /// The number of its parameter, if it is such a pointer.
  std::optional<size_t> operator[](ir::Value value) const { return roots_[value.id]; }
  /// Null for a parameter, or for an argument of a loop.
  const ir::Op* definition(ir::Value pointer) const { return definitions_[pointer.id]; }
  /// Of such a pointer that is an argument or a result of a loop.
  const Advance& advance(ir::Value pointer) const { return advances_.at(pointer); }

  /// For each parameter of Tile IR, whether all pointers that come from it are such pointers.
  std::vector<bool> complete_parameters() const;

 private:
  void visit(const ir::Region& region);
  void enter(const ir::Op& loop);

  const ir::Function& function_;
  const std::vector<const ir::Op*> definitions_;
  std::vector<std::optional<size_t>> roots_;
  std::map<ir::Value, Advance> advances_;
};

}  // namespace despina::analysis
