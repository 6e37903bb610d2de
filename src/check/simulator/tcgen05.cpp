// The instructions of tensor memory. Their results are there at once, but nothing is ordered after
// them until a warp has waited.

#include <algorithm>
#include <cstring>

#include "check/simulator/cluster.h"
#include "check/simulator/factors.h"
#include "ir/evaluate.h"

namespace despina::check::simulator {
namespace {

using ir::Microformat;
using ir::Op;
using ir::Opcode;
using ir::Scalar;
using ir::TmemKind;

constexpr uint32_t kLane = TensorMemory::kLane;
constexpr uint32_t kAtOnce = TensorMemory::kLanesAtOnce;
constexpr uint32_t kQuarter = 32;

uint32_t uniform_word(const Warp& warp, ir::Value value) {
  const Row row = warp[value];
  if (std::ranges::count(row, row[0]) != row.width()) {
    throw KernelFault("bad address: it differs between the lanes of a warp");
  }
  return static_cast<uint32_t>(row[0]);
}

Access access_by(const Warp& warp, const Op& op, Event event) {
  return {&op, event, static_cast<int16_t>(warp.index)};
}

void run_allocation(Program& program, const Warp& warp, const Op& op) {
  if (program.function.has_pairs) {
    program.cluster.visit(program, program.rank ^ 1, program.access(warp, op));
  }
  const uint32_t address = program.tensor_memory.allocate(op.attribute<uint32_t>(2));
  const auto bytes = std::bit_cast<std::array<uint8_t, sizeof address>>(address);
  program.shared.write(shared_address(warp, op, 0), bytes.data(), sizeof address,
                       program.access(warp, op));
}

/// The lane and the column of a thread's word, from the instruction's address.
std::pair<uint32_t, uint32_t> place_of_word(ir::TmemShape shape, uint32_t thread, uint32_t word) {
  switch (shape) {
    case ir::TmemShape::Pairs: return {thread % 2 * 8 + thread / 4, 2 * word + thread / 2 % 2};
    case ir::TmemShape::Fours: return {word % 2 * 8 + thread / 4, word / 2 * 4 + thread % 4};
    case ir::TmemShape::Eights:
      return {word / 2 % 2 * 8 + thread / 4, word / 4 * 8 + thread % 4 * 2 + word % 2};
    default: return {thread % kAtOnce, word};
  }
}

void reduce_words(const Warp& warp, const Op& op, std::span<const ir::Value> words) {
  const int64_t reduction = op.attribute(ir::kWordsReduction);
  const bool keeps_nan = (reduction & ir::kTmemNan) != 0;
  Opcode code = keeps_nan ? Opcode::FMaxNan : Opcode::FMax;
  if ((reduction & ir::kTmemMin) != 0) code = keeps_nan ? Opcode::FMinNan : Opcode::FMin;
  const uint64_t kept = (reduction & ir::kTmemAbs) != 0 ? INT32_MAX : UINT32_MAX;
  for (int lane = 0; lane < warp.width; ++lane) {
    uint64_t extreme = warp[words[0]][lane] & kept;
    for (const ir::Value word : words) {
      extreme = ir::evaluate({code, Scalar::F32, Scalar::F32}, extreme, warp[word][lane] & kept, 0);
    }
    warp[op.results.back()][lane] = extreme;
  }
}

/// One tcgen05.ld or tcgen05.st.
class WordTransfer {
 public:
  WordTransfer(Program& program, Warp& warp, const Op& op)
      : program_(program),
        warp_(warp),
        op_(op),
        loads_(op.code == Opcode::Tcgen05Load),
        shape_(op.attribute<ir::TmemShape>(ir::kWordsShape)),
        spread_(op.attribute<bool>(ir::kWordsArePacked) ? 2 : 1) {
    Event& work = loads_ ? warp.tmem.loads : warp.tmem.stores;
    if (program.timeline.is_finished(work)) work = program.timeline.start();
    access_ = access_by(warp, op, work);
  }

