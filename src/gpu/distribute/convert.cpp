#include "gpu/distribute/convert.h"

#include <algorithm>
#include <optional>

#include "gpu/distribute/shared_access.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int kBankRowBytes = 128;
constexpr int kWordBytes = 4;

Group lowest_bits(uint32_t mask, int most) {
  Group group{bits_of(mask)};
  group.bits.resize(std::min<size_t>(group.bits.size(), std::max(most, 0)));
  return group;
}

/// A conversion in which no element leaves its warp.
class WarpConversion {
 public:
  WarpConversion(ThreadBuilder& out, const Layout& from, const Layout& to)
      : out_(out), from_(from), to_(to) {
    for (int t = 0; t < out.block.thread_bits; ++t) {
      if ((from.registers & mask_of(to.thread[t])) != 0) selectors_.push_back(t);
      if (from.thread[t] == kNoBit || from.thread[t] == to.thread[t]) continue;
      (t < out.block.lane_bits ? crosses_lanes_ : crosses_warps_) = true;
    }
  }

  /// Each selector doubles the shuffles, so past a few, shared memory is cheaper.
  bool is_worthwhile() const {
    constexpr uint32_t kFewShuffles = 16;
    if (crosses_warps_) return false;
    return !crosses_lanes_ || selectors_.size() <= 1 ||
           to_.register_count() << selectors_.size() <= kFewShuffles;
  }

  Values apply(const Values& tile) const {
    const Scalar element = out_.scalar(tile[0]);
    const bool packs = crosses_lanes_ && element != Scalar::I1;
    const int room = packs ? log2_of(kWordBytes) - log2_of(byte_width(element)) : 0;
    const Group word = lowest_bits(from_.registers & to_.registers, room);
    if (is_swap()) return swap(tile, word);
    Values result(to_.register_count());
    for (const uint32_t start : word.starts(to_)) {
      const Value fetched = fetch(tile, word, start, selectors_.size());
      word.scatter(to_, result, start, out_.from_words({&fetched, 1}, element));
    }
    return result;
  }

 private:
  /// Whether one lane bit and one register bit change places, and nothing else moves.
  bool is_swap() const {
    if (selectors_.size() != 1 || !crosses_lanes_) return false;
    Layout swapped = from_;
    swapped.thread[selectors_[0]] = to_.thread[selectors_[0]];
    return swapped.thread == to_.thread;
  }

  /// Partners keep one word of each two and trade the other, in a quarter of the shuffles.
  Values swap(const Values& tile, const Group& word) const {
    const Scalar element = out_.scalar(tile[0]);
    const int t = selectors_[0];
    const Value is_upper = out_.thread_bit(t);
    const uint32_t gained = mask_of(from_.thread[t]);
    Values result(to_.register_count());
    const auto own = [&](uint32_t index) {
      return out_.to_words(word.gather(from_, tile, index))[0];
    };
    const auto keep = [&](uint32_t index, Value value) {
      word.scatter(to_, result, index, out_.from_words({&value, 1}, element));
    };
    for (const uint32_t start : word.starts(to_.without(gained))) {
      const Value low = own(start);
      const Value high = own(start | mask_of(to_.thread[t]));
      const Value given = out_.select(is_upper, low, high);
      const Value taken = out_.shuffle(ShuffleKind::Xor, given, out_.i32(mask_of(t)));
      keep(start, out_.select(is_upper, taken, low));
      keep(start | gained, out_.select(is_upper, high, taken));
    }
    return result;
  }

  /// The word at `index`, completed by the flat bits that the first `open` selectors choose.
  Value fetch(const Values& tile, const Group& word, uint32_t index, size_t open) const {
    if (open == 0) {
      const Value own = out_.to_words(word.gather(from_, tile, index))[0];
      return crosses_lanes_ ? out_.shuffle(ShuffleKind::Index, own, source_lane(index)) : own;
    }
    const int t = selectors_[open - 1];
    const Value clear = fetch(tile, word, index, open - 1);
    const Value set = fetch(tile, word, index | mask_of(to_.thread[t]), open - 1);
    return out_.select(out_.thread_bit(t), set, clear);
  }

  Value source_lane(uint32_t index) const {
    std::array<uint32_t, kMaxThreadBits> terms{};
    uint32_t fixed = 0;
    for (int lane = 0; lane < out_.block.lane_bits; ++lane) {
      const int bit = from_.thread[lane];
      if (bit == kNoBit) continue;
      if (const int t = to_.selector_of(bit); t != kNoBit) terms[t] = mask_of(lane);
      if ((index & mask_of(bit)) != 0) fixed |= mask_of(lane);
    }
    return out_.binary(Opcode::Xor, out_.thread_sum(terms), fixed);
  }

