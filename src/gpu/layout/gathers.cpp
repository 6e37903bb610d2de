#include "gpu/layout/gathers.h"

#include <utility>
#include <vector>

namespace despina::gpu {

using namespace ir;

namespace {

/// The flat bits of a tile of pointers that choose among indices which a loop loads anew.
uint32_t gathered_bits(const Function& function, const Definitions& definitions,
                       const std::vector<int>& depths, Value pointers) {
  constexpr int kMostSteps = 200;
  const int index_bits = function.type(pointers).index_bits();
  BitMap same;
  same.map_run(0, 0, index_bits);
  std::vector<std::pair<Value, BitMap>> open = {{pointers, same}};
  uint32_t gathered = 0;
  for (int step = 0; step < kMostSteps && !open.empty(); ++step) {
    const auto [value, bits] = open.back();
    open.pop_back();
    if (!function.type(value).is_tile() || depths[value.id] == 0) continue;
    const Op* op = definitions[value.id];
    if (op != nullptr && (is_view(op->code) || has(op->code, Elementwise))) {
      const BitMap inner = is_view(op->code) ? bits.then(operand_bits(function, *op)) : bits;
      for (const Value operand : op->operands) open.emplace_back(operand, inner);
    } else if (function.scalar(value) != Scalar::I1) {
      for (int bit = 0; bit < index_bits; ++bit) gathered |= bits[bit] != kNoBit ? mask_of(bit) : 0;
    }
  }
  return gathered;
}

}  // namespace

uint32_t bits_within_gather(const Function& function, const Definitions& definitions,
                            const std::vector<int>& loop_depths, const Op& copy,
                            const AccessShape& shape, int64_t copies) {
  constexpr uint32_t kLineBytes = 128;
  const Type tile = function.type(copy.operands[0]);
  const uint32_t gathered = gathered_bits(function, definitions, loop_depths, copy.operands[0]);
  const uint32_t along = tile.axis_mask(shape.axis);
  if (gathered == 0 || (gathered & along) != 0) return 0;
  // Lanes must still fill whole lines of the cache.
  const uint32_t past_line = along & ~deposit(kLineBytes / shape.element_bytes - 1, along);
  const uint32_t in_page = static_cast<uint32_t>(tile.size() - 1) & ~along & ~gathered;
  uint32_t kept = 0;
  for (uint32_t offered : {past_line, in_page}) {
    for (; offered != 0 && copies > 1; copies /= 2) {
      kept |= std::bit_floor(offered);
      offered &= ~kept;
    }
  }
  return kept;
}

}  // namespace despina::gpu