  void run() const {
    const bool reduces = loads_ && op_.attribute(ir::kWordsReduction) != 0;
    const std::span<const ir::Value> words =
        loads_ ? std::span(op_.results).first(op_.results.size() - (reduces ? 1 : 0))
               : std::span(op_.operands).subspan(1);
    const uint32_t first =
        uniform_word(warp_, op_.operands[0]) + op_.attribute<uint32_t>(ir::kWordsOffset);
    const uint32_t to_upper = shape_ == ir::TmemShape::Lanes
                                  ? kAtOnce * kLane
                                  : op_.attribute<uint32_t>(ir::kWordsDistance);
    const size_t count = words.size() * spread_ * (shape_ > ir::TmemShape::Halves ? 2 : 1);
    const Columns lower = reach(first, count);
    const Columns upper = to_upper == 0 ? lower : reach(first + to_upper, count);
    for (uint32_t word = 0; word < words.size(); ++word) {
      const Row row = warp_[words[word]];
      for (uint32_t thread = 0; thread < kQuarter; ++thread) {
        const auto [lane, column] = place_of_word(shape_, thread, word);
        move(row[thread], &(thread < kAtOnce ? lower : upper)[size_t{column} * spread_], lane);
      }
    }
    if (reduces) reduce_words(warp_, op_, words);
  }

 private:
  using Columns = std::vector<uint32_t*>;

  Columns reach(uint32_t first, size_t count) const {
    if (first / kLane / kQuarter != warp_.place % 4U) {
      throw KernelFault("out of bounds: a warp reaches only its own quarter of tensor memory");
    }
    TensorMemory& memory = program_.tensor_memory;
    Columns columns;
    for (uint32_t address = first; address < first + count; ++address) {
      columns.push_back(loads_ ? memory.read(address, access_).data()
                               : memory.write(address, access_, false).data());
    }
    return columns;
  }

  void move(uint64_t& word, uint32_t* const* columns, uint32_t lane) const {
    const uint32_t bits = 32 / spread_;
    const uint64_t mask = (uint64_t{1} << bits) - 1;
    if (loads_) word = 0;
    for (uint32_t part = 0; part < spread_; ++part) {
      if (loads_) {
        word |= (columns[part][lane] & mask) << part * bits;
      } else {
        columns[part][lane] = word >> part * bits & mask;
      }
    }
  }

  Program& program_;
  const Warp& warp_;
  const Op& op_;
  const bool loads_;
  const ir::TmemShape shape_;
  const uint32_t spread_;  ///< The columns of one word.
  Access access_;
};

/// The access of a product or a copy that one lane starts.
Access queue_work(Program& program, Warp& warp, const Op& op, int lane) {
  TmemWork& work = warp.tmem;
  if (work.products == 0) work.agent = program.timeline.add_agent();
  work.lane = lane;
  work.last = access_by(warp, op, program.timeline.start());
  program.timeline.finish(work.last.event, work.agent, ++work.products);
  return work.last;
}

/// The blocks in which that work is done.
std::vector<Program*> blocks_at_work(Program& program, const Access& work) {
  if (!program.function.has_pairs) return {&program};
  const auto peer = [&](int rank) { return &program.cluster.visit(program, rank, work); };
  return {peer(program.rank & ~1), peer(program.rank | 1)};
}

/// The version of a matrix descriptor, in which alone it differs from wgmma's.
constexpr uint64_t kDescriptorVersion = uint64_t{1} << 46;

void run_copy_in(Program& program, const Warp& warp, Access access, int lane) {
  constexpr uint32_t kAllRows = 128;
  const Op& op = *access.op;
  access.buffer = op.attribute<int32_t>(0);
  const auto bytes = op.attribute<uint32_t>(2);
  std::vector<Line> lines(op.attribute(1));
  fetch(program.shared, warp[op.operands[2]][lane] ^ kDescriptorVersion, access, 0, 0, lines,
        bytes == kBytesOfK ? Extent::Whole : Extent::FirstHalf);
  const auto first = static_cast<uint32_t>(warp[op.operands[1]][lane]);
  for (uint32_t row = 0; row < kAllRows; row += kAtOnce) {
    for (uint32_t column = 0; column < bytes / 4; ++column) {
      const TensorMemory::Words words =
          program.tensor_memory.write(first + row * kLane + column, access, false);
      for (uint32_t i = 0; i < kAtOnce; ++i) {
        std::memcpy(&words[i], &lines[(row + i) % lines.size()][size_t{4} * column], 4);
      }
    }
  }
}

/// One tcgen05.mma, as its instruction descriptor has it.
class TmemProduct {
 public:
  TmemProduct(Program& program, Warp& warp, const Op& op, int lane)
      : program_(program),
        warp_(warp),
        op_(op),
        lane_(lane),
        kind_(op.attribute<TmemKind>(0)),
        access_(queue_work(program, warp, op, lane)) {}

