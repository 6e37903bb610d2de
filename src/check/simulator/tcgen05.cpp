// The instructions of tensor memory. Their results are there at once, but nothing is ordered after
// them until a warp has waited.

#include <algorithm>
#include <cstring>

#include "check/simulator/cluster.h"
#include "check/simulator/factors.h"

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
  const uint32_t address = program.tensor_memory.allocate(op.attribute<uint32_t>(2));
  const auto bytes = std::bit_cast<std::array<uint8_t, sizeof address>>(address);
  program.shared.write(shared_address(warp, op, 0), bytes.data(), sizeof address,
                       program.access(warp, op));
}

void run_access(Program& program, Warp& warp, const Op& op) {
  const bool loads = op.code == Opcode::Tcgen05Load;
  Event& work = loads ? warp.tmem.loads : warp.tmem.stores;
  if (program.timeline.is_finished(work)) work = program.timeline.start();
  const Access access = access_by(warp, op, work);
  const uint32_t first = uniform_word(warp, op.operands[0]) + op.attribute<uint32_t>(0);
  const uint32_t to_upper = op.attribute(1) != 0 ? op.attribute<uint32_t>(1) : kAtOnce * kLane;
  const std::span<const ir::Value> words =
      loads ? std::span(op.results) : std::span(op.operands).subspan(1);
  for (uint32_t half = 0; half < 2; ++half) {
    const uint32_t address = first + half * to_upper;
    if (address / kLane / kQuarter != warp.place % 4U) {
      throw KernelFault("out of bounds: a warp reaches only its own quarter of tensor memory");
    }
    for (uint32_t i = 0; i < words.size(); ++i) {
      uint64_t* const lanes = &warp[words[i]][size_t{half} * kAtOnce];
      if (loads) {
        std::ranges::copy(program.tensor_memory.read(address + i, access), lanes);
      } else {
        std::copy_n(lanes, kAtOnce,
                    program.tensor_memory.write(address + i, access, false).begin());
      }
    }
  }
}

/// One tcgen05.mma, as its instruction descriptor has it.
class TmemProduct {
 public:
  TmemProduct(Program& program, Warp& warp, const Op& op, int lane)
      : program_(program), warp_(warp), op_(op), lane_(lane), kind_(op.attribute<TmemKind>(0)) {
    TmemWork& work = warp.tmem;
    if (work.products == 0) work.agent = program.timeline.add_agent();
    work.lane = lane;
    access_ = access_by(warp, op, program.timeline.start());
    program.timeline.finish(access_.event, work.agent, ++work.products);
  }

  /// Each block of a pair has half of a and of the sums, and lends the other its half of b.
  void run() {
    std::vector<Program*> blocks = {&program_};
    if (program_.function.has_pairs) {
      const auto peer = [&](int rank) { return &program_.cluster.visit(program_, rank, access_); };
      blocks = {peer(program_.rank & ~1), peer(program_.rank | 1)};
    }
    const auto rows = static_cast<uint32_t>((field(24, 5) << 4) / blocks.size());
    const uint32_t columns = field(17, 6) << 3;
    check(rows, columns);
    std::vector<Line> a(rows);
    std::vector<Line> b(columns);
    const size_t share = columns / blocks.size();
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

  void check(uint32_t rows, uint32_t columns) const {
    const bool has_shape =
        (rows == 128 || (rows == 64 && !is_scaled())) && columns % 16 == 0 && columns - 1 < 256;
    const bool transposes = field(15, 2) != 0;
    const bool has_types = is_scaled() ? field(23, 1) == (kind_ == TmemKind::NvF4 ? 0 : 1)
                                       : field(4, 2) == (kind_ == TmemKind::I8 ? 2 : 1);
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
    constexpr uint64_t kVersion = uint64_t{1} << 46;
    access_.buffer = op_.attribute<int32_t>(2 + side);
    const uint32_t across_bytes = field(15 + side, 1) * (kind_ == TmemKind::F16 ? 2 : 1);
    fetch(block_->shared, operand(2 + side) ^ kVersion, access_, across_bytes, 0, lines);
  }

  void fetch_from_tensor_memory(std::span<Line> lines) const {
    for (uint32_t row = 0; row < lines.size(); row += kAtOnce) {
      const auto first = static_cast<uint32_t>(operand(2)) + lane_of(row, lines.size());
      for (size_t word = 0; word < kBytesOfK / 4; ++word) {
        const TensorMemory::Words words = block_->tensor_memory.read(first + word, access_);
        for (uint32_t i = 0; i < kAtOnce; ++i) std::memcpy(&lines[row + i][4 * word], &words[i], 4);
      }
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
    factor.format = type == 0 ? Microformat::E4M3 : Microformat::E5M2;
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

  /// One thread's products into the same sums keep their order, if they have one kind and shape.
  static bool are_pipelined(const Access& earlier, const Access& later) {
    constexpr int64_t kShapeBits = 0x1f7e0000;
    return earlier.op->code == Opcode::Tcgen05Mma && earlier.warp == later.warp &&
           earlier.op->attribute(0) == later.op->attribute(0) &&
           ((earlier.op->attribute(1) ^ later.op->attribute(1)) & kShapeBits) == 0;
  }

  void add(const std::vector<float>& sums, uint32_t rows, uint32_t columns) const {
    const bool accumulates = operand(4) != 0;
    for (uint32_t row = 0; row < rows; row += kAtOnce) {
      const auto first = static_cast<uint32_t>(operand(1)) + lane_of(row, rows);
      for (uint32_t column = 0; column < columns; ++column) {
        size_t at = size_t{row} * columns + column;
        for (uint32_t& word :
             block_->tensor_memory.write(first + place_of_column(column, rows, columns), access_,
                                         accumulates, are_pipelined)) {
          const uint32_t before = accumulates ? word : 0;
          word = kind_ == TmemKind::I8
                     ? before + static_cast<uint32_t>(static_cast<int32_t>(sums[at]))
                     : std::bit_cast<uint32_t>(std::bit_cast<float>(before) + sums[at]);
          at += columns;
        }
      }
    }
  }

  Program& program_;
  Program* block_ = nullptr;  ///< The one whose memory is being used.
  const Warp& warp_;
  const Op& op_;
  const int lane_;
  const TmemKind kind_;
  Access access_;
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
  require_whole_warp(warp);
  switch (op.code) {
    case Opcode::Tcgen05Alloc: return run_allocation(program, warp, op);
    case Opcode::Tcgen05Free:
      return program.tensor_memory.free(uniform_word(warp, op.operands[0]),
                                        op.attribute<uint32_t>(0),
                                        access_by(warp, op, Event::None));
    case Opcode::Tcgen05Sync: return run_sync(program, warp, op.attribute<ir::TmemSync>(0));
    default: return run_access(program, warp, op);
  }
}

}  // namespace despina::check::simulator
