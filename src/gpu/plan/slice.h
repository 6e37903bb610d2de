#pragma once

#include <set>
#include <vector>

#include "gpu/plan/survey.h"

namespace despina::gpu {

/// The part of a loop's body that some values depend on. A second copy of it can run ahead.
struct Slice {
  std::set<const ir::Op*> ops;  ///< In their order, since they share one array.
  std::set<size_t> carried;     ///< Positions among the loop's carried values.

  /// Adds all that the load's pointers and mask need. If some of that cannot run ahead, it returns
  /// false, and holds only a part.
  bool add_address_of(const Survey& survey, const ir::Op& loop, const ir::Op& load);
};

/// Whether the operation is one of those directly in the region.
bool is_in(const ir::Region& region, const ir::Op* op);

/// Whether the load gives the same if it is made in an earlier iteration.
bool may_run_early(const Survey& survey, const ir::Op& loop, const ir::Op& load);

}  // namespace despina::gpu
