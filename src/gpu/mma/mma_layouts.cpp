#include <algorithm>

#include "gpu/mma/mma.h"

namespace despina::gpu {

using namespace ir;

MmaShape::MmaShape(const Function& function, const Op& mma) {
  const Type a = function.type(mma.operands[0]);
  const Type c = function.type(mma.result());
  m = static_cast<uint32_t>(c.dim(c.rank() - 2));
  n = static_cast<uint32_t>(c.dim(c.rank() - 1));
  k = static_cast<uint32_t>(a.dim(a.rank() - 1));
  batches = static_cast<uint32_t>(c.size()) / (m * n);
}

uint32_t MmaShape::a_index(uint32_t batch, uint32_t row, uint32_t depth) const {
  return (batch % batches * m + row % m) * k + depth % k;
}

uint32_t MmaShape::b_index(uint32_t batch, uint32_t depth, uint32_t column) const {
  return (batch % batches * k + depth % k) * n + column % n;
}

uint32_t MmaShape::c_index(uint32_t batch, uint32_t row, uint32_t column) const {
  return (batch % batches * m + row % m) * n + column % n;
}

MmaShape::Position MmaShape::position_of(uint32_t c_index) const {
  return {c_index / (m * n), c_index / n % m, c_index % n};
}

namespace {

using Position = MmaShape::Position;

/// For each thread bit, how far it moves a thread's elements of the result.
using Steps = std::array<Position, kMaxThreadBits>;

int8_t bit_of(uint32_t index) {
  return index == 0 ? kNoBit : static_cast<int8_t>(log2_of(index));
}

/// Threads hold small squares, as a square needs the fewest operands for its products. Their
/// columns come in runs that one access reads, unless B lies along K: then only neighbouring
/// columns are in different banks.
Steps fma_steps(const MmaShape& shape, Block block, bool b_is_along_k) {
  const uint32_t each = std::max(shape.batches * shape.m * shape.n >> block.thread_bits, 1U);
  const uint32_t own_columns = std::min(shape.n, 1U << (log2_of(each) + 1) / 2);
  const uint32_t own_rows = std::min(shape.m, each / own_columns);
  Steps steps{};
  uint32_t column = b_is_along_k ? 1 : std::min(own_columns, 4U);
  uint32_t columns_left = shape.n / own_columns;
  uint32_t row = 1;
  uint32_t batch = 1;
  for (int t = 0; t < block.thread_bits; ++t) {
    if (columns_left > 1) {
      steps[t].column = std::exchange(column, column * 2);
      columns_left /= 2;
    } else if (row * own_rows < shape.m) {
      steps[t].row = std::exchange(row, row * 2);
    } else {
      steps[t].batch = std::exchange(batch, batch * 2);
    }
  }
  // Wide reads take half the cycles if lanes that differ in bit 0, or else in bit 1, agree.
  const auto first_row = std::find_if(steps.begin() + 1, steps.begin() + block.lane_bits,
                                      [](const Position& step) { return step.row != 0; });
  if (block.lanes() == 32 && first_row != steps.begin() + block.lane_bits) {
    std::rotate(steps.begin() + 1, first_row, first_row + 1);
  }
  return steps;
}

/// The result of one matrix instruction.
struct Patch {
  uint32_t rows;
  uint32_t columns;
  Steps lanes;
};

constexpr Patch kTensorCorePatch = {
    16, 8, {{{0, 0, 2}, {0, 0, 4}, {0, 1, 0}, {0, 2, 0}, {0, 4, 0}}}};

/// A lane of a matrix core sums runs of rows: of eight on RDNA 4, of one f64, and else of this
/// many. It is given the transposed product, so that they are columns, which suits stores and a
/// next mma.
constexpr uint32_t kWaveSums = 4;

Patch wave_patch(uint32_t size, uint32_t sums, Block block) {
  Patch patch{size, size};
  for (int t = 0; t < block.lane_bits; ++t) {
    const uint32_t lane = 1U << t;
    patch.lanes[t] = lane < size ? Position{0, lane, 0} : Position{0, 0, lane / size * sums};
  }
  return patch;
}

/// Which way warps divide a product.
enum class Division : uint8_t { Rows, WideSquares, TallSquares };

Steps patch_steps(const MmaShape& shape, Block block, const Patch& patch, Division division) {
  Steps steps = patch.lanes;
  int t = block.lane_bits;
  for (uint32_t batch = 1; batch < shape.batches && t < block.thread_bits; batch *= 2) {
    steps[t++].batch = batch;
  }
  uint32_t row_warps = 1;
  uint32_t column_warps = 1;
  for (int spare = block.thread_bits - t; spare > 0; --spare) {
    const uint32_t rows = shape.m / row_warps;
    const uint32_t columns = shape.n / column_warps;
    const bool prefers_rows = division == Division::Rows || rows > columns ||
                              (rows == columns && division == Division::WideSquares);
    if (rows > patch.rows && (prefers_rows || columns <= patch.columns)) {
      row_warps *= 2;
    } else if (columns > patch.columns) {
      column_warps *= 2;
    }
  }
  for (uint32_t i = 1; i < row_warps; i *= 2) steps[t++].row = patch.rows * i;
  for (uint32_t i = 1; i < column_warps; i *= 2) steps[t++].column = shape.n / column_warps * i;
  return steps;
}

/// In an operand's fragment, four lanes take a word of K each and the other lane bits pick a row of
/// A or a column of B. With `in_pairs` they take two neighbours instead, one for each half of K.
void shape_fragments(MmaLayouts& layouts, const MmaShape& shape, uint32_t element_bytes,
                     bool in_pairs) {
  const uint32_t word = in_pairs ? 2 : 4 / element_bytes;
  const uint32_t second_half = in_pairs && element_bytes == 4 ? 1 : 4 * word;
  for (uint32_t lane = 0; lane < 2; ++lane) {
    layouts.a.thread[lane] = bit_of(shape.a_index(0, 0, word << lane));
    layouts.b.thread[lane] = bit_of(shape.b_index(0, word << lane, 0));
  }
  for (uint32_t lane = 2; lane < 5; ++lane) {
    layouts.b.thread[lane] = bit_of(shape.b_index(0, 0, 1U << (lane - 2)));
  }
  layouts.a.fragment = {bit_of(shape.a_index(0, 8, 0)), bit_of(shape.a_index(0, 0, second_half))};
  layouts.b.fragment = {bit_of(shape.b_index(0, second_half, 0)), bit_of(shape.b_index(0, 0, 8))};
}

/// The low lane bits pick a row of A or a column of B, and the others a run along K. Any length of
/// run gives the same sum, as long as both operands have it.
void shape_wave_operands(MmaLayouts& layouts, const MmaShape& shape, Block block, uint32_t size,
                         uint32_t longest_run) {
  const uint32_t run = std::min(longest_run, shape.k * size >> block.lane_bits);
  for (int t = 0; t < block.lane_bits; ++t) {
    const uint32_t across = (1U << t) % size;
    const uint32_t depth = (1U << t) / size * run;
    layouts.a.thread[t] = bit_of(shape.a_index(0, across, depth));
    layouts.b.thread[t] = bit_of(shape.b_index(0, depth, across));
  }
  layouts.a.fragment[0] = bit_of(shape.a_index(0, 0, 1));
  layouts.b.fragment[0] = bit_of(shape.b_index(0, 1, 0));
}

bool uses_wmma(Block block) {
  return block.lane_bits == 5;
}

/// A lane has all of K, and the wave's second half repeats its first. The halves sum the even and
/// the odd lines of the product, so B's columns are dealt out to make those runs of `kWaveSums`.
void shape_wmma_operands(MmaLayouts& layouts, const MmaShape& shape) {
  constexpr std::array<uint32_t, 5> kRows = {1, 2, 4, 8, 0};
  constexpr std::array<uint32_t, 5> kColumns = {kWaveSums, 1, 2, 8, 0};
  for (size_t t = 0; t < kRows.size(); ++t) {
    layouts.a.thread[t] = bit_of(shape.a_index(0, kRows[t], 0));
    layouts.b.thread[t] = bit_of(shape.b_index(0, 0, kColumns[t]));
  }
}

uint32_t wave_size(const Function& function, const Op& mma) {
  const Block block = function.block;
  constexpr uint32_t kLarge = 32;
  if (uses_wmma(block) || function.scalar(mma.result()) == Scalar::F64) return kLarge / 2;
  const MmaShape shape(function, mma);
  // The small instruction would take four scales along K.
  if (has_scales(mma) && function.type(mma.operands[kMmaOperands]).dim(1) < 4) return kLarge;
  // Chained dots must agree, so only their rows, which they share, have a say.
  const uint32_t patches = shape.batches * (shape.m / kLarge) *
                           (mma.attribute<bool>(kMmaIsChained) ? 1 : shape.n / kLarge);
  return patches >> block.warp_bits() != 0 ? kLarge : kLarge / 2;
}

uint32_t wave_sums(const Function& function, const Op& mma) {
  if (function.scalar(mma.result()) == Scalar::F64) return 1;
  const bool is_rdna4 = uses_wmma(function.block) && instruction_of(mma) != Instruction::Wmma3;
  return is_rdna4 ? 2 * kWaveSums : kWaveSums;
}

Steps steps_of(const Function& function, const Op& mma) {
  const Block block = function.block;
  const MmaShape shape(function, mma);
  const auto instruction = mma.attribute<Instruction>(kMmaInstruction);
  if (instruction == Instruction::Fma)
    return fma_steps(shape, block, mma.attribute<bool>(kMmaBAlongK));
  const Patch patch = uses_matrix_core(mma)
                          ? wave_patch(wave_size(function, mma), wave_sums(function, mma), block)
                          : kTensorCorePatch;
  // Warps that share rows would each compute all of a left operand that is in registers.
  const bool computes_a = instruction == Instruction::MmaSync && mma.attribute<bool>(kMmaKeepsA);
  if (instruction == Instruction::Wgmma || mma.attribute<bool>(kMmaIsChained) || computes_a) {
    return patch_steps(shape, block, patch, Division::Rows);
  }
  // ldmatrix cannot transpose words, so each of such a B takes a read of its own.
  const bool b_is_dear = instruction == Instruction::MmaSync && !mma.attribute<bool>(kMmaBAlongK) &&
                         function.scalar(mma.operands[1]) == Scalar::F32;
  return patch_steps(shape, block, patch,
                     b_is_dear ? Division::TallSquares : Division::WideSquares);
}

/// Of four lanes, two give an instruction the scales of its rows, and one that of its column. The
/// others hold those of the warp's next instructions.
void shape_scales(MmaLayouts& layouts, const MmaShape& shape, const Steps& steps, int group_bits) {
  const uint32_t rows = layouts.c.registers / shape.n & ~8U;
  const uint32_t columns = layouts.c.registers & (shape.n - 1) & ~7U;
  const std::array<std::array<uint32_t, 5>, 2> lanes = {
      {{8, deposit(1, rows), 1, 2, 4}, {deposit(1, columns), deposit(2, columns), 1, 2, 4}}};
  for (size_t side = 0; side < 2; ++side) {
    Layout& layout = layouts.scales.at(side);
    for (size_t t = 0; t < steps.size(); ++t) {
      const uint32_t by_warp = side == 0 ? steps[t].row : steps[t].column;
      layout.thread[t] = bit_of((t < lanes[0].size() ? lanes[side][t] : by_warp) << group_bits);
    }
    layout.fill_registers(log2_of(side == 0 ? shape.m : shape.n) + group_bits);
  }
}

/// The low lane bits pick a row of A or a column of B, as for the operands, and the others a scale.
void shape_wave_scales(MmaLayouts& layouts, const MmaShape& shape, const Steps& steps, Block block,
                       uint32_t size, int group_bits) {
  for (size_t side = 0; side < 2; ++side) {
    Layout& layout = layouts.scales.at(side);
    const uint32_t lines = side == 0 ? shape.m : shape.n;
    for (int t = 0; t < block.thread_bits; ++t) {
      const uint32_t lane = t < block.lane_bits ? 1U << t : 0;
      const uint32_t by_warp = side == 0 ? steps[t].row : steps[t].column;
      const uint32_t line = lane != 0 ? lane % size : by_warp;
      layout.thread[t] = bit_of(line % lines << group_bits | lane / size);
    }
    layout.fill_registers(log2_of(lines) + group_bits);
  }
}

}  // namespace

WaveInstruction wave_instruction(const Function& function, const Op& mma, const Target& target) {
  const uint32_t size = wave_size(function, mma);
  const auto sharers_of_k = static_cast<uint32_t>(target.wave_groups(static_cast<int>(size)));
  if (has_scales(mma)) {
    const bool holds_pairs = mma.attribute<Microformat>(kMmaFormatA) == Microformat::E2M1;
    return {size, kWaveSums, sharers_of_k, holds_pairs ? kScaledRun / 2 : kScaledRun, false};
  }
  const auto run_of = [&](Scalar element) {
    const uint32_t own_depth = MmaShape(function, mma).k / sharers_of_k;
    return static_cast<uint32_t>(target.amd.longest_run(element, own_depth));
  };
  const uint32_t run =
      std::min(run_of(function.scalar(mma.operands[0])), run_of(function.scalar(mma.operands[1])));
  return {size, wave_sums(function, mma), sharers_of_k, run != 0 ? run : run_of(Scalar::F16),
          run == 0};
}

MmaLayouts mma_layouts(const Function& function, const Op& mma) {
  const Block block = function.block;
  const MmaShape shape(function, mma);
  const auto instruction = mma.attribute<Instruction>(kMmaInstruction);
  const Steps steps = steps_of(function, mma);
  MmaLayouts layouts;
  for (int t = 0; t < block.thread_bits; ++t) {
    const auto [batch, row, column] = steps[t];
    layouts.a.thread[t] = bit_of(shape.a_index(batch, row, 0));
    layouts.b.thread[t] = bit_of(shape.b_index(batch, 0, column));
    layouts.c.thread[t] = bit_of(shape.c_index(batch, row, column));
  }
  const auto element_bytes = static_cast<uint32_t>(byte_width(function.scalar(mma.operands[0])));
  if (instruction == Instruction::Wmma3) {
    shape_wmma_operands(layouts, shape);
  } else if (instruction == Instruction::MatrixCore) {
    const bool takes_sums = mma.attribute(kMmaIsChained) == kTakesSums &&
                            mma.attribute<bool>(kMmaKeepsA) &&
                            function.scalar(mma.operands[0]) != Scalar::I8;
    shape_wave_operands(layouts, shape, block, wave_size(function, mma),
                        takes_sums ? wave_sums(function, mma) : kVectorBytes / element_bytes);
  } else if (instruction != Instruction::Fma) {
    // One access reads a pair of f64, and a product leaves its sums in pairs.
    const bool takes_sums = instruction == Instruction::MmaSync &&
                            mma.attribute<bool>(kMmaIsChained) && mma.attribute<bool>(kMmaKeepsA);
    shape_fragments(layouts, shape, element_bytes,
                    element_bytes == 8 || (element_bytes == 4 && takes_sums));
  }
  layouts.a.fill_registers(function.type(mma.operands[0]).index_bits());
  layouts.b.fill_registers(function.type(mma.operands[1]).index_bits());
  layouts.c.fill_registers(function.type(mma.result()).index_bits());
  if (instruction == Instruction::MatrixCore && has_scales(mma)) {
    shape_wave_scales(layouts, shape, steps, block, wave_size(function, mma),
                      function.type(mma.operands[kMmaOperands]).axis_bits(1));
  }
  if (instruction == Instruction::MmaSync && has_scales(mma)) {
    shape_scales(layouts, shape, steps, function.type(mma.operands[kMmaOperands]).axis_bits(1));
  }
  return layouts;
}

}  // namespace despina::gpu
