#pragma once

#include "step.h"

namespace executor {

/// An address in tensor memory. The manual calls its rows lanes.
struct TensorPlace {
  explicit TensorPlace(uint32_t address) : row(address >> 16), column(address & 0xffff) {}
  TensorPlace(uint32_t row, uint32_t column) : row(row), column(column) {}

  uint32_t row;
  uint32_t column;
};

/// Checks and records an access to `rows` words down one column, and returns the first. They lie
/// within 16 rows that start at a multiple of 16.
uint32_t* touch_column(Step& step, Block& block, TensorPlace place, uint32_t rows, Access access);

/// The access of work that one lane puts in the tensor core's queue.
Access queued_access(Step& step, Access::Kind kind);

/// The block of an instruction with `.cta_group::1`, or those of its pair in their order.
std::vector<Block*> blocks_of_group(Step& step, int count);

}  // namespace executor
