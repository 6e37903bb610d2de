#pragma once

#include <vector>

#include "analysis/offset_bounds.h"
#include "despina/ir/function.h"

namespace despina::analysis {

/// A program that loads so much at once takes registers that others could use.
constexpr int64_t kWideProgramBytes = 48 << 10;

/// What a kernel may do to the memory behind each of its parameters. False means never.
struct Effects {
  std::vector<bool> reads;
  std::vector<bool> writes;
  /// The fewest bytes that one step of an offset from the parameter stands for.
  std::vector<int64_t> steps;
  /// Some written address was loaded or made from an integer, so that it may point anywhere.
  bool writes_elsewhere = false;
  /// As that, for any access.
  bool reaches_elsewhere = false;
  /// A loop waits for its loads, which a grid of few programs does not hide; or it maps wide tiles.
  bool minds_grid = false;
  /// It has a loop of products, and nothing that rules out splitting its programs at a glance.
  bool may_be_split = false;
  /// The operations that write, in the kernel's text.
  int write_count = 0;
  OffsetBounds offsets;
};

/// As Effects::may_be_split.
bool may_be_split(const ir::Function& function);

/// Traces the address of every access in Tile IR back to the parameters.
Effects effects_of(const ir::Function& function);

}  // namespace despina::analysis