  /// Each block of a pair has half of a and of the sums, and lends the other its half of b.
  void run() {
    const std::vector<Program*> blocks = blocks_at_work(program_, access_);
    const auto rows = static_cast<uint32_t>((field(24, 5) << 4) / blocks.size());
    const uint32_t columns = field(17, 6) << 3;
    const auto share = static_cast<uint32_t>(columns / blocks.size());
    check(rows, share);
    std::vector<Line> a(rows);
    std::vector<Line> b(columns);
    for (size_t i = 0; i < blocks.size(); ++i) {
      block_ = blocks[i];
      fetch_shared(1, std::span(b).subspan(i * share, share));
    }
    for (Program* block : blocks) {
      block_ = block;
      if (op_.attribute(2) >= 0) {
        fetch_shared(0, a);
      } else {
        fetch_from_tensor_memory(a);
      }
      add(products_of(factor(0, a), factor(1, b)), rows, columns);
    }
  }

 private:
  uint64_t operand(size_t position) const { return warp_[op_.operands[position]][lane_]; }
  uint32_t field(int shift, int bits) const {
    return op_.attribute<uint32_t>(1) >> shift & ((1U << bits) - 1);
  }
  bool is_scaled() const { return kind_ >= TmemKind::MxF8; }
  bool sums_halves() const {
    return (kind_ == TmemKind::F16 || kind_ == TmemKind::F8) && field(4, 2) == 0;
  }
  /// Whether a factor is e2m1 that takes the room of bytes.
  bool is_padded(int side) const { return kind_ == TmemKind::MxF8 && field(7 + 3 * side, 3) == 5; }

  void check(uint32_t rows, uint32_t columns) const {
    const uint32_t unit = field(16, 1) != 0 && kind_ >= TmemKind::F8 ? 16 : 8;
    const bool has_shape = (rows == 128 || (rows == 64 && !is_scaled())) && columns % unit == 0 &&
                           field(17, 6) - 1 < 32;
    const bool transposes = field(15, 2) != 0;
    const bool has_types = is_scaled()
                               ? field(23, 1) == (kind_ == TmemKind::NvF4 ? 0 : 1)
                               : field(4, 2) == (kind_ == TmemKind::I8 ? 2 : 1) || sums_halves();
    if (!has_shape || !has_types || field(0, 4) != 0 || field(13, 2) != 0 ||
        (transposes && (kind_ == TmemKind::Tf32 || kind_ > TmemKind::MxF8))) {
      throw KernelFault("bad instruction descriptor: " + std::to_string(op_.attribute(1)));
    }
  }

  /// With 64 rows, each quarter of the lanes has 16; but in a pair they take the first half.
  uint32_t lane_of(uint32_t row, size_t rows) const {
    return (rows == 64 && !program_.function.has_pairs ? 2 * row : row) * kLane;
  }

  /// The other half of the lanes then has the second half of the columns.
  uint32_t place_of_column(uint32_t column, uint32_t rows, uint32_t columns) const {
    const bool is_folded = rows == 64 && program_.function.has_pairs && column >= columns / 2;
    return is_folded ? column - columns / 2 + rows * kLane : column;
  }

  void fetch_shared(int side, std::span<Line> lines) {
    access_.buffer = op_.attribute<int32_t>(2 + side);
    const uint32_t across_bytes = field(15 + side, 1) * (kind_ == TmemKind::F16 ? 2 : 1);
    fetch(block_->shared, operand(2 + side) ^ kDescriptorVersion, access_, across_bytes, 0, lines,
          is_padded(side) ? Extent::Nibbles : Extent::Whole);
  }

  void fetch_from_tensor_memory(std::span<Line> lines) const {
    if (operand(2) / kLane != operand(1) / kLane) {
      throw KernelFault("bad address: in tensor memory, a factor lies in the lanes of its sums");
    }
    for (uint32_t row = 0; row < lines.size(); row += kAtOnce) {
      const auto first = static_cast<uint32_t>(operand(2)) + lane_of(row, lines.size());
      for (size_t word = 0; word < kBytesOfK / 4; ++word) {
        const TensorMemory::Words words = block_->tensor_memory.read(first + word, access_);
        for (uint32_t i = 0; i < kAtOnce; ++i) std::memcpy(&lines[row + i][4 * word], &words[i], 4);
      }
    }
    if (!is_padded(0)) return;
    // Four bits lie in the middle of their byte.
    for (Line& line : lines) {
      for (uint8_t& byte : line) byte = e2m1_as_e4m3(byte >> 2);
    }
  }

