#include "gpu/distribute/tcgen05.h"

#include <algorithm>
#include <map>

#include "gpu/distribute/descriptors.h"
#include "gpu/tensor_memory.h"

namespace despina::gpu {

using namespace ir;

namespace {

constexpr int kQuarterBits = 2;
constexpr uint32_t kWordBytes = 4;

/// The fields of an instruction descriptor, as the PTX manual has them.
struct InstructionFields {
  TmemKind kind = TmemKind::F16;
  std::array<uint32_t, 2> types{};
  std::array<bool, 2> are_transposed{};
  uint32_t m = 0;
  uint32_t n = 0;
  uint32_t blocks = 1;  ///< Each has `m` rows.

  /// `scale_byte` is the first that it reads of each word of scales.
  uint32_t word(uint32_t scale_byte) const {
    uint32_t bits = types[0] << 7 | types[1] << 10 | (n >> 3) << 17 | (blocks * m >> 4) << 24;
    if (are_transposed[0]) bits |= 1 << 15;
    if (are_transposed[1]) bits |= 1 << 16;
    if (kind < TmemKind::MxF8) return bits | (kind == TmemKind::I8 ? 2 : 1) << 4;
    if (kind != TmemKind::NvF4) bits |= 1 << 23;
    return bits | scale_byte << 4 | scale_byte << 29;
  }
};

uint32_t type_field(Scalar scalar, Microformat format) {
  if (format != Microformat::None) return format == Microformat::E4M3 ? 0 : 1;
  if (scalar == Scalar::F32) return 2;
  return scalar == Scalar::F16 || scalar == Scalar::F8E4 ? 0 : 1;
}

/// Every access stands between the two fences, so any barrier or mbarrier orders it.
class TmemWriter {
 public:
  TmemWriter(ThreadBuilder& out, ValueTable& values, const Op& op)
      : out_(out), values_(values), scheduled_(values.scheduled), op_(op) {}

  bool write() {
    switch (op_.code) {
      case Opcode::TmemAlloc: break;
      case Opcode::TmemReserve: reserve(); break;
      case Opcode::TmemOpen: open(); break;
      case Opcode::TmemFree: give_back(); break;
      case Opcode::TmemLoad: load(); break;
      case Opcode::TmemStore: store(); break;
      case Opcode::TmemMma: multiply(); break;
      default: return false;
    }
    return true;
  }

 private:
  const Type& type(size_t operand) const { return scheduled_.type(op_.operands[operand]); }
  void sync(TmemSync kind) const { out_.effect(Opcode::Tcgen05Sync, {}, {attribute(kind)}); }

  /// For the warps whose numbers have none of these bits, which count threads.
  void in_warps_without(uint32_t thread_bits, const std::function<void()>& emit) const {
    if (thread_bits == 0) return emit();
    const Value thread = out_.make(Opcode::ThreadId, Scalar::I32, {});
    const Value first = out_.shuffle(ShuffleKind::Index, thread, out_.i32(0));
    out_.when(out_.compare(Predicate::Eq, out_.binary(Opcode::And, first, thread_bits), 0), emit);
  }

  // ---- Reserving ----

  void reserve() const {
    const int slot = values_.buffer(op_.operands[0]);
    out_.function().buffers[slot].is_piped = true;
    in_warps_without(~0U, [&] {
      out_.effect(Opcode::Tcgen05Alloc, {out_.buffer_base(slot)}, {slot, 0, op_.attribute(0)});
      sync(TmemSync::FenceBefore);
    });
  }

  /// The shuffle shows the assembler that all lanes have the same address.
  void open() const {
    const int slot = values_.buffer(op_.operands[0]);
    sync(TmemSync::FenceAfter);
    const Value read =
        out_.make(Opcode::LoadShared, Scalar::I32, {out_.buffer_base(slot)}, {slot, 0});
    values_.tmem_address = out_.shuffle(ShuffleKind::Index, read, out_.i32(0));
  }

  void give_back() const {
    in_warps_without(~0U, [&] {
      sync(TmemSync::FenceAfter);
      out_.effect(Opcode::Tcgen05Free, {base()}, op_.attributes);
    });
  }

  Value base() const {
    ensure(static_cast<bool>(values_.tmem_address), "tensor memory is used before it is opened");
    return values_.tmem_address;
  }

