#pragma once

#include <map>
#include <set>

#include "analysis/memory_order.h"
#include "gpu/queries.h"
#include "ir/folder.h"

namespace despina::gpu {

/// Tells in which bits of their ranks the blocks of a cluster may differ and still compute the same
/// scalars, in a function that is being rewritten.
class Agreement {
 public:
  Agreement(const ir::Function& function, const Definitions& definitions);

  /// For the blocks of one program. It is proved.
  uint32_t proved(const ir::Values& values) const;

  /// For neighbouring programs: code that checks it, and gives an i32. Every block works out what
  /// each would compute, so all get one answer. `ids` has the program ids of each rank. It is zero
  /// where a value follows from memory that the kernel may write.
  ir::Value checked(ir::Folder& out, const ir::Values& values, std::span<const ir::Values> ids);

 private:
  /// What a value is computed from, at any distance, as far as the first values that `stops` at.
  std::set<ir::Value> sources_of(const ir::Values& values,
                                 const std::function<bool(ir::Value)>& stops) const;
  void note_inputs(const ir::Op& op);
  ir::Value evaluate(ir::Folder& out, ir::Value value, const ir::Values& ids,
                     std::map<ir::Value, ir::Value>& known) const;

  const ir::Function& function_;
  const Definitions& definitions_;
  const analysis::MemoryOrder order_;
  std::vector<ir::Values> inputs_;
  /// Scalars that follow from the arguments and the program ids alone.
  std::vector<bool> is_formula_;
};

}  // namespace despina::gpu
