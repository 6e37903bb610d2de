#include <algorithm>

#include "gpu/dot_plan.h"

namespace despina::gpu {

using namespace ir;

DotShape::DotShape(const Function& function, const Op& dot) {
  const Type a = function.type(dot.operands[0]);
  const Type c = function.type(dot.result());
  m = static_cast<uint32_t>(c.dim(c.rank() - 2));
  n = static_cast<uint32_t>(c.dim(c.rank() - 1));
  k = static_cast<uint32_t>(a.dim(a.rank() - 1));
  batches = static_cast<uint32_t>(c.size()) / (m * n);
}

uint32_t DotShape::a_index(uint32_t batch, uint32_t row, uint32_t depth) const {
  return (batch % batches * m + row % m) * k + depth % k;
}

uint32_t DotShape::b_index(uint32_t batch, uint32_t depth, uint32_t column) const {
  return (batch % batches * k + depth % k) * n + column % n;
}

uint32_t DotShape::c_index(uint32_t batch, uint32_t row, uint32_t column) const {
  return (batch % batches * m + row % m) * n + column % n;
}

DotShape::Position DotShape::position_of(uint32_t c_index) const {
  return {c_index / (m * n), c_index / n % m, c_index % n};
}

namespace {

using Position = DotShape::Position;

/// For each thread bit, how far it moves a thread's elements of the result.
using Steps = std::array<Position, kMaxThreadBits>;

int8_t bit_of(uint32_t index) {
  return index == 0 ? kNoBit : static_cast<int8_t>(log2_of(index));
}

/// Threads hold small squares, as a square needs the fewest operands for its products.
Steps fma_steps(const DotShape& shape, Block block) {
  const uint32_t each = std::max(shape.batches * shape.m * shape.n >> block.thread_bits, 1U);
  const uint32_t own_columns = std::min(shape.n, 1U << (log2_of(each) + 1) / 2);
  const uint32_t own_rows = std::min(shape.m, each / own_columns);
  Steps steps{};
  uint32_t column = std::min(own_columns, 4U);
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
  return steps;
}

Steps tensor_core_steps(const DotShape& shape, Block block, bool prefers_rows) {
  constexpr uint32_t kRows = 16;
  constexpr uint32_t kColumns = 8;
  Steps steps = {{{0, 0, 2}, {0, 0, 4}, {0, 1, 0}, {0, 2, 0}, {0, 4, 0}}};
  int t = block.lane_bits;
  for (uint32_t batch = 1; batch < shape.batches && t < block.thread_bits; batch *= 2) {
    steps[t++].batch = batch;
  }
  uint32_t row_warps = 1;
  uint32_t column_warps = 1;
  for (int spare = block.thread_bits - t; spare > 0; --spare) {
    const uint32_t rows = shape.m / row_warps;
    const uint32_t columns = shape.n / column_warps;
    if (rows > kRows && (prefers_rows || rows >= columns || columns <= kColumns)) {
      row_warps *= 2;
    } else if (columns > kColumns) {
      column_warps *= 2;
    }
  }
  for (uint32_t i = 1; i < row_warps; i *= 2) steps[t++].row = kRows * i;
  for (uint32_t i = 1; i < column_warps; i *= 2) steps[t++].column = shape.n / column_warps * i;
  return steps;
}

/// In an operand's fragment, four lanes take a word of K each and the other lane bits pick a row of
/// A or a column of B.
void shape_fragments(DotLayouts& layouts, const DotShape& shape, uint32_t element_bytes) {
  const uint32_t word = 4 / element_bytes;
  for (uint32_t lane = 0; lane < 2; ++lane) {
    layouts.a.thread[lane] = bit_of(shape.a_index(0, 0, word << lane));
    layouts.b.thread[lane] = bit_of(shape.b_index(0, word << lane, 0));
  }
  for (uint32_t lane = 2; lane < 5; ++lane) {
    layouts.b.thread[lane] = bit_of(shape.b_index(0, 0, 1U << (lane - 2)));
  }
  layouts.a.fragment = {bit_of(shape.a_index(0, 8, 0)), bit_of(shape.a_index(0, 0, 4 * word))};
  layouts.b.fragment = {bit_of(shape.b_index(0, 4 * word, 0)), bit_of(shape.b_index(0, 0, 8))};
}

}  // namespace

DotLayouts dot_layouts(const Function& function, const Op& dot, Block block) {
  const DotShape shape(function, dot);
  const auto engine = dot.attribute<Engine>(kDotEngine);
  const bool prefers_rows = engine == Engine::Group || dot.attribute<bool>(kDotChained);
  const Steps steps = engine == Engine::Fma ? fma_steps(shape, block)
                                            : tensor_core_steps(shape, block, prefers_rows);
  DotLayouts layouts;
  for (int t = 0; t < block.thread_bits; ++t) {
    const auto [batch, row, column] = steps[t];
    layouts.a.thread[t] = bit_of(shape.a_index(batch, row, 0));
    layouts.b.thread[t] = bit_of(shape.b_index(batch, 0, column));
    layouts.c.thread[t] = bit_of(shape.c_index(batch, row, column));
  }
  if (engine != Engine::Fma) {
    shape_fragments(layouts, shape, byte_width(function.scalar(dot.operands[0])));
  }
  layouts.a.fill_registers(function.type(dot.operands[0]).index_bits());
  layouts.b.fill_registers(function.type(dot.operands[1]).index_bits());
  layouts.c.fill_registers(function.type(dot.result()).index_bits());
  return layouts;
}

}  // namespace despina::gpu
