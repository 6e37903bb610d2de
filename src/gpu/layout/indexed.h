#pragma once

#include <optional>
#include <span>
#include <vector>

#include "gpu/queries.h"
#include "target/tuning.h"

namespace despina::gpu {

/// Layouts for tiles that are indexed again and again, as in a triangular solve. Along an axis that
/// lies in registers, an index needs no other thread.
class IndexedLayouts {
 public:
  IndexedLayouts(const ir::Function& function, const Definitions& definitions,
                 const Tuning& tuning);

  /// For a tile that these Extracts take, and in which elements meet along `busy_bits`. A thread
  /// holds up to `vector` neighbours along `axis`. Nothing if the usual layout is better.
  std::optional<Layout> choose(std::span<const ir::Op* const> extractions, uint32_t busy_bits,
                               int axis, int64_t vector) const;

 private:
  bool is_repeated(const ir::Op& extraction) const;

  const ir::Function& function_;
  const Definitions& definitions_;
  const Tuning& tuning_;
  std::vector<int> loop_depths_;
};

}  // namespace despina::gpu
