#include "gpu/cluster/share.h"

#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

uint32_t Share::flat_bits() const {
  uint32_t mask = 0;
  for (const int bit : bits) mask |= mask_of(bit);
  return mask;
}

uint32_t Share::ranks_within(uint32_t flat_bits) const {
  uint32_t ranks = 0;
  for (int r = 0; r < kMostRankBits; ++r) {
    if ((mask_of(bits[r]) & flat_bits) != 0) ranks |= mask_of(r);
  }
  return ranks;
}

uint32_t Share::copy_ranks(int cluster) const {
  return static_cast<uint32_t>(cluster - 1) & ~ranks_within(~0U);
}

Share Share::mapped(const BitMap& map) const {
  Share result = *this;
  for (int8_t& bit : result.bits) bit = static_cast<int8_t>(map[bit]);
  return result;
}

Share Share::without(uint32_t flat_bits) const {
  Share result = *this;
  for (int8_t& bit : result.bits) {
    if ((mask_of(bit) & flat_bits) != 0) bit = kNoBit;
  }
  return result;
}

Type Share::part_of(const Type& whole) const {
  if (flat_bits() == 0) return whole;
  std::vector<int64_t> shape = whole.shape();
  for (int axis = 0; axis < whole.rank(); ++axis) {
    shape[axis] >>= std::popcount(flat_bits() & whole.axis_mask(axis));
  }
  const Type tile(whole.scalar(), shape);
  switch (whole.kind()) {
    case Kind::Shared: return tile.shared(whole.count(), whole.inner_axis(), whole.is_transposed());
    case Kind::Tmem: return tile.tmem(whole.count(), whole.holds_scales());
    default: return tile.as(whole.kind());
  }
}

int Share::bit_in_part(int64_t flat_bit) const {
  const uint32_t own = mask_of(static_cast<int>(flat_bit));
  return (own & ~flat_bits()) == 0 ? kNoBit : std::popcount((own - 1) & ~flat_bits());
}

Share named_share(const Function& function, const Op& op) {
  Share share;
  if (op.code == Opcode::ClusterPin) {
    for (int r = 0; r < kMostRankBits; ++r) share.bits[r] = op.attribute<int8_t>(r);
    return share;
  }
  int8_t bit = 0;
  for (const int64_t offset :
       op.code == Opcode::Window ? offsets_of(function, op) : op.attributes) {
    if (const int64_t rank = offset >> kRankShift; rank != 0) share.bits.at(log2_of(rank)) = bit;
    ++bit;
  }
  return share;
}

BitMap factor_bits(const Function& function, const Op& dot, size_t side) {
  const Type& sums = function.type(dot.result());
  const Type& factor = function.type(dot.operands[side]);
  const int depth = sums.rank() - 1 - static_cast<int>(side);
  BitMap map;
  for (int axis = 0; axis < sums.rank(); ++axis) {
    if (axis == depth) continue;
    map.map_run(sums.axis_shift(axis), factor.axis_shift(axis), sums.axis_bits(axis));
  }
  return map;
}

BitMap source_bits(const Function& function, const Op& gather) {
  const Type& result = function.type(gather.result());
  const Type& source = function.type(gather.operands[0]);
  BitMap map;
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (axis == gather.attribute(0)) continue;
    map.map_run(result.axis_shift(axis), source.axis_shift(axis), result.axis_bits(axis));
  }
  return map;
}

}  // namespace despina::gpu
