// Tensor cores and their fragments, as the PTX manual lays them out.
//
// A lane is in group `lane / 4` and has place `lane % 4` there. Every product sums over eight
// registers of K, so the layouts are the same for all types once K is counted in those.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "check/simulator/factors.h"

namespace despina::check::simulator {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Scalar;
using Values = std::span<const ir::Value>;

constexpr int kLanes = 32;
constexpr int kRows = 16;
constexpr int kMostColumns = 256;
constexpr int kWarpsInGroup = 4;
constexpr int kChunkBytes = SharedMemory::kChunk;

// ---- Arithmetic ----

struct Product {
  Factor a;
  Factor b;
};

/// Sets d to a x b, plus c unless that is empty. Sums of 32 products of bytes are exact in f32.
void multiply(Warp& warp, const Product& product, Values c, Values d) {
  const size_t columns = product.b.lines.size();
  const std::vector<float> sums = products_of(product.a, product.b);
  for (size_t i = 0; i < d.size(); ++i) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const size_t row = lane / 4 + 8 * (i / 2 % 2);
      const size_t column = 8 * (i / 4) + 2 * (lane % 4) + i % 2;
      const float sum = sums[row * columns + column];
      const auto before = static_cast<uint32_t>(c.empty() ? 0 : warp[c[i]][lane]);
      warp[d[i]][lane] = product.a.holds_integers()
                             ? before + static_cast<uint32_t>(static_cast<int32_t>(sum))
                             : std::bit_cast<uint32_t>(std::bit_cast<float>(before) + sum);
    }
  }
}

// ---- Fragments in registers ----

/// Each register holds 8 lines of 16 bytes. They go through the lines first, and then along K.
void gather(const Warp& warp, Values registers, std::span<Line> lines) {
  const size_t blocks = lines.size() / 8;
  for (size_t i = 0; i < registers.size(); ++i) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      Line& line = lines[lane / 4 + 8 * (i % blocks)];
      std::memcpy(&line[kChunkBytes * (i / blocks) + 4 * (lane % 4)], &warp[registers[i]][lane], 4);
    }
  }
}

void run_double_mma(Warp& warp, const Op& op) {
  const auto number = [&](size_t operand, size_t lane) {
    return std::bit_cast<double>(warp[op.operands[operand]][lane]);
  };
  for (size_t i = 0; i < op.results.size(); ++i) {
    for (size_t lane = 0; lane < kLanes; ++lane) {
      const size_t column = 2 * (lane % 4) + i % 2;
      double sum = number(6 + i, lane);
      for (size_t k = 0; k < 8; ++k) {
        const double a = number(k / 4 * 2 + i / 2, lane / 4 * 4 + k % 4);
        const double b = number(4 + k / 4, column * 4 + k % 4);
        sum = std::fma(a, b, sum);
      }
      warp[op.results[i]][lane] = std::bit_cast<uint64_t>(sum);
    }
  }
}

void run_mma(Warp& warp, const Op& op) {
  if (op.attribute<Scalar>(0) == Scalar::F64) return run_double_mma(warp, op);
  const Values operands(op.operands);
  std::array<Line, kRows> a{};
  std::array<Line, 8> b{};
  gather(warp, operands.subspan(0, 4), a);
  gather(warp, operands.subspan(4, 2), b);
  multiply(warp, {{a, op.attribute<Scalar>(0)}, {b, op.attribute<Scalar>(1)}}, operands.subspan(6),
           op.results);
}

