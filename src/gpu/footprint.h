#pragma once

#include "analysis/memory_order.h"

namespace despina::gpu {

/// What a GlobalAccess says, in its attributes after the first.
struct Footprint {
  analysis::Accesses accesses;
  /// Accesses that share a number other than zero give each address to one and the same thread.
  int64_t owners = 0;
  /// Whenever it runs, an address goes to the same thread.
  bool keeps_owners = false;
  bool is_by_one_thread = false;
  bool has_many_readers = false;  ///< Threads that hold copies all access the element.
  /// Atomics that share a number other than zero give the same result in any order.
  int64_t commuting_class = 0;

  bool only_reads() const { return accesses == analysis::Accesses{accesses.reads}; }

  ir::Attributes attributes(int64_t number) const {
    const auto flag = [](bool value) { return int64_t{value ? 1 : 0}; };
    return {number,
            static_cast<int64_t>(accesses.reads),
            static_cast<int64_t>(accesses.writes),
            flag(accesses.acquires),
            flag(accesses.releases),
            owners,
            flag(keeps_owners),
            flag(is_by_one_thread),
            flag(has_many_readers),
            commuting_class};
  }

  static Footprint of(const ir::Op& mark) {
    return {{mark.attribute<analysis::Places>(1), mark.attribute<analysis::Places>(2),
             mark.attribute<bool>(3), mark.attribute<bool>(4)},
            mark.attribute(5),
            mark.attribute<bool>(6),
            mark.attribute<bool>(7),
            mark.attribute<bool>(8),
            mark.attribute(9)};
  }
};

}  // namespace despina::gpu
