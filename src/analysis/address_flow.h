#pragma once

#include <span>
#include <vector>

#include "despina/ir/function.h"

namespace despina::analysis {

/// Where the addresses in a function come from. A pointer stays within the memory of the pointer
/// parameters that it is computed from, whatever is added to it. Any other may point anywhere.
class AddressFlow {
 public:
  explicit AddressFlow(const ir::Function& function);

  /// The values, integers among them, that may hold an address within that parameter's memory.
  ir::Values from_parameter(size_t index) const;
  /// Those that may hold a pointer that was loaded, or made from an integer.
  ir::Values from_elsewhere() const { return reached(strangers_); }

 private:
  using Span = std::span<const ir::Value>;

  void record(const ir::Op& op);
  void record_loop(const ir::Op& loop);
  void connect_pairs(Span targets, Span sources);
  void connect_all(Span targets, Span sources);
  ir::Values reached(ir::Values found) const;

  const ir::Function& function_;
  std::vector<std::pair<ir::Value, ir::Value>> edges_;  ///< From and to, in order.
  ir::Values strangers_;
};

}  // namespace despina::analysis
