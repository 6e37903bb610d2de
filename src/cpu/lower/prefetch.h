#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "cpu/lower/scratch.h"
#include "despina/ir/function.h"

namespace despina::cpu {

struct Lowering;

/// Overlaps accesses with arithmetic. Each large one guesses that it will next move as far as it
/// last did, be that in the next round of a loop or in the next program. The first loop nearby that
/// only computes fetches that memory into the cache, a little in each step.
class Prefetcher {
 public:
  /// What a loop has to fetch.
  struct Stream {
    Operand start;
    Operand pitch;  ///< The bytes from one row to the next.
    int row_bits;   ///< Of the number of cache lines in a row,
    int64_t lines;  ///< and the lines in all.
  };
  using Streams = std::vector<Stream>;

  /// Finds the accesses of a region that are worth it, and returns those of the region around it.
  std::vector<const ir::Op*> enter(Lowering& k, const ir::Region& region);
  void leave(std::vector<const ir::Op*> outer) { unclaimed_ = std::move(outer); }

  /// Call before the loop of a load or store. Nothing is fetched for one that bypasses the caches.
  void observe(Lowering& k, const ir::Op& access,
               const Operand& bypasses = Writer::integer(Kind::I1, 0)) const;

  /// Call before a loop that does this much work and touches no global memory.
  Streams claim(Lowering& k, int64_t work);
  /// Fetches the share of one of `steps` steps.
  static void fetch(Writer& w, const Streams& streams, const Operand& step, int64_t steps);

 private:
  std::map<const ir::Op*, Tile> notes_;
  std::vector<const ir::Op*> unclaimed_;
};

}  // namespace despina::cpu
