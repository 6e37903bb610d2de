// Loads and stores of tensor memory. A tile's layout decides the instruction's shape.

#include <algorithm>
#include <array>

#include "despina/error.h"
#include "gpu/distribute/tcgen05.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int kWarpLaneBits = 5;
constexpr int kQuarterBits = 2;
constexpr uint32_t kRow = kTmemLane;

/// What each bit of a lane's number adds to an address, and then the first bits of a word's number.
struct ShapeRow {
  TmemShape shape;
  std::array<uint32_t, kWarpLaneBits> lanes;
  std::array<uint32_t, 2> words;
  uint32_t columns;  ///< After so many it repeats.
};

constexpr ShapeRow kShapeRows[] = {
    {TmemShape::Lanes, {kRow, 2 * kRow, 4 * kRow, 8 * kRow, 16 * kRow}, {}, 1},
    {TmemShape::Pairs, {8 * kRow, 1, kRow, 2 * kRow, 4 * kRow}, {}, 2},
    {TmemShape::Fours, {1, 2, kRow, 2 * kRow, 4 * kRow}, {8 * kRow}, 4},
    {TmemShape::Eights, {2, 4, kRow, 2 * kRow, 4 * kRow}, {1, 8 * kRow}, 8},
    // Its last bit may add any number of columns.
    {TmemShape::Halves, {kRow, 2 * kRow, 4 * kRow, 8 * kRow, 0}, {}, 1},
};

/// The instructions of one access.
class TmemTransfer {
 public:
  TmemTransfer(ThreadBuilder& out, const ValueTable& values, const Op& op, Value tile)
      : out_(out),
        layout_(values.scheduled.layout(tile)),
        matrix_(matrix_in_tensor_memory(out, values, op.operands.end()[-2], op.operands.back())),
        element_bytes_(byte_width(matrix_.type.scalar())) {
    ensure(layout_ == tmem_layout(values.scheduled, op), "a layout does not suit tensor memory");
    if (!find_word() || !keeps_quarters() || !find_shape()) {
      throw CompileError(
          "no instruction moves a tile between this layout and this part of tensor memory; use "
          "the layout that its get_reg_layout gives",
          values.scheduled.frames(op.location));
    }
    std::array<uint32_t, kMaxThreadBits> terms{};
    for (int t = kWarpLaneBits; t < out.block.thread_bits; ++t) {
      terms[t] =
          t < kWarpLaneBits + kQuarterBits ? kRow << t : offset_of_thread(t) / kTmemWordBytes;
    }
    address_ = out.binary(Opcode::Add, matrix_.address, out.warp_sum(terms));
  }

  const Layout& layout() const { return layout_; }

  /// The flat index at which each instruction starts, in the order of their addresses.
  std::vector<uint32_t> starts() const {
    std::vector<uint32_t> found = run_.starts(layout_.without(word_.mask()));
    std::ranges::sort(found, {}, [&](uint32_t start) { return matrix_.offsets.bytes(start); });
    return found;
  }

  /// Whether the instructions can also reduce their words.
  bool can_reduce() const { return shape_ <= TmemShape::Halves && run_.size() > 1; }

  Values load(uint32_t start, int64_t reduction) const {
    Op load{.code = Opcode::Tcgen05Load, .operands = {address_}, .attributes = attributes(start)};
    load.attributes.push_back(reduction);
    const size_t count = run_.size() + (reduction != 0 ? 1 : 0);
    return out_.add(std::move(load), std::vector<Type>(count, Scalar::I32));
  }

  void unpack(const Values& words, uint32_t start, Values& registers) const {
    for (size_t i = 0; i < run_.size(); ++i) {
      const Values parts = out_.from_words({&words[i], 1}, matrix_.type.scalar());
      for (size_t member = 0; member < word_.size(); ++member) {
        const uint32_t index = start | run_.index_of(i) | word_.index_of(member);
        registers[layout_.register_of(index)] = parts[place_in_word(member)];
      }
    }
  }

  void store(uint32_t start, const Values& registers) const {
    Values operands = {address_};
    for (size_t i = 0; i < run_.size(); ++i) {
      const Values members = word_.gather(layout_, registers, start | run_.index_of(i));
      Values parts(kTmemWordBytes / element_bytes_, members.back());
      for (size_t member = 0; member < members.size(); ++member) {
        parts[place_in_word(member)] = members[member];
      }
      operands.push_back(out_.cast(Opcode::Bitcast, out_.to_words(parts)[0], Scalar::I32));
    }
    out_.effect(Opcode::Tcgen05Store, std::move(operands), attributes(start));
  }

 private:
  uint32_t offset_of_thread(int bit) const {
    return matrix_.offsets.bytes(mask_of(layout_.thread[bit]));
  }

  /// The flat bit with this offset, if it is one of a register's number; or else kNoBit.
  int register_bit_at(uint32_t offset) const {
    const int bit = matrix_.offsets.bit_at(offset);
    return (mask_of(bit) & layout_.registers) != 0 ? bit : kNoBit;
  }

  /// In bytes, for what a shape adds to an address.
  uint32_t offset_of_step(uint32_t step) const {
    return step * kTmemWordBytes * (is_packed_ && step < kRow ? 2 : 1);
  }

  size_t place_in_word(size_t member) const {
    return is_packed_ ? member : matrix_.offsets.bytes(word_.index_of(member)) / element_bytes_;
  }

