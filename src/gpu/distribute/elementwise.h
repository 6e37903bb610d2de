#pragma once

#include <array>
#include <optional>
#include <vector>

#include "gpu/distribute/lookups.h"
#include "gpu/distribute/value_table.h"

namespace despina::gpu {

/// Emits the operations in which each thread needs only its own registers.
class ElementWriter {
 public:
  ElementWriter(ThreadBuilder& out, const ValueTable& values,
                const analysis::AccessAnalysis& facts);

  /// Computes a result of an element-wise operation, a view or an Iota.
  ir::Values evaluate(const ir::Op& op, ir::Value result);

 private:
  /// The flat bits along which the result of a comparison or a division need be computed only once.
  struct Runs {
    uint32_t repeating = 0;
    uint32_t counting = 0;  ///< Each element is one more than the one before it.
  };

  ir::Values evaluate_view(const ir::Op& view, ir::Value result, const Layout& layout);
  ir::Values evaluate_elementwise(const ir::Op& op, const Layout& layout);
  ir::Value evaluate_element(const ir::Op& op, ir::Values operands);
  ir::Value compare(const ir::Op& op, ir::Values operands);
  /// For an ordering of 64-bit indices, operands of 32 bits that give the same result.
  std::optional<std::array<ir::Values, 2>> narrowed(const ir::Op& op,
                                                    const std::vector<const ir::Values*>& tiles);
  Runs runs_of(const ir::Op& op) const;

  ThreadBuilder& out_;
  const ValueTable& values_;
  const ir::Function& tiles_;
  const analysis::AccessAnalysis& facts_;
  const analysis::RangeAnalysis& ranges_;
  const Definitions& definitions_;
  const std::vector<bool> in_address_;
  Lookups lookups_;
};

}  // namespace despina::gpu
