#pragma once

#include <array>
#include <unordered_map>

#include "gpu/queries.h"

// What an access to global memory is likely to cost in a layout. The analyses prove little of an
// index such as `i % 196`, although most of its neighbours are neighbours in memory too. So this
// works a few addresses out, for typical arguments. It bears on speed alone.

namespace despina::gpu {

class TrafficModel {
 public:
  TrafficModel(const ir::Function& function, const Definitions& definitions);

  /// In cycles of a multiprocessor's memory pipe, for each warp.
  int64_t cost_of(const ir::Op& access, const AccessShape& shape, const Layout& layout);
  /// The same for a change of layout through shared memory.
  static int64_t cost_of_exchange(const AccessShape& shape, const Layout& layout);

  /// Whether a thread loads some element twice. It then does so once, and shares the work on it.
  bool repeats_within_threads(const ir::Op& access, const Layout& layout);

  /// After each thread's vector, lanes and then warps take the shortest steps through memory.
  Layout densest_layout(const ir::Op& access, const AccessShape& shape, int64_t vector);

 private:
  /// For each flat bit, the element whose index is just that bit; and lastly element zero.
  using Samples = std::array<uint64_t, ir::Type::kMaxIndexBits + 1>;

  /// The bytes by which each flat bit moves a pointer.
  int64_t step_of(ir::Value pointer, int bit);
  Samples samples_of(ir::Value value, int depth);
  Samples work_out(ir::Value value, int depth);

  const ir::Function& function_;
  const Definitions& definitions_;
  /// What each argument of a loop starts as.
  std::unordered_map<uint32_t, ir::Value> initial_;
  std::unordered_map<uint32_t, Samples> known_;
};

}  // namespace despina::gpu
