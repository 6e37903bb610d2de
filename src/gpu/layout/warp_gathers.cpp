#include "gpu/layout/warp_gathers.h"

#include <bit>

namespace despina::gpu {

using namespace ir;

BitMap bits_in_source(Type result, Type source, int axis) {
  BitMap map;
  for (int other = 0; other < result.rank(); ++other) {
    if (other == axis) continue;
    map.map_run(result.axis_shift(other), source.axis_shift(other), result.axis_bits(other));
  }
  return map;
}

bool gathers_by_shuffles(const Function& function, const Op& gather) {
  const Type& type = function.type(gather.operands[0]);
  const int axis = gather.attribute<int>(0);
  const Layout source = function.layout(gather.operands[0]);
  const Layout result = function.layout(gather.result());
  const Layout known = result.mapped(bits_in_source(function.type(gather.result()), type, axis));
  for (int t = function.block.lane_bits; t < kMaxThreadBits; ++t) {
    if (source.thread[t] != kNoBit && source.thread[t] != known.thread[t]) return false;
  }
  // Each register that might be the one takes a shuffle. Shared memory takes a store for each of
  // the source's, and a load for each of the result's.
  const int unknown = std::popcount(unknown_registers(source, known, type.axis_mask(axis)));
  return uint64_t{result.register_count()} << unknown <=
         uint64_t{source.register_count()} + result.register_count();
}

}  // namespace despina::gpu