  Value address_of(size_t tmem, size_t stage) const {
    const int64_t column = values_.definitions[op_.operands[tmem].id]->attribute(0);
    const Value first = out_.binary(Opcode::Add, base(), column);
    if (type(tmem).count() == 1) return first;
    const Value number = values_.scalar(op_.operands[stage]);
    return out_.binary(Opcode::Add, first,
                       out_.binary(Opcode::Mul, number, stage_columns(type(tmem))));
  }

  // ---- Loads and stores ----

  /// The instructions of one access.
  struct Runs {
    Value address;
    uint32_t distance = 0;
    Group word;  ///< The elements in each.
    /// For each instruction's offset, the flat index at which each of its words starts.
    std::map<uint32_t, std::vector<uint32_t>> starts;
  };

  Runs runs_of(size_t operand, const Layout& layout) const {
    const Type& tmem = type(operand);
    const Block block = out_.block;
    ensure(layout == tmem_layout(scheduled_, op_), "a layout does not suit tensor memory");
    std::array<uint32_t, kMaxThreadBits> terms{};
    for (int t = block.lane_bits; t < block.thread_bits; ++t) {
      const bool picks_quarter = t < block.lane_bits + kQuarterBits;
      terms[t] = picks_quarter ? kTmemLane << t : tmem_offset(tmem, mask_of(layout.thread[t]));
    }
    Runs runs{out_.binary(Opcode::Add, address_of(operand, operand + 1), out_.warp_sum(terms))};
    runs.distance = tmem_offset(tmem, mask_of(layout.thread[block.lane_bits - 1])) % kTmemLane;
    runs.word.bits = bits_of((kWordBytes / byte_width(tmem.scalar()) - 1) & tmem.axis_mask(1));

    std::map<uint32_t, uint32_t> words;
    for (const uint32_t start : runs.word.starts(layout)) words[tmem_offset(tmem, start)] = start;
    uint32_t length = out_.target.tuning().most_tmem_words;
    const auto fills = [&](uint32_t count) {
      return std::ranges::distance(words.begin(), words.lower_bound(count)) == count;
    };
    while (!fills(length)) length /= 2;
    for (const auto& [offset, start] : words)
      runs.starts[offset / length * length].push_back(start);
    return runs;
  }

  void load() const {
    const Layout layout = scheduled_.layout(op_.result());
    const Runs runs = runs_of(0, layout);
    sync(TmemSync::FenceAfter);
    std::vector<std::pair<uint32_t, Value>> loaded;
    for (const auto& [offset, starts] : runs.starts) {
      const Values words = out_.add({.code = Opcode::Tcgen05Load,
                                     .operands = {runs.address},
                                     .attributes = {offset, runs.distance}},
                                    std::vector<Type>(starts.size(), Scalar::I32));
      for (size_t i = 0; i < words.size(); ++i) loaded.emplace_back(starts[i], words[i]);
    }
    sync(TmemSync::WaitForLoads);
    sync(TmemSync::FenceBefore);
    Values registers(layout.register_count());
    for (const auto& [start, word] : loaded) {
      runs.word.scatter(layout, registers, start, out_.from_words({&word, 1}, type(0).scalar()));
    }
    values_.define(op_.result(), std::move(registers));
  }

  void store() const {
    const Layout layout = scheduled_.layout(op_.operands[0]);
    const Runs runs = runs_of(1, layout);
    const uint32_t in_group = mask_of(out_.block.lane_bits + kQuarterBits) - 1;
    in_warps_without(copy_bits(out_.block, layout) & ~in_group, [&] {
      sync(TmemSync::FenceAfter);
      for (const auto& [offset, starts] : runs.starts) {
        Values operands = {runs.address};
        for (const uint32_t start : starts) {
          Values parts = runs.word.gather(layout, values_.registers(op_.operands[0]), start);
          parts.resize(kWordBytes / byte_width(type(1).scalar()), Value(parts.back()));
          operands.push_back(out_.cast(Opcode::Bitcast, out_.to_words(parts)[0], Scalar::I32));
        }
        out_.effect(Opcode::Tcgen05Store, std::move(operands), {offset, runs.distance});
      }
      sync(TmemSync::WaitForStores);
      sync(TmemSync::FenceBefore);
    });
  }

  // ---- Products ----

