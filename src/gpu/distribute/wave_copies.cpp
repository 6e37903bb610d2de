// A wave's copy fills consecutive bytes of shared memory, so it cannot swizzle where it writes. It
// swizzles where it reads instead: each lane fetches the piece of its row that belongs in its
// place. The layout gives that piece's pointer and mask to another lane, its partner.

#include "gpu/distribute/wave_copies.h"

#include <algorithm>
#include <map>
#include <optional>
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

/// How each instruction of a copy fills one stretch of shared memory.
struct Stretch {
  Group vector;
  uint32_t bytes;  ///< Of each lane.
  /// For each place in the stretch, the lane whose element belongs there. Later lanes hold copies.
  std::vector<uint32_t> owners;

  uint32_t size() const { return bytes * static_cast<uint32_t>(owners.size()); }
  uint32_t start_of(uint32_t offset) const { return offset & -size(); }
  uint32_t flips_of(uint32_t offset) const { return owners[offset % size() / bytes]; }
};

/// Nothing unless the lanes' vectors of so many bytes tile it, and the starts of stretches add up.
std::optional<Stretch> stretch_of(Block block, const TileAccess& access, const SharedTile& tile,
                                  uint32_t bytes) {
  const Layout& layout = access.layout;
  Stretch stretch{adjacent_part(tile, layout, access.vector), bytes};
  const uint32_t elements = bytes / byte_width(tile.element);
  if (elements == 0 || stretch.vector.size() < elements) return {};
  stretch.vector.bits.resize(log2_of(elements));
  const uint32_t by_lanes = layout.selected_by(0, block.lane_bits);
  const uint32_t lanes = 1U << std::popcount(by_lanes);
  stretch.owners.assign(lanes, lanes);
  for (uint32_t lane = 0; lane < lanes; ++lane) {
    uint32_t index = 0;
    for (const int t : bits_of(lane)) index |= mask_of(layout.thread[t]);
    const uint32_t place = tile.layout.offset_of(index) / bytes;
    if (place >= lanes || stretch.owners[place] != lanes) return {};
    stretch.owners[place] = lane;
  }
  uint32_t taken = stretch.start_of(tile.slice_span);
  for (const int bit : bits_of(layout.registers | layout.selected_by(block.lane_bits))) {
    const uint32_t start = stretch.start_of(tile.layout.offset[bit]);
    if ((taken & start) != 0) return {};
    taken |= start;
  }
  const auto cuts = [&](const Padding& padding) { return 1U << padding.shift < stretch.size(); };
  return std::ranges::any_of(tile.paddings, cuts) ? std::nullopt : std::optional(stretch);
}

Value lane_address(ThreadBuilder& out, const Layout& layout, const SharedTile& tile,
                   const Stretch& stretch) {
  std::array<uint32_t, kMaxThreadBits> of_lane{};
  std::array<uint32_t, kMaxThreadBits> of_warp{};
  for (int t = 0; t < out.block.thread_bits; ++t) {
    if (t < out.block.lane_bits) of_lane[t] = stretch.bytes << t;
    of_warp[t] = stretch.start_of(tile.layout.offset_of(mask_of(layout.thread[t])));
  }
  const Value start = out.warp_sum(of_warp);
  Value wave = out.binary(Opcode::Add, tile.base, start);
  for (const auto& [shift, bytes] : tile.paddings) {
    const Value intervals = out.binary(Opcode::ShrU, start, shift);
    wave = out.binary(Opcode::Add, wave, out.binary(Opcode::Mul, intervals, bytes));
  }
  return out.binary(Opcode::Add, wave, out.thread_sum(of_lane));
}

/// In which bits a lane's partner differs from it, for the first of its vectors.
Value first_flips(ThreadBuilder& out, const Layout& layout, const SharedTile& tile,
                  const Stretch& stretch) {
  std::array<uint32_t, kMaxThreadBits> flips{};
  for (int t = 0; t < out.block.thread_bits; ++t) {
    flips[t] = 1U << t < stretch.owners.size()
                   ? stretch.owners[1U << t] ^ 1U << t
                   : stretch.flips_of(tile.layout.offset_of(mask_of(layout.thread[t])));
  }
  return out.thread_sum(flips);
}

}  // namespace

bool copy_by_waves(ThreadBuilder& out, const ValueTable& values, const TileAccess& access,
                   const SharedTile& tile, bool skips) {
  const Layout& layout = access.layout;
  std::optional<Stretch> stretch = stretch_of(out.block, access, tile, kVectorBytes);
  if (!stretch) stretch = stretch_of(out.block, access, tile, 4);
  if (!stretch) return false;
  const Value address = lane_address(out, layout, tile, *stretch);
  const Value own_flips = first_flips(out, layout, tile, *stretch);
  Value takes_part = out.boolean(true);
  if (const int64_t spare = out.block.lanes() - std::ssize(stretch->owners); spare != 0) {
    takes_part = out.compare(Predicate::Eq, out.binary(Opcode::And, out.thread_id(), spare), 0);
  }
  Partners partners(out, values);
  for (const uint32_t start : stretch->vector.starts(layout)) {
    const uint32_t r = layout.register_of(start);
    const uint32_t offset = tile.layout.offset_of(start) ^ tile.slice_span;
    const Value flipped = out.binary(Opcode::Xor, own_flips, stretch->flips_of(offset));
    const Value pointer = partners.value_of(access.pointers[r], flipped);
    const Value mask = partners.value_of(access.masks[r], flipped);
    const auto copy = [&] {
      out.effect(
          Opcode::CpAsync, {address, pointer, skips ? out.boolean(true) : mask},
          {tile.buffer, padded(stretch->start_of(offset), tile.paddings), 0, stretch->bytes});
    };
    const Value runs = skips ? out.binary(Opcode::And, takes_part, mask) : takes_part;
    if (out.constant_of(runs).value_or(0) != 0) {
      copy();
    } else {
      out.when(runs, copy);
    }
  }
  return true;
}

void copy_through_registers(ThreadBuilder& out, const TileAccess& access, const SharedTile& tile,
                            bool skips) {
  const Layout& layout = access.layout;
  const Op load{.code = Opcode::Load, .attributes = {0, 0, 0}};
  const Values zeros(access.pointers.size(), out.constant(tile.element, 0));
  const Values loaded =
      load_global(out, {load, layout, access.vector, access.pointers, access.masks}, zeros);
  if (!skips) return store_shared(out, tile, layout, loaded);
  const Group vector = adjacent_part(tile, layout, access.vector);
  const SharedAddresses addresses(out, tile, layout.thread);
  for (const uint32_t start : vector.starts(layout)) {
    const Address to = addresses.at(start);
    Values operands = {to.value, access.masks[layout.register_of(start)]};
    append(operands, out.to_words(vector.gather(layout, loaded, start)));
    out.effect(Opcode::StoreShared, std::move(operands), {tile.buffer, to.offset});
  }
}

}  // namespace despina::gpu
