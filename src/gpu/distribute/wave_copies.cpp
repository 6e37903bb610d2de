// A wave's copy fills consecutive bytes of shared memory, so it cannot swizzle where it writes. It
// swizzles where it reads instead: each lane fetches the piece of its row that belongs in its
// place. That piece's pointer and mask are with another lane, its partner.

#include "gpu/distribute/wave_copies.h"

#include <map>
#include <utility>

namespace despina::gpu {

using namespace ir;

namespace {

class WaveCopier {
 public:
  WaveCopier(ThreadBuilder& out, ValueTable& values, const analysis::AccessAnalysis& facts,
             const Op& copy, const TileAccess& access)
      : out_(out),
        values_(values),
        facts_(facts),
        access_(access),
        destination_(values.stage_of(copy)),
        buffer_(values.scheduled.type(copy.operands[2])),
        element_bytes_(byte_width(buffer_.scalar())),
        bytes_(static_cast<int>(access.vector.size()) * element_bytes_),
        row_bytes_(swizzled_row_bytes(buffer_, buffer_.inner_axis())),
        has_whole_rows_(facts.contiguous_elements(copy.operands[0], buffer_.inner_axis(),
                                                  element_bytes_) >= row_bytes_ / element_bytes_) {
    find_conditions(copy.operands[1]);
  }

  void run() {
    std::array<uint32_t, kMaxThreadBits> of_lane{};
    std::array<uint32_t, kMaxThreadBits> of_warp{};
    std::array<uint32_t, kMaxThreadBits> twists{};
    for (int t = 0; t < out_.block.thread_bits; ++t) {
      const uint32_t index = mask_of(access_.layout.thread[t]);
      (t < out_.block.lane_bits ? of_lane : of_warp)[t] = place_of(index);
      twists[t] = twist_of(index);
    }
    const Value within_wave = out_.thread_sum(of_lane);
    const Value wave = out_.binary(Opcode::Add, destination_.base, out_.warp_sum(of_warp));
    const Value address = out_.binary(Opcode::Add, wave, within_wave);
    const Value own_twist = out_.thread_sum(twists);
    for (const uint32_t start : access_.vector.starts(access_.layout)) {
      const uint32_t r = access_.layout.register_of(start);
      const Value twist = out_.binary(Opcode::Xor, own_twist, twist_of(start));
      const Value pointer = pointer_of_partner(r, twist, within_wave);
      out_.effect(Opcode::CpAsync, {address, pointer, mask_of_partner(r, twist)},
                  {destination_.buffer, place_of(start), 0, bytes_});
    }
  }

 private:
  /// A part of the mask, which is the conjunction of them all.
  struct Condition {
    Value tile;
    bool is_same_in_rows;
  };

  void find_conditions(Value mask) {
    const int64_t constancy = facts_[mask].axes[buffer_.inner_axis()].constancy;
    const bool is_same_in_rows = constancy >= row_bytes_ / element_bytes_;
    const Op* op = values_.definitions[mask.id];
    if (is_same_in_rows || op == nullptr || op->code != Opcode::And) {
      conditions_.push_back({mask, is_same_in_rows});
      return;
    }
    for (const Value part : op->operands) find_conditions(part);
  }

  /// An element's offset if nothing were swizzled. A swizzle only adds lower bits to a bit's own.
  uint32_t place_of(uint32_t index) const {
    uint32_t place = 0;
    for (const int bit : bits_of(index)) place |= std::bit_floor(destination_.layout.offset[bit]);
    return place;
  }

  uint32_t twist_of(uint32_t index) const {
    return destination_.layout.offset_of(index) ^ place_of(index);
  }

  Value from_partner(Value own, Value twist) {
    if (out_.constant_of(twist) == 0) return own;
    Value& theirs = shuffled_[{own, twist}];
    if (!theirs) {
      theirs =
          out_.shuffle(ShuffleKind::Xor, own, out_.binary(Opcode::ShrU, twist, log2_of(bytes_)));
    }
    return theirs;
  }

  Value pointer_of_partner(uint32_t r, Value twist, Value within_wave) {
    if (!has_whole_rows_) return from_partner(access_.pointers[r], twist);
    const Value distance =
        out_.binary(Opcode::Sub, out_.binary(Opcode::Xor, within_wave, twist), within_wave);
    return out_.make(Opcode::AddPtr, Scalar::Ptr, {access_.pointers[r], distance}, {1});
  }

  Value mask_of_partner(uint32_t r, Value twist) {
    Value mask = out_.boolean(true);
    for (const auto& [tile, is_same_in_rows] : conditions_) {
      const Value own = values_.registers(tile)[r];
      mask = out_.binary(Opcode::And, mask, is_same_in_rows ? own : from_partner(own, twist));
    }
    return mask;
  }

  ThreadBuilder& out_;
  const ValueTable& values_;
  const analysis::AccessAnalysis& facts_;
  const TileAccess& access_;
  const SharedTile destination_;
  const Type buffer_;
  const int element_bytes_;
  const int bytes_;  ///< Of each lane's piece.
  const int row_bytes_;
  const bool
      has_whole_rows_;  ///< Whether each row of the buffer is contiguous in global memory too.
  std::vector<Condition> conditions_;
  std::map<std::pair<Value, Value>, Value> shuffled_;
};

}  // namespace

void copy_by_waves(ThreadBuilder& out, ValueTable& values, const analysis::AccessAnalysis& facts,
                   const Op& copy, const TileAccess& access) {
  WaveCopier(out, values, facts, copy, access).run();
}

}  // namespace despina::gpu
