#include "gpu/cluster/parts.h"

#include <algorithm>
#include <map>

#include "despina/error.h"
#include "gpu/layouts.h"
#include "ir/authored.h"

namespace despina::gpu {

using namespace ir;

namespace {

Value sum_of(Folder& out, Value a, Value b) {
  const Type type = out.type(a).is_tile() ? out.type(a) : out.type(b);
  const Value left = out.broadcast(a, type);
  const Value right = out.broadcast(b, type);
  return out.make(Opcode::Add, type, {left, right}, {attribute(Arithmetic::Bounded)});
}

Value shifted(Folder& out, Value value, int distance) {
  if (distance < 0) return out.binary(Opcode::ShrU, value, -distance);
  const Value factor = out.constant(out.type(value), int64_t{1} << distance);
  return out.make(Opcode::Mul, out.type(value), {value, factor}, {attribute(Arithmetic::Bounded)});
}

/// Of a number of so many bits. Those that move the same distance move together.
Value moved_bits(Folder& out, Value number, int bits, const BitMap& map) {
  std::map<int, uint32_t> moved_by;
  for (int bit = 0; bit < bits; ++bit) {
    if (map[bit] != kNoBit) moved_by[map[bit] - bit] |= mask_of(bit);
  }
  Value sum = out.constant(out.type(number), 0);
  for (const auto& [distance, mask] : moved_by) {
    const Value part = mask + 1 == mask_of(bits) ? number : out.binary(Opcode::And, number, mask);
    sum = sum_of(out, sum, shifted(out, part, distance));
  }
  return sum;
}

Value counted_to(Folder& out, int64_t size) {
  return out.make(Opcode::Iota, Type(Scalar::I32, {size}), {}, {0});
}

/// From the flat index of a block's part to that of the whole.
BitMap bits_in_whole(const Type& whole, const Share& share) {
  BitMap map;
  for (int bit = 0; bit < whole.index_bits(); ++bit) {
    if (share.bit_in_part(bit) != kNoBit) map.map_run(share.bit_in_part(bit), bit, 1);
  }
  return map;
}

/// The sum of where each bit of a part's index, and each of the rank, goes from the whole's.
Value places_of(Folder& out, const Type& whole, const Share& share, const BitMap& from_whole) {
  const Type part = share.part_of(whole);
  Value base = out.i32(0);
  for (int r = 0; r < kMostRankBits; ++r) {
    const int place = from_whole[share.bits[r]];
    if (place != kNoBit) base = sum_of(out, base, shifted(out, rank_bits(out, 1U << r), place - r));
  }
  const BitMap from_part = bits_in_whole(whole, share).then(from_whole);
  return sum_of(out, base,
                moved_bits(out, counted_to(out, part.size()), part.index_bits(), from_part));
}

/// Where each element of the new part lies, for a WordsGather.
Value sources_of(Folder& out, const Redistribution& move, int element_bytes, bool is_remote) {
  BitMap to_offset;
  for (int bit = 0; bit < move.whole.index_bits(); ++bit) {
    const int own = move.from.bit_in_part(bit);
    if (own != kNoBit) {
      to_offset.map_run(bit, own + log2_of(element_bytes), 1);
    } else if (is_remote) {
      to_offset.map_run(bit, kRankShift + log2_of(move.from.ranks_within(mask_of(bit))), 1);
    }
  }
  const Value offsets = places_of(out, move.whole, move.to, to_offset);
  if (!is_remote || move.is_from_first) return offsets;
  const Value own_copy = rank_bits(out, move.from.copy_ranks(out.function().cluster));
  return sum_of(out, offsets, shifted(out, own_copy, kRankShift));
}

Value reshaped(Folder& out, Value value, const Type& like) {
  return out.make(Opcode::Reshape, like.with(out.scalar(value)), {value});
}

/// Returns the words that then hold the part.
Value put_in_words(Folder& out, Value part) {
  const Scalar stored = out.scalar(part) == Scalar::I1 ? Scalar::I8 : out.scalar(part);
  const Type flat(stored, {out.type(part).size()});
  constexpr int64_t kMostBytes = int64_t{Type::kMaxCount} * kWordsBytes;
  if (flat.bytes() > kMostBytes) {
    throw OutOfResources("shared memory", flat.bytes(), kMostBytes,
                         "The blocks of a cluster exchange a tile. Use smaller ones.");
  }
  const auto count = static_cast<int>(std::max<int64_t>(flat.bytes(), kVectorBytes) / kWordsBytes);
  const Type type = Type::counted(Kind::Words, count);
  const Value words =
      out.add({.code = Opcode::Alloc, .text = "an exchange between blocks"}, {&type, 1})[0];
  const Value offsets = shifted(out, counted_to(out, flat.size()), log2_of(byte_width(stored)));
  const Value everywhere = out.constant(flat.with(Scalar::I1), 1);
  const Value values = reshaped(out, out.cast(Opcode::ZExt, part, stored), flat);
  out.make(Opcode::WordsScatter, flat, {offsets, everywhere, values, words},
           {attribute(AtomicKind::Store)});
  return words;
}

}  // namespace

Value rank_bits(Folder& out, uint32_t bits) {
  if (bits == 0) return out.i32(0);
  return out.binary(Opcode::And, out.make(Opcode::ClusterRank, Scalar::I32, {}), bits);
}

Value flat_indices(Folder& out, const Type& whole, const Share& share) {
  BitMap same;
  same.map_run(0, 0, whole.index_bits());
  return places_of(out, whole, share, same);
}

bool Redistribution::crosses_blocks(int cluster) const {
  for (int r = 0; 1 << r < cluster; ++r) {
    if (from.bits[r] == kNoBit ? is_from_first : from.bits[r] != to.bits[r]) return true;
  }
  return false;
}

Values redistributed(Folder& out, std::span<const Value> parts, const Redistribution& move) {
  const bool is_remote = move.crosses_blocks(out.function().cluster);
  const auto meet = [&] {
    if (is_remote) return out.effect(Opcode::ClusterBarrier, {}, {0});
    out.effect(Opcode::SyncShared, {});
  };
  const Type wanted = move.to.part_of(move.whole);
  Values words;
  for (const Value part : parts) words.push_back(put_in_words(out, part));
  meet();
  Values moved;
  for (size_t i = 0; i < parts.size(); ++i) {
    const Scalar scalar = out.scalar(parts[i]);
    const Type flat(scalar == Scalar::I1 ? Scalar::I8 : scalar, {wanted.size()});
    const Value offsets = sources_of(out, move, byte_width(scalar), is_remote);
    Op gather{.code = Opcode::WordsGather, .operands = {offsets, words[i]}};
    if (is_remote) gather.text = kRemote;
    const Value gathered = out.add(std::move(gather), {&flat, 1})[0];
    moved.push_back(reshaped(out, out.cast(Opcode::Trunc, gathered, scalar), wanted));
  }
  // No block may reuse its words, or end, while another still reads them.
  meet();
  for (const Value each : words) out.effect(Opcode::Keep, {each});
  return moved;
}

}  // namespace despina::gpu