/// Of a's scales, one lane in four has those of a row, and the next those of the row 8 further on.
void run_scaled_mma(Warp& warp, const Op& op) {
  const Values operands(op.operands);
  std::array<Line, kRows> a{};
  std::array<Line, 8> b{};
  gather(warp, operands.subspan(0, 4), a);
  gather(warp, operands.subspan(4, 2), b);
  const auto scale = op.attribute<Scalar>(ir::kScaledScalar);
  Product product{{a, scale, op.attribute<ir::Microformat>(ir::kScaledFormatA)},
                  {b, scale, op.attribute<ir::Microformat>(ir::kScaledFormatB)}};
  const auto word = [&](size_t operand, size_t lane) {
    return static_cast<uint32_t>(warp[operands[operand]][lane] >>
                                 8 * op.attribute(ir::kScaledByte));
  };
  for (size_t row = 0; row < a.size(); ++row) {
    const size_t pair = 2 * op.attribute<size_t>(ir::kScaledLanesA);
    product.a.scales.push_back(word(10, row % 8 * 4 + pair + row / 8));
  }
  for (size_t column = 0; column < b.size(); ++column) {
    product.b.scales.push_back(word(11, column * 4 + op.attribute<size_t>(ir::kScaledLaneB)));
  }
  multiply(warp, product, operands.subspan(6, 4), op.results);
}

/// An 8x8 matrix of 16-bit elements. Read in order, its 32 words are those of the 32 lanes.
using Block = std::array<std::array<uint16_t, 8>, 8>;
using BlockWords = std::array<uint32_t, kLanes>;

void transpose(Block& block) {
  for (size_t row = 0; row < block.size(); ++row) {
    for (size_t column = 0; column < row; ++column)
      std::swap(block[row][column], block[column][row]);
  }
}

void run_load_matrix(Program& program, Warp& warp, const Op& op) {
  const Access access = program.access(warp, op);
  int lane = 0;
  for (const ir::Value result : op.results) {
    Block block{};
    for (auto& row : block) {
      const uint32_t address = shared_address(warp, op, lane++);
      std::memcpy(row.data(), program.shared.read_chunk(address, access), kChunkBytes);
    }
    if (op.attribute<bool>(2)) transpose(block);
    std::ranges::copy(std::bit_cast<BlockWords>(block), warp[result].begin());
  }
}

void run_store_matrix(Program& program, Warp& warp, const Op& op) {
  const Access access = program.access(warp, op);
  int lane = 0;
  for (const ir::Value value : Values(op.operands).subspan(1)) {
    BlockWords words{};
    std::ranges::copy(warp[value], words.begin());
    auto block = std::bit_cast<Block>(words);
    if (op.attribute<bool>(2)) transpose(block);
    for (const auto& row : block) {
      const auto bytes = std::bit_cast<std::array<uint8_t, kChunkBytes>>(row);
      program.shared.write(shared_address(warp, op, lane++), bytes.data(), kChunkBytes, access);
    }
  }
}

// ---- Operands in shared memory ----

uint64_t uniform_descriptor(const Row& row) {
  if (std::ranges::count(row, row[0]) != kLanes) {
    throw KernelFault("bad matrix descriptor: it differs between the lanes of a warp");
  }
  return row[0];
}

void require_fence(Warp& warp, Values registers) {
  for (const ir::Value value : registers) {
    if (warp.note(value).fences_before < warp.fences) continue;
    throw KernelFault("missing 'wgmma.fence': a register was computed after the last one");
  }
}

void check_shape(const Program& program, const Op& op) {
  const auto scalar = op.attribute<Scalar>(ir::kMmaScalarA);
  const int64_t n = op.attribute(ir::kMmaN);
  const bool a_is_shared = op.attribute(ir::kMmaBufferA) >= 0;
  const bool a_transposed = op.attribute<bool>(ir::kMmaTransposedA);
  const bool transposes = a_transposed || op.attribute<bool>(ir::kMmaTransposedB);
  const int64_t unit = scalar == Scalar::I8 && n > 32 ? 16 : 8;
  ensure(n % unit == 0 && n <= kMostColumns && std::ssize(op.results) == n / 2,
         "wgmma has no such N");
  ensure(!transposes || ir::bit_width(scalar) == 16, "wgmma transposes 16-bit operands only");
  ensure(a_is_shared || !a_transposed, "wgmma does not transpose registers");
  const int consumers = program.function.threads - program.function.producer_threads;
  ensure(consumers / program.launch.warp_width % kWarpsInGroup == 0,
         "wgmma needs whole groups of 4 warps");
}

