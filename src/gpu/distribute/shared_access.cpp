#include "gpu/distribute/shared_access.h"

#include <algorithm>
#include <optional>
#include <set>

namespace despina::gpu {

using namespace ir;

namespace {

/// How each instruction of one access is shaped.
struct AccessPlan {
  Group group;
  /// Which flat bit each thread bit selects in the address that the thread supplies.
  std::array<int8_t, kMaxThreadBits> addressed;
  bool is_matrix = false;
  bool transposes = false;
};

class AccessPlanner {
 public:
  AccessPlanner(const SharedTile& tile, const Layout& layout)
      : shared_(tile.layout),
        layout_(layout),
        element_bytes_(byte_width(tile.element)),
        widest_(tile.widest) {}

  AccessPlan plan(bool may_use_matrices) const {
    if (may_use_matrices && widest_ == kVectorBytes) {
      if (auto matrix = plain_matrices()) return *matrix;
      if (auto matrix = transposed_matrices()) return *matrix;
    }
    return {.group = vector(widest_), .addressed = layout_.thread};
  }

  /// Sixteen lanes hold a column each of a matrix, and give the addresses of its pieces of 8 bytes.
  std::optional<AccessPlan> transposed_columns() const {
    constexpr int kLaneBits = 4;
    const int in_piece = log2_of(8 / element_bytes_);
    if (element_bytes_ > 2 || widest_ < 8 || layout_.fragment[0] == kNoBit) return {};
    std::vector<int> rows = bits_of(layout_.registers & -mask_of(layout_.fragment[0]));
    if (std::ssize(rows) < in_piece) return {};
    rows.resize(in_piece);
    AccessPlan plan{{rows}, layout_.thread};
    for (int t = 0; t < in_piece; ++t) {
      if (!is_lane_at(t, element_bytes_ << t)) return {};
      plan.addressed[kLaneBits - in_piece + t] = static_cast<int8_t>(rows[t]);
    }
    for (int t = in_piece; t < kLaneBits; ++t) plan.addressed[t - in_piece] = layout_.thread[t];
    return plan;
  }

 private:
  /// The flat bit that alone decides one bit of the offset and touches no other, or kNoBit.
  int owner_of(uint32_t offset_bit) const {
    int owner = kNoBit;
    for (const int bit : bits_of(layout_.registers | layout_.selected_by())) {
      if ((shared_.offset[bit] & offset_bit) == 0) continue;
      if (owner != kNoBit || shared_.offset[bit] != offset_bit) return kNoBit;
      owner = bit;
    }
    return owner;
  }

  bool is_lane_at(int lane_bit, uint32_t offset_bit) const {
    return layout_.thread[lane_bit] != kNoBit && layout_.thread[lane_bit] == owner_of(offset_bit);
  }

  Group vector(uint32_t most_bytes) const {
    Group group;
    for (uint32_t bytes = element_bytes_; bytes < most_bytes; bytes *= 2) {
      const int owner = owner_of(bytes);
      if ((layout_.registers & mask_of(owner)) == 0) break;
      group.bits.push_back(owner);
    }
    return group;
  }

  /// Four lanes hold a row of 16 bytes, a word each.
  std::optional<AccessPlan> plain_matrices() const {
    const Group word = vector(4);
    if (word.size() * element_bytes_ != 4 || !is_lane_at(0, 4) || !is_lane_at(1, 8)) return {};
    return matrices(word, {layout_.thread[2], layout_.thread[3], layout_.thread[4]}, false);
  }

  /// Eight lanes hold a row of 16 bytes, and each word has elements of two rows.
  std::optional<AccessPlan> transposed_matrices() const {
    const auto pair = static_cast<int8_t>(paired_register(layout_));
    if (pair == kNoBit || element_bytes_ != 2) return {};
    if (!is_lane_at(2, 2) || !is_lane_at(3, 4) || !is_lane_at(4, 8)) return {};
    return matrices({{pair}}, {pair, layout_.thread[0], layout_.thread[1]}, true);
  }

