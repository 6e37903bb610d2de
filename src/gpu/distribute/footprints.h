#pragma once

#include <functional>
#include <map>

#include "gpu/distribute/opaque_accesses.h"
#include "gpu/distribute/value_table.h"
#include "gpu/footprint.h"

namespace despina::gpu {

/// Emits the GlobalAccess marks from which barriers are placed.
class FootprintMarker {
 public:
  FootprintMarker(ThreadBuilder& out, const ValueTable& values,
                  const analysis::AccessAnalysis& facts);

  /// Comes before the access's instructions.
  void mark(const ir::Op& access, bool is_used);
  /// Copies may read until they are waited for, so they are marked again there.
  void mark_copies_again();
  /// Runs `lower`, and marks the operation as a whole if it is opaque.
  void around(const ir::Op& op, const std::function<void()>& lower);

 private:
  void emit(const ir::Attributes& attributes);
  void mark_opaque(const ir::Op& op);
  /// Whether the tile is one contiguous run, so that no two of its addresses are equal.
  bool is_one_run(ir::Value pointer) const;
  bool moves_by_whole_tiles(ir::Value pointer) const;
  bool moves_by_multiples(ir::Value value, int64_t step, int64_t length, int depth) const;

  ThreadBuilder& out_;
  const ValueTable& values_;
  const ir::Function& scheduled_;
  const analysis::AccessAnalysis& facts_;
  const analysis::MemoryOrder order_;
  const OpaqueAccesses opaque_;
  const std::vector<int> loop_depths_;
  std::map<ir::Values, int64_t> owners_;  ///< For each thread's share of some pointers.
  std::vector<ir::Attributes> copies_;
  int64_t count_ = 0;
  int divergent_depth_ = 0;
};

}  // namespace despina::gpu