  bool find_word() {
    for (uint32_t offset = element_bytes_; offset < kTmemWordBytes; offset *= 2) {
      if (matrix_.offsets.bit_at(offset) == kNoBit) continue;
      word_.bits.push_back(register_bit_at(offset));
      if (word_.bits.back() == kNoBit) return false;
    }
    const int next_column = register_bit_at(kTmemWordBytes);
    is_packed_ = element_bytes_ == 2 && word_.bits.empty() && next_column != kNoBit;
    if (is_packed_) word_.bits = {next_column};
    return true;
  }

  /// A warp reaches only its own quarter of the lanes. Scales are the same in each.
  bool keeps_quarters() const {
    for (int t = kWarpLaneBits; t < kWarpLaneBits + kQuarterBits; ++t) {
      if (layout_.thread[t] != matrix_.offsets.bit_at(offset_of_step(kRow << t))) return false;
    }
    return out_.block.warp_bits() >= kQuarterBits;
  }

  bool suits(const ShapeRow& row) const {
    for (int t = 0; t < kWarpLaneBits; ++t) {
      const uint32_t offset = offset_of_thread(t);
      const bool is_free = row.lanes.at(t) == 0 && offset < offset_of_step(kRow);
      if (!is_free && offset != offset_of_step(row.lanes.at(t))) return false;
    }
    return std::ranges::all_of(row.words, [&](uint32_t step) {
      return step == 0 || register_bit_at(offset_of_step(step)) != kNoBit;
    });
  }

  bool find_shape() {
    const auto* row = std::ranges::find_if(kShapeRows, [&](const ShapeRow& r) { return suits(r); });
    if (row == std::end(kShapeRows)) return false;
    shape_ = row->shape;
    for (const uint32_t step : row->words) {
      if (step != 0) run_.bits.push_back(register_bit_at(offset_of_step(step)));
    }
    const size_t most = out_.target.tuning().most_tmem_words;
    for (uint32_t step = row->columns; run_.size() < most; step *= 2) {
      const int bit = register_bit_at(offset_of_step(step));
      if (bit == kNoBit) break;
      run_.bits.push_back(bit);
    }
    return true;
  }

  Attributes attributes(uint32_t start) const {
    const uint32_t distance =
        shape_ == TmemShape::Halves ? offset_of_thread(kWarpLaneBits - 1) / kTmemWordBytes : 0;
    return {matrix_.offsets.words(start), attribute(shape_), distance, is_packed_ ? 1 : 0};
  }

  ThreadBuilder& out_;
  const Layout layout_;
  const TmemMatrix matrix_;
  const uint32_t element_bytes_;
  Value address_;
  Group word_;  ///< The elements in each.
  Group run_;   ///< The words of one instruction.
  bool is_packed_ = false;
  TmemShape shape_ = TmemShape::Lanes;
};

Value extreme_of(ThreadBuilder& out, Values numbers, int64_t reduction) {
  const bool keeps_nan = (reduction & kTmemNan) != 0;
  Opcode code = keeps_nan ? Opcode::FMaxNan : Opcode::FMax;
  if ((reduction & kTmemMin) != 0) code = keeps_nan ? Opcode::FMinNan : Opcode::FMin;
  for (; numbers.size() > 1; numbers.resize(numbers.size() / 2)) {
    for (size_t i = 0; 2 * i < numbers.size(); ++i) {
      numbers[i] = out.binary(code, numbers[2 * i], numbers[2 * i + 1]);
    }
  }
  return numbers.front();
}

}  // namespace

void load_from_tensor_memory(ThreadBuilder& out, ValueTable& values, const Op& load) {
  const TmemTransfer transfer(out, values, load, load.result());
  const int64_t reduction = load.results.size() > 1 ? load.attribute(kTmemReduces) : 0;
  const bool is_fused = reduction != 0 && out.target.reduces_in_loads && transfer.can_reduce();
  const std::vector<uint32_t> starts = transfer.starts();
  sync_tensor_memory(out, TmemSync::FenceAfter);
  Bundle loaded;
  for (const uint32_t start : starts)
    loaded.push_back(transfer.load(start, is_fused ? reduction : 0));
  sync_tensor_memory(out, TmemSync::WaitForLoads);
  sync_tensor_memory(out, TmemSync::FenceBefore);
  Values registers(transfer.layout().register_count());
  for (size_t i = 0; i < starts.size(); ++i) transfer.unpack(loaded[i], starts[i], registers);
  values.define(load.result(), registers);
  if (reduction == 0) return;
  Values candidates;
  if (is_fused) {
    for (const Values& words : loaded) {
      candidates.push_back(out.cast(Opcode::Bitcast, words.back(), Scalar::F32));
    }
  } else {
    for (const Value each : registers) {
      const bool is_absolute = (reduction & kTmemAbs) != 0;
      candidates.push_back(is_absolute ? out.make(Opcode::FAbs, Scalar::F32, {each}) : each);
    }
  }
  const Value extreme = extreme_of(out, std::move(candidates), reduction);
  values.define(load.results.back(), Values(registers.size(), extreme));
}

void store_to_tensor_memory(ThreadBuilder& out, const ValueTable& values, const Op& store) {
  const TmemTransfer transfer(out, values, store, store.operands[0]);
  const uint32_t in_group = mask_of(kWarpLaneBits + kQuarterBits) - 1;
  in_warps_without(out, copy_bits(out.block, transfer.layout()) & ~in_group, [&] {
    sync_tensor_memory(out, TmemSync::FenceAfter);
    for (const uint32_t start : transfer.starts()) {
      transfer.store(start, values.registers(store.operands[0]));
    }
    sync_tensor_memory(out, TmemSync::WaitForStores);
    sync_tensor_memory(out, TmemSync::FenceBefore);
  });
}

}  // namespace despina::gpu
