#pragma once

#include <map>
#include <vector>

#include "gpu/layout/assignment.h"

namespace despina::gpu {

/// Builds a function's body anew, with layouts. It gives any old tile in any layout, adding what
/// computes, reads or converts it the first time that it is wanted. Other values stay as they are.
class TileVersions {
 public:
  TileVersions(ir::Function& function, const Definitions& definitions,
               const analysis::RangeAnalysis& ranges, const Assignment& assignment);

  /// The new value that a held one starts as.
  ir::Value define(ir::Value old, const Layout& layout);
  /// The same, for one that is another name for `fresh`.
  void define_as(ir::Value old, const Layout& layout, ir::Value fresh);
  ir::Value get(ir::Value old, const Layout& layout);
  /// The layout in which the value was defined, or for one that is not held, a fair one.
  Layout home_of(ir::Value old) const;

  /// Adds an element-wise operation, a view, an Iota or a SharedLoad, with results in that layout.
  void evaluate(const ir::Op& op, const Layout& layout);

  void add(ir::Op op) { scopes_.back().ops.push_back(std::move(op)); }
  void open_region(bool is_loop);
  std::vector<ir::Op> close_region();

  ir::Location location = ir::Location::Unknown;  ///< For conversions.

 private:
  struct Version {
    Layout layout;
    size_t depth;
    ir::Value value;
  };

  struct Scope {
    bool is_loop = false;
    std::vector<ir::Op> ops;
    ir::Values versioned;  ///< The values that have versions here.
  };

  ir::Value owner_of(ir::Value old) const;
  ir::Value new_tile(ir::Value old, const Layout& layout);
  ir::Value remember(ir::Value old, const Layout& layout, size_t depth);
  ir::Value convert(ir::Value old, ir::Value from, const Layout& layout, size_t depth);
  bool joins_before_moving(const ir::Op& join, const Layout& layout);

  ir::Function& function_;
  const Definitions& definitions_;
  const analysis::RangeAnalysis& ranges_;
  const Assignment& assignment_;
  /// For each old value; a held one's first is its definition.
  std::vector<std::vector<Version>> versions_;
  std::vector<Scope> scopes_;
};

}  // namespace despina::gpu
