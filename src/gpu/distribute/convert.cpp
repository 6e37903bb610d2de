#include "gpu/distribute/convert.h"

#include <algorithm>
#include <optional>

#include "gpu/distribute/shared_access.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int kWordBytes = 4;

/// A conversion in which no element leaves its warp.
class WarpConversion {
 public:
  WarpConversion(ThreadBuilder& out, const Layout& from, const Layout& to, WarpExchange exchange)
      : out_(out),
        from_(from),
        to_(to),
        selectors_(std::move(exchange.selectors)),
        crosses_lanes_(exchange.crosses_lanes) {}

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
  const std::vector<int> selectors_;
  const bool crosses_lanes_;
};

/// One tile on its way through shared memory.
class Transfer {
 public:
  Transfer(ThreadBuilder& out, const Values& tile, const Layout& from, const Layout& to)
      : out_(out),
        from_(from),
        to_(to),
        element_(out.scalar(tile[0])),
        result_(to.register_count()) {
    const Scalar stored = stored_type(element_);
    for (const Value value : tile) source_.push_back(out.cast(Opcode::ZExt, value, stored));
    const SharedExchange exchange = out.exchanges.through_shared(from, to, element_);
    round_bits_ = exchange.round_bits;
    const int buffer = out.take_scratch(exchange.scratch);
    scratch_ = {buffer, out.buffer_base(buffer), exchange.layout, stored};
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
  std::optional<WarpExchange> exchange = out.exchanges.within_warps(from, to);
  if (!exchange) return through_shared(out, tiles, from, to, {});
  const WarpConversion in_warp(out, from, to, std::move(*exchange));
  Bundle results;
  for (const Values& tile : tiles) results.push_back(in_warp.apply(tile));
  return results;
}

Values convert(ThreadBuilder& out, const Values& tile, const Layout& from, const Layout& to) {
  return convert(out, Bundle{tile}, from, to)[0];
}

Values share_from(ThreadBuilder& out, const Values& tile, const Layout& layout, Value is_source) {
  return through_shared(out, {tile}, layout, layout, is_source)[0];
}

Values share_from_owner(ThreadBuilder& out, const Values& tile, const Layout& layout) {
  if (copy_bits(out.block, layout) == 0) return tile;
  return share_from(out, tile, layout, out.is_owner(layout));
}

}  // namespace despina::gpu