/// Each warp computes its own 16 rows. The result is there at once, but may not be looked at, nor
/// the operands overwritten, until the warp has waited.
void run_group_mma(Program& program, Warp& warp, const Op& op) {
  check_shape(program, op);
  Access access = program.access(warp, op);
  access.event = warp.products.open(program.timeline).event;

  const bool a_is_shared = op.attribute(ir::kMmaBufferA) >= 0;
  const Values a_operands = Values(op.operands).first(a_is_shared ? 1 : 4);
  std::array<Line, kRows> a{};
  if (a_is_shared) {
    fetch(program.shared, uniform_descriptor(warp[a_operands[0]]), access,
          op.attribute<bool>(ir::kMmaTransposedA) ? 2 : 0, warp.place % kWarpsInGroup * kRows, a);
  } else {
    require_fence(warp, a_operands);
    gather(warp, a_operands, a);
    for (const ir::Value value : a_operands) warp.note(value).reader = access.event;
  }
  std::vector<Line> b(op.attribute<size_t>(ir::kMmaN));
  access.buffer = op.attribute<int32_t>(ir::kMmaBufferB);
  fetch(program.shared, uniform_descriptor(warp[op.operands[a_operands.size()]]), access,
        op.attribute<bool>(ir::kMmaTransposedB) ? 2 : 0, 0, b);

  const Values c = Values(op.operands).last(op.results.size());
  require_fence(warp, c);
  const bool accumulates = warp[op.operands[a_operands.size() + 1]][0] != 0;
  multiply(warp,
           {{a, op.attribute<Scalar>(ir::kMmaScalarA)}, {b, op.attribute<Scalar>(ir::kMmaScalarB)}},
           accumulates ? c : Values(), op.results);
  for (const ir::Value result : op.results)
    warp.note(result) = {.product = access.event, .writer = &op};
}

void pass_through(Warp& warp, const Op& op) {
  for (size_t i = 0; i < op.results.size(); ++i) {
    warp[op.results[i]].assign(warp[op.operands[i]]);
    warp.note(op.results[i]) = warp.note(op.operands[i]);
  }
}

void run_group_wait(Program& program, Warp& warp, const Op& op) {
  for (size_t count = warp.products.older_than(op.attribute(0)); count > 0; --count) {
    program.timeline.finish(warp.products.queue.front().event, warp.index);
    warp.products.queue.pop_front();
  }
  pass_through(warp, op);
}

}  // namespace

void check_registers(const Program& program, Warp& warp, const Op& op) {
  const bool only_passes_on = ir::has(op.code, ir::Control) || op.code == Opcode::WgmmaFence ||
                              op.code == Opcode::WgmmaWait;
  if (only_passes_on) return;
  const size_t accumulators = op.code == Opcode::Wgmma ? op.results.size() : 0;
  for (const ir::Value operand : Values(op.operands).first(op.operands.size() - accumulators)) {
    if (program.timeline.is_finished(warp.note(operand).product)) continue;
    throw KernelFault("missing 'wgmma.wait': an operand is the result of a 'wgmma' in flight, " +
                      describe(program.function, *warp.note(operand).writer));
  }
  for (const ir::Value result : op.results) {
    Note& note = warp.note(result);
    if (!program.timeline.is_finished(note.reader)) {
      throw KernelFault(
          "missing 'wgmma.wait': a 'wgmma' in flight still reads the result's register");
    }
    note.fences_before = op.code == Opcode::Constant ? 0 : warp.fences;
  }
}

void run_matrix_op(Program& program, Warp& warp, const Op& op) {
  require_whole_warp(warp);
  switch (op.code) {
    case Opcode::LoadMatrix: return run_load_matrix(program, warp, op);
    case Opcode::StoreMatrix: return run_store_matrix(program, warp, op);
    case Opcode::MmaSync: return run_mma(warp, op);
    case Opcode::MmaScaled: return run_scaled_mma(warp, op);
    case Opcode::Wgmma: return run_group_mma(program, warp, op);
    case Opcode::WgmmaCommit: return warp.products.commit();
    case Opcode::WgmmaWait: return run_group_wait(program, warp, op);
    default: ++warp.fences; return pass_through(warp, op);
  }
}

}  // namespace despina::check::simulator