  /// Lanes give the addresses of the eight rows of up to four matrices.
  AccessPlan matrices(const Group& word, std::array<int8_t, 3> rows, bool transposes) const {
    AccessPlan plan{word, layout_.thread, true, transposes};
    std::ranges::copy(rows, plan.addressed.begin());
    for (size_t i = 0; i < 2; ++i) {
      const uint32_t spare = layout_.registers & ~plan.group.mask();
      int bit = spare == 0 ? kNoBit : std::countr_zero(spare);
      if ((spare & mask_of(layout_.fragment[i])) != 0) bit = layout_.fragment[i];
      plan.addressed[3 + i] = static_cast<int8_t>(bit);
      if (bit != kNoBit) plan.group.bits.push_back(bit);
    }
    return plan;
  }

  const SharedLayout& shared_;
  const Layout& layout_;
  const uint32_t element_bytes_;
  const uint32_t widest_;
};

Values load_columns(ThreadBuilder& out, const SharedTile& tile, const Layout& layout,
                    const AccessPlan& plan) {
  const SharedAddresses addresses(out, tile, plan.addressed);
  Values registers(layout.register_count());
  for (const uint32_t start : plan.group.starts(layout)) {
    const Address address = addresses.at(start);
    const Values words =
        out.add({.code = Opcode::LoadTransposed,
                 .operands = {address.value},
                 .attributes = {tile.buffer, address.offset, byte_width(tile.element)}},
                std::vector<Type>(2, Scalar::I32));
    plan.group.scatter(layout, registers, start, out.from_words(words, tile.element));
  }
  return registers;
}

}  // namespace

SharedTile slice_of(ThreadBuilder& out, SharedTile tile, uint32_t chosen, Value number) {
  std::vector<uint32_t> terms;
  for (const int bit : bits_of(chosen)) {
    terms.push_back(tile.layout.offset[bit]);
    tile.slice_span |= terms.back();
  }
  tile.slice = out.sum_of_bits(number, 1 << terms.size(), terms);
  return tile;
}

SharedAddresses::SharedAddresses(ThreadBuilder& out, const SharedTile& tile,
                                 const std::array<int8_t, kMaxThreadBits>& thread)
    : out_(out), tile_(tile), thread_span_(tile.slice_span) {
  std::array<uint32_t, kMaxThreadBits> terms{};
  for (size_t t = 0; t < terms.size(); ++t) {
    terms[t] = tile.layout.offset_of(mask_of(thread[t]));
    thread_span_ |= terms[t];
  }
  thread_offset_ = out.thread_sum(terms);
  if (tile.slice) thread_offset_ = out.binary(Opcode::Xor, thread_offset_, tile.slice);
}

Address SharedAddresses::at(uint32_t index) const {
  // Where no thread's offset has a bit, exclusive or is addition, which the instruction does.
  const uint32_t offset = tile_.layout.offset_of(index);
  const Value mixed = out_.binary(Opcode::Xor, thread_offset_, offset & thread_span_);
  Value address = out_.binary(Opcode::Add, tile_.base, mixed);
  for (const auto& [shift, bytes] : tile_.paddings) {
    const Value intervals = out_.binary(Opcode::ShrU, mixed, shift);
    address = out_.binary(Opcode::Add, address, out_.binary(Opcode::Mul, intervals, bytes));
  }
  return {address, padded(offset & ~thread_span_, tile_.paddings)};
}

Values load_shared(ThreadBuilder& out, const SharedTile& tile, const Layout& layout) {
  if (out.target.amd.transposes_reads) {
    if (const auto columns = AccessPlanner(tile, layout).transposed_columns()) {
      return load_columns(out, tile, layout, *columns);
    }
  }
  const AccessPlan plan = AccessPlanner(tile, layout).plan(out.target.load_matrix);
  const SharedAddresses addresses(out, tile, plan.addressed);
  std::vector<Type> words = ThreadBuilder::word_types(tile.element, plan.group.size());
  if (plan.is_matrix) std::ranges::fill(words, Scalar::I32);
  Values registers(layout.register_count());
  for (const uint32_t start : plan.group.starts(layout)) {
    const Address address = addresses.at(start);
    Op load{.code = plan.is_matrix ? Opcode::LoadMatrix : Opcode::LoadShared,
            .operands = {address.value},
            .attributes = {tile.buffer, address.offset}};
    if (plan.is_matrix) load.attributes.push_back(plan.transposes ? 1 : 0);
    const Values loaded = out.add(std::move(load), words);
    plan.group.scatter(layout, registers, start, out.from_words(loaded, tile.element));
  }
  return registers;
}

int bank_conflicts(const SharedTile& tile, const Layout& layout, bool may_use_matrices) {
  constexpr int kBanks = 32;
  constexpr int kBankBytes = 4;
  const AccessPlan plan = AccessPlanner(tile, layout).plan(may_use_matrices);
  const int bytes = plan.is_matrix ? kVectorBytes
                                   : static_cast<int>(plan.group.size()) * byte_width(tile.element);
  // The lanes that are served together. Each starts in a bank of its own or in the same.
  const int lanes = kBanks * kBankBytes / std::max(bytes, kBankBytes);
  std::array<std::set<int64_t>, kBanks> words;
  for (int lane = 0; lane < lanes; ++lane) {
    uint32_t index = 0;
    for (const int t : bits_of(lane)) index ^= mask_of(plan.addressed[t]);
    const int64_t word = padded(tile.layout.offset_of(index), tile.paddings) / kBankBytes;
    words[word % kBanks].insert(word);
  }
  return static_cast<int>(std::ranges::max_element(words, {}, &std::set<int64_t>::size)->size());
}

Group adjacent_part(const SharedTile& tile, const Layout& layout, const Group& wanted) {
  Group part = AccessPlanner(tile, layout).plan(false).group;
  part.bits.erase(std::ranges::mismatch(part.bits, wanted.bits).in1, part.bits.end());
  return part;
}

void store_shared(ThreadBuilder& out, const SharedTile& tile, const Layout& layout,
                  const Values& registers, Value predicate) {
  const AccessPlan plan = AccessPlanner(tile, layout).plan(out.target.store_matrix && !predicate);
  const SharedAddresses addresses(out, tile, plan.addressed);
  for (const uint32_t start : plan.group.starts(layout)) {
    const Address address = addresses.at(start);
    Values operands = {address.value};
    Attributes attributes = {tile.buffer, address.offset};
    if (plan.is_matrix) {
      attributes.push_back(plan.transposes ? 1 : 0);
    } else {
      operands.push_back(predicate ? predicate : out.boolean(true));
    }
    for (const Value word : out.to_words(plan.group.gather(layout, registers, start))) {
      operands.push_back(plan.is_matrix ? out.cast(Opcode::Bitcast, word, Scalar::I32) : word);
    }
    out.effect(plan.is_matrix ? Opcode::StoreMatrix : Opcode::StoreShared, std::move(operands),
               std::move(attributes));
  }
}

void store_part(ThreadBuilder& out, SharedTile part, const Layout& layout, const Values& registers,
                uint32_t chosen, uint32_t number) {
  BitMap to_part;
  int next = 0;
  for (const int bit : bits_of(~chosen)) to_part.map_run(bit, next++, 1);
  part.layout = part.layout.through(to_part);

  const uint32_t first = deposit(number, chosen);
  const Layout within = layout.without(chosen);
  Values members(within.register_count());
  for (uint32_t i = 0; i < members.size(); ++i) {
    members[i] = registers[layout.register_of(first | within.index_of(i))];
  }
  Value holds_part;
  if (const uint32_t by_thread = chosen & layout.selected_by(); by_thread != 0) {
    const Value own = out.binary(Opcode::And, out.first_index(layout), by_thread);
    holds_part = out.compare(Predicate::Eq, own, first & by_thread);
  }
  store_shared(out, part, within, members, holds_part);
}

}  // namespace despina::gpu