  TmemKind kind() const {
    const auto format = op_.attribute<Microformat>(0);
    if (format == Microformat::E2M1) {
      return type(kTmemScalesA).scalar() == Scalar::F8E4 ? TmemKind::NvF4 : TmemKind::MxF4;
    }
    if (format != Microformat::None) return TmemKind::MxF8;
    const Scalar element = type(kTmemA).scalar();
    if (element == Scalar::F32) return TmemKind::Tf32;
    if (element == Scalar::I8) return TmemKind::I8;
    return bit_width(element) == 8 ? TmemKind::F8 : TmemKind::F16;
  }

  uint32_t extent(size_t operand, int axis) const {
    return static_cast<uint32_t>(type(operand).dim(axis));
  }

  Value element_at(size_t tmem, size_t stage, uint32_t row, uint32_t column) const {
    const uint32_t offset = tmem_offset(type(tmem), row * extent(tmem, 1) + column);
    return out_.binary(Opcode::Add, address_of(tmem, stage), offset);
  }

  void multiply() const {
    constexpr uint32_t kMostRows = 128;
    constexpr uint32_t kMostColumns = 256;
    const uint32_t columns = extent(kTmemSums, 1);
    const SharedMatrix right = values_.matrix_of(op_.operands[kTmemB]);
    const uint32_t own_columns = extent(kTmemB, 1);  // A block of a pair has half.
    const Descriptors b(out_, right, {}, own_columns);
    const bool a_is_shared = type(kTmemA).kind() == Kind::View;
    const SharedMatrix left = a_is_shared ? values_.matrix_of(op_.operands[kTmemA]) : right;
    const Descriptors a(out_, left, {}, 1);
    InstructionFields fields{
        .kind = kind(),
        .are_transposed = {a_is_shared && a.is_transposed(), b.is_transposed()},
        .m = std::min(extent(kTmemSums, 0), kMostRows),
        .n = std::min(columns, kMostColumns),
        .blocks = scheduled_.has_pairs ? 2U : 1U};
    for (size_t side = 0; side < 2; ++side) {
      fields.types.at(side) = type_field(type(side).scalar(), op_.attribute<Microformat>(side));
    }
    const Attributes buffers = {a_is_shared ? left.tile.buffer : -1, right.tile.buffer};
    const uint32_t depth = extent(kTmemA, 1);
    const Value elected = out_.make(Opcode::Elect, Scalar::I1, {});
    sync(TmemSync::FenceAfter);
    for (uint32_t k = 0; k < depth; k += kMmaDepthBytes / byte_width(type(kTmemA).scalar())) {
      for (uint32_t row = 0; row < extent(kTmemSums, 0); row += fields.m) {
        for (uint32_t column = 0; column < columns; column += fields.n) {
          const Value own_a =
              a_is_shared ? a.at(row * depth + k) : element_at(kTmemA, kTmemStage, row, k);
          issue(fields,
                {elected, element_at(kTmemSums, kTmemSumsStage, row, column), own_a,
                 b.at(k * own_columns + column)},
                {row, column, k}, buffers);
        }
      }
    }
  }

  /// `at` is the instruction's first row, column and element along K.
  void issue(const InstructionFields& fields, Values operands, std::array<uint32_t, 3> at,
             const Attributes& buffers) const {
    const uint32_t k = at[2];
    operands.push_back(k == 0 ? values_.scalar(op_.operands[kTmemAccumulates])
                              : out_.boolean(true));
    uint32_t group = 0;
    for (size_t scales = kTmemScalesA; scales < op_.operands.size(); ++scales) {
      group = k * extent(scales, 1) / extent(kTmemA, 1);
      operands.push_back(element_at(scales, kTmemStage, at.at(scales - kTmemScalesA), group));
    }
    Attributes attributes = {attribute(fields.kind), fields.word(group % kWordBytes)};
    append(attributes, buffers);
    out_.effect(Opcode::Tcgen05Mma, std::move(operands), std::move(attributes));
  }

  ThreadBuilder& out_;
  ValueTable& values_;
  const Function& scheduled_;
  const Op& op_;
};

}  // namespace

bool lower_tensor_memory(ThreadBuilder& out, ValueTable& values, const Op& op) {
  return TmemWriter(out, values, op).write();
}

}  // namespace despina::gpu