  Scalar scalar_of(uint32_t type) const {
    switch (kind_) {
      case TmemKind::F16: return type == 0 ? Scalar::F16 : Scalar::BF16;
      case TmemKind::Tf32: return Scalar::F32;
      case TmemKind::F8: return type == 0 ? Scalar::F8E4 : Scalar::F8E5;
      case TmemKind::NvF4: return Scalar::F8E4;
      default: return Scalar::I8;
    }
  }

  Factor factor(int side, std::span<const Line> lines) const {
    const uint32_t type = field(7 + 3 * side, 3);
    Factor factor{lines, scalar_of(type)};
    if (!is_scaled()) return factor;
    factor.format = type == 1 ? Microformat::E5M2 : Microformat::E4M3;
    if (kind_ != TmemKind::MxF8) factor.format = Microformat::E2M1;
    const uint32_t byte = field(side == 0 ? 29 : 4, 2);
    for (uint32_t line = 0; line < lines.size(); line += kAtOnce) {
      const auto address = static_cast<uint32_t>(operand(5 + side));
      for (const uint32_t word : scales_at(address + line % kQuarter * kLane + line / kQuarter)) {
        factor.scales.push_back(word >> 8 * byte);
      }
    }
    return factor;
  }

  TensorMemory::Words scales_at(uint32_t address) const {
    const TensorMemory::Words first = block_->tensor_memory.read(address, access_);
    for (uint32_t quarter = 1; quarter < 4; ++quarter) {
      const uint32_t copy = address + quarter * kQuarter * kLane;
      if (std::ranges::equal(first, block_->tensor_memory.read(copy, access_))) continue;
      throw KernelFault("bad block scales: each quarter of tensor memory needs the same");
    }
    return first;
  }

  uint32_t added(uint32_t before, float sum) const {
    if (kind_ == TmemKind::I8) return before + static_cast<uint32_t>(static_cast<int32_t>(sum));
    if (!sums_halves()) return std::bit_cast<uint32_t>(std::bit_cast<float>(before) + sum);
    const double total = ir::float_value(before & UINT16_MAX, Scalar::F16) + sum;
    return static_cast<uint32_t>(ir::float_bits(total, Scalar::F16));
  }

  void add(const std::vector<float>& sums, uint32_t rows, uint32_t columns) const {
    const bool accumulates = operand(4) != 0;
    for (uint32_t row = 0; row < rows; row += kAtOnce) {
      const auto first = static_cast<uint32_t>(operand(1)) + lane_of(row, rows);
      for (uint32_t column = 0; column < columns; ++column) {
        size_t at = size_t{row} * columns + column;
        for (uint32_t& word : block_->tensor_memory.write(
                 first + place_of_column(column, rows, columns), access_, accumulates)) {
          word = added(accumulates ? word : 0, sums[at]);
          at += columns;
        }
      }
    }
  }

  Program& program_;
  const Warp& warp_;
  const Op& op_;
  const int lane_;
  const TmemKind kind_;
  Access access_;
  Program* block_ = nullptr;  ///< The one whose memory is being used.
};

void run_sync(Program& program, const Warp& warp, ir::TmemSync kind) {
  if (kind == ir::TmemSync::WaitForLoads) program.timeline.finish(warp.tmem.loads, warp.index);
  if (kind == ir::TmemSync::WaitForStores) program.timeline.finish(warp.tmem.stores, warp.index);
}

}  // namespace

void run_tcgen05_op(Program& program, Warp& warp, const Op& op) {
  if (op.code == Opcode::Tcgen05Mma) {
    for (const int lane : warp.active.where(warp[op.operands[0]])) {
      TmemProduct(program, warp, op, lane).run();
    }
    return;
  }
  if (op.code == Opcode::Tcgen05Copy) {
    for (const int lane : warp.active.where(warp[op.operands[0]])) {
      const Access access = queue_work(program, warp, op, lane);
      for (Program* block : blocks_at_work(program, access))
        run_copy_in(*block, warp, access, lane);
    }
    return;
  }
  require_whole_warp(warp);
  switch (op.code) {
    case Opcode::Tcgen05Alloc: return run_allocation(program, warp, op);
    case Opcode::Tcgen05Free:
      return program.tensor_memory.free(uniform_word(warp, op.operands[0]),
                                        op.attribute<uint32_t>(0),
                                        access_by(warp, op, Event::None));
    case Opcode::Tcgen05Sync: return run_sync(program, warp, op.attribute<ir::TmemSync>(0));
    default: return WordTransfer(program, warp, op).run();
  }
}

}  // namespace despina::check::simulator
