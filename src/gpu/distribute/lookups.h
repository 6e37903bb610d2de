#pragma once

#include <functional>
#include <map>

#include "analysis/ranges.h"
#include "gpu/distribute/value_table.h"

namespace despina::gpu {

/// Kernels decode 4-bit weights by chains of selections among constants. Such a tile is a function
/// of one short code. So each lane works it out once for its own number, and a shuffle looks it up.
class Lookups {
 public:
  /// Emits an operation of the tiles on these scalars.
  using Evaluator = std::function<ir::Value(const ir::Op&, ir::Values)>;

  Lookups(ThreadBuilder& out, const ValueTable& values, const analysis::RangeAnalysis& ranges);

  /// The registers of the operation's result, or none if it is better computed.
  ir::Values look_up(const ir::Op& op, const Evaluator& evaluate);

 private:
  struct Trace {
    ir::Value code;
    int depth = 0;
    bool is_wanted = false;  ///< By an operation that depends on more.
  };

  void trace(const ir::Op& op);
  /// The operations between a tile and its code, each after its operands.
  void collect(ir::Value tile, ir::Value code, std::vector<const ir::Op*>& steps) const;

  ThreadBuilder& out_;
  const ValueTable& values_;
  const analysis::RangeAnalysis& ranges_;
  std::map<ir::Value, Trace> traced_;  ///< For each tile that depends on one code alone.
};

}  // namespace despina::gpu
