// A wave's copy fills consecutive bytes of shared memory, so it cannot swizzle where it writes. It
// swizzles where it reads instead: each lane fetches the piece of its row that belongs in its
// place. The layout gives that piece's pointer and mask to another lane, its partner.

#include "gpu/distribute/wave_copies.h"

#include <map>
#include <set>
#include <utility>

namespace despina::gpu {

using namespace ir;

namespace {

/// Gives the values that another lane of the wave has. Formulas are worked out again from that
/// lane's number, and only what was loaded or carried takes a shuffle.
class Partners {
 public:
  Partners(ThreadBuilder& out, const ValueTable& values) : out_(out), values_(values) {
    find_uniform(values.scheduled.body);
  }

  /// Of the lane whose number differs from this one's in the bits of `flipped`.
  Value value_of(Value own, Value flipped, int depth = 0) {
    if (uniform_.contains(own) || out_.constant_of(flipped) == 0) return own;
    const auto known = known_.find({own, flipped});
    if (known != known_.end()) return known->second;
    return known_[{own, flipped}] = find(own, flipped, depth);
  }

 private:
  /// All lanes agree on a scalar, unless it is a combiner's.
  void find_uniform(const Region& region) {
    const auto note = [&](const Values& list) {
      for (const Value value : list) {
        if (values_.scheduled.type(value).is_tile()) continue;
        uniform_.insert(values_.registers(value).begin(), values_.registers(value).end());
      }
    };
    note(region.arguments);
    for (const Op& op : region.ops) {
      note(op.results);
      if (!has(op.code, Control)) continue;
      for (const Region& inner : op.regions) find_uniform(inner);
    }
  }

  Value find(Value own, Value flipped, int depth) {
    constexpr int kDeepest = 64;
    const Op* op = out_.definition(own);
    if (op != nullptr && op->code == Opcode::ThreadId)
      return out_.binary(Opcode::Xor, own, flipped);
    const bool is_formula = op != nullptr && has(op->code, Pure) && !has(op->code, Costly) &&
                            op->results.size() == 1 && depth < kDeepest;
    if (!is_formula) {
      const Folder::Outside outside(out_, out_.invariant_depth(Values{own, flipped}));
      return out_.shuffle(ShuffleKind::Xor, own, flipped);
    }
    Values operands;
    for (const Value operand : op->operands)
      operands.push_back(value_of(operand, flipped, depth + 1));
    return out_.make(op->code, out_.type(own), std::move(operands), op->attributes);
  }

  ThreadBuilder& out_;
  const ValueTable& values_;
  std::set<Value> uniform_;
  std::map<std::pair<Value, Value>, Value> known_;
};

/// An element's offset if nothing were swizzled. A swizzle only adds lower bits to a bit's own.
uint32_t unswizzled_offset(const SharedLayout& layout, uint32_t index) {
  uint32_t offset = 0;
  for (const int bit : bits_of(index)) offset |= std::bit_floor(layout.offset[bit]);
  return offset;
}

}  // namespace

void copy_by_waves(ThreadBuilder& out, const ValueTable& values, const TileAccess& access,
                   const SharedTile& destination) {
  const auto bytes = static_cast<uint32_t>(access.vector.size() * byte_width(destination.element));
  const auto place_of = [&](uint32_t index) {
    return unswizzled_offset(destination.layout, index);
  };
  const auto flips_of = [&](uint32_t index) {
    return (destination.layout.offset_of(index) ^ place_of(index)) / bytes;
  };
  std::array<uint32_t, kMaxThreadBits> of_lane{};
  std::array<uint32_t, kMaxThreadBits> of_warp{};
  std::array<uint32_t, kMaxThreadBits> flips{};
  for (int t = 0; t < out.block.thread_bits; ++t) {
    const uint32_t index = mask_of(access.layout.thread[t]);
    (t < out.block.lane_bits ? of_lane : of_warp)[t] = place_of(index);
    flips[t] = flips_of(index);
  }
  const Value wave = out.binary(Opcode::Add, destination.base, out.warp_sum(of_warp));
  const Value address = out.binary(Opcode::Add, wave, out.thread_sum(of_lane));
  const Value own_flips = out.thread_sum(flips);
  Partners partners(out, values);
  for (const uint32_t start : access.vector.starts(access.layout)) {
    const uint32_t r = access.layout.register_of(start);
    const Value flipped = out.binary(Opcode::Xor, own_flips, flips_of(start));
    const Value pointer = partners.value_of(access.pointers[r], flipped);
    out.effect(Opcode::CpAsync, {address, pointer, partners.value_of(access.masks[r], flipped)},
               {destination.buffer, place_of(start), 0, bytes});
  }
}

}  // namespace despina::gpu
