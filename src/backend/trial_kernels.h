#pragma once

#include <cstdint>
#include <vector>

#include "despina/ir/function.h"
#include "despina/launch.h"
#include "despina/options.h"
#include "target/paths.h"

namespace despina::backend {

/// A small product in Tile IR, on whole numbers whose sums are exact in any order. It goes through
/// the same passes as a user's kernel.
struct Trial {
  ir::Function tiles;
  Options options;
  Grid grid{1, 1, 1};
  /// All of its arrays, and where each starts.
  std::vector<uint8_t> memory;
  std::vector<size_t> offsets;
  int steps = 0;  ///< Of its loop.

  /// For a copy of `memory` at that address.
  std::vector<uint64_t> arguments(uint64_t address) const;
  /// Its memory once the interpreter has run it.
  std::vector<uint8_t> expected() const;
};

/// Together they take each kind of instruction, layout and role that the path has on the target.
std::vector<Trial> trials_of(Path path, const Target& target);

}  // namespace despina::backend