  ThreadBuilder& out_;
  const Layout& from_;
  const Layout& to_;
  /// Thread bits that choose among the source's registers.
  std::vector<int> selectors_;
  bool crosses_lanes_ = false;
  bool crosses_warps_ = false;
};

/// Chooses how a tile lies in shared memory on its way from one layout to another, so that both
/// sides move wide words and neither has bank conflicts.
class ScratchPlanner {
 public:
  /// Matrices hold fewer of the registers together than plain vectors do.
  ScratchPlanner(const ThreadBuilder& out, const Layout& from, const Layout& to, int element_bytes,
                 bool prefers_matrices)
      : from_(from),
        to_(to),
        element_bytes_(element_bytes),
        lane_bits_(out.block.lane_bits),
        vector_room_(log2_of(kVectorBytes / element_bytes)) {
    vector_ = lowest_bits(from.registers & to.registers, vector_room_);
    if (static_cast<int>(vector_.bits.size()) == vector_room_ && !prefers_matrices) return;
    if (out.target.store_matrix && use_matrices(from, to, writers_)) return;
    if (out.target.load_matrix && use_matrices(to, from, readers_)) return;
    // With next to nothing to write, only the reading matters.
    if (from.register_count() <= 2) vector_ = lowest_bits(to.registers, vector_room_);
  }

  /// The flat bits that should stay in one piece of the tile, if it goes in several.
  uint32_t held_together() const { return vector_.mask() | writers_ | readers_; }

  /// For the piece that `flat_bits` span.
  SharedLayout layout(uint32_t flat_bits) const {
    SharedLayout shared;
    uint32_t next = element_bytes_;
    const auto place_until = [&](uint32_t end, uint32_t wanted) {
      for (const int bit : bits_of(wanted & flat_bits)) {
        if (next >= end) return;
        shared.offset[bit] = std::exchange(next, next * 2);
        flat_bits &= ~mask_of(bit);
      }
    };
    for (const int bit : vector_.bits) place_until(kVectorBytes, mask_of(bit));
    const int at_once = std::min(log2_of(kBankRowBytes / next), lane_bits_);
    const uint32_t writers = writers_ != 0 ? writers_ : from_.selected_by(0, at_once);
    const uint32_t readers = readers_ != 0 ? readers_ : to_.selected_by(0, at_once);
    for (const uint32_t wanted : {writers & readers, writers, readers, ~0U}) {
      place_until(kBankRowBytes, wanted);
    }
    // Readers that are served together but differ in no bank bit borrow one that they do not use.
    std::vector<uint32_t> unused_banks;
    for (int bit = 0; bit < kMaxFlatBits; ++bit) {
      const bool is_spare = ((readers | vector_.mask()) & mask_of(bit)) == 0;
      if (is_spare && shared.offset[bit] >= kWordBytes) unused_banks.push_back(shared.offset[bit]);
    }
    const std::vector<int> displaced = bits_of(readers & flat_bits);
    place_until(UINT32_MAX, ~0U);
    for (size_t i = 0; i < std::min(displaced.size(), unused_banks.size()); ++i) {
      shared.offset[displaced[i]] ^= unused_banks[i];
    }
    return shared;
  }

 private:
  /// Lets one side move whole matrices, if the other then has each row in one thread.
  bool use_matrices(const Layout& side, const Layout& other, uint32_t& rows) {
    const auto accepts = [&](Group row, std::initializer_list<int> lanes) {
      for (const int lane : lanes) row.bits.push_back(side.thread[lane]);
      const bool fits = static_cast<int>(row.bits.size()) == vector_room_ &&
                        std::ranges::all_of(row.bits, [&](int bit) {
                          return (other.registers & mask_of(bit)) != 0;
                        });
      if (fits) vector_ = row;
      return fits;
    };
    if (accepts(lowest_bits(side.registers & other.registers, vector_room_ - 2), {0, 1})) {
      rows = side.selected_by(2, 5);
      return true;
    }
    if (element_bytes_ == 2 && side.registers != 0 && accepts({}, {2, 3, 4})) {
      rows = side.selected_by(0, 2) | mask_of(paired_register(side));
      return true;
    }
    return false;
  }

  const Layout& from_;
  const Layout& to_;
  const uint32_t element_bytes_;
  const int lane_bits_;
  const int vector_room_;
  Group vector_;
  /// On a side that moves matrices, the flat bits that number a matrix's rows.
  uint32_t writers_ = 0;
  uint32_t readers_ = 0;
};

/// One tile on its way through shared memory. A large one goes in rounds, to bound the buffer.
class Transfer {
 public:
  Transfer(ThreadBuilder& out, const Values& tile, const Layout& from, const Layout& to)
      : out_(out),
        from_(from),
        to_(to),
        element_(out.scalar(tile[0])),
        result_(to.register_count()) {
    const Scalar stored = element_ == Scalar::I1 ? Scalar::I8 : element_;
    for (const Value value : tile) source_.push_back(out.cast(Opcode::ZExt, value, stored));

    const uint32_t flat_bits = from.registers | from.selected_by();
    const auto bytes = [&] {
      return int64_t{byte_width(stored)} << std::popcount(flat_bits & ~round_bits_);
    };
    const int common_bits = std::popcount(from.registers & to.registers);
    const int spare_bits = std::max(common_bits - log2_of(kVectorBytes / byte_width(stored)), 0);
    const bool is_cramped = bytes() >> spare_bits > out.exchange_bytes;
    const ScratchPlanner planner(out, from, to, byte_width(stored), is_cramped);
    std::vector<int> separable = bits_of(from.registers & to.registers & ~planner.held_together());
    for (; bytes() > out.exchange_bytes && !separable.empty(); separable.pop_back()) {
      round_bits_ |= mask_of(separable.back());
    }
    const int buffer = out.new_buffer("an exchange between threads", bytes(), kVectorBytes);
    scratch_ = {buffer, out.buffer_base(buffer), planner.layout(flat_bits & ~round_bits_), stored};
  }

  uint32_t rounds() const { return 1U << std::popcount(round_bits_); }

  void write(uint32_t round, Value predicate) {
    const Layout piece = from_.without(round_bits_);
    const Group all{bits_of(piece.registers)};
    const Values values = all.gather(from_, source_, deposit(round, round_bits_));
    store_shared(out_, scratch_, piece, values, predicate);
  }

  void read(uint32_t round) {
    const Layout piece = to_.without(round_bits_);
    Values values = load_shared(out_, scratch_, piece);
    for (Value& value : values) value = out_.cast(Opcode::Trunc, value, element_);
    Group{bits_of(piece.registers)}.scatter(to_, result_, deposit(round, round_bits_), values);
  }

  const Values& result() const { return result_; }

 private:
  ThreadBuilder& out_;
  const Layout& from_;
  const Layout& to_;
  const Scalar element_;
  Values source_;
  Values result_;
  uint32_t round_bits_ = 0;
  SharedTile scratch_{};
};

Bundle through_shared(ThreadBuilder& out, const Bundle& tiles, const Layout& from, const Layout& to,
                      Value predicate) {
  std::vector<Transfer> transfers;
  uint32_t rounds = 0;
  for (const Values& tile : tiles) {
    rounds = std::max(rounds, transfers.emplace_back(out, tile, from, to).rounds());
  }
  for (uint32_t round = 0; round < rounds; ++round) {
    // Barriers are placed between writes and reads, but nothing may need a round's reads.
    if (round != 0) out.effect(Opcode::Barrier, {});
    for (Transfer& transfer : transfers) {
      if (round < transfer.rounds()) transfer.write(round, predicate);
    }
    for (Transfer& transfer : transfers) {
      if (round < transfer.rounds()) transfer.read(round);
    }
  }
  Bundle results;
  for (const Transfer& transfer : transfers) results.push_back(transfer.result());
  return results;
}

}  // namespace

Bundle convert(ThreadBuilder& out, const Bundle& tiles, const Layout& from, const Layout& to) {
  if (from == to) return tiles;
  const WarpConversion in_warp(out, from, to);
  if (!in_warp.is_worthwhile()) return through_shared(out, tiles, from, to, {});
  Bundle results;
  for (const Values& tile : tiles) results.push_back(in_warp.apply(tile));
  return results;
}

Values convert(ThreadBuilder& out, const Values& tile, const Layout& from, const Layout& to) {
  return convert(out, Bundle{tile}, from, to)[0];
}

Values share_from_owner(ThreadBuilder& out, const Values& tile, const Layout& layout) {
  if (out.copy_bits(layout) == 0) return tile;
  return through_shared(out, {tile}, layout, layout, out.is_owner(layout))[0];
}

}  // namespace despina::gpu
