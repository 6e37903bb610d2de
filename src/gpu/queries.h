#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "analysis/access.h"
#include "gpu/layouts.h"

// Questions about tiles and loops that several stages ask.

namespace despina::gpu {

/// As `ir::definitions` gives them.
using Definitions = std::vector<const ir::Op*>;

/// How a load, store or atomic is best spread over threads.
struct AccessShape {
  int axis = 0;
  int element_bytes = 1;
  int64_t contiguous = 1;  ///< Elements that lie side by side along the axis.
  int64_t vector = 1;      ///< Of those, how many one instruction can move.
  ir::Masking masking = ir::Masking::Whole;

  int64_t vector_bytes() const { return vector * element_bytes; }
};

AccessShape access_shape(const ir::Function& function, const analysis::AccessAnalysis& facts,
                         const ir::Op& access);

/// Follows operations that only transpose a matrix or add or drop axes of size one.
struct MatrixSource {
  ir::Value value;
  BitMap bits;                      ///< From the matrix's flat index to the source's.
  std::vector<const ir::Op*> path;  ///< The operations passed, last applied first.
};

MatrixSource matrix_source(const ir::Function& function, const Definitions& definitions,
                           ir::Value matrix);

/// Whether `value` is computed from the result of an operation that `is_source` accepts, through
/// element-wise operations and views alone. It may give up and say no, so it proves nothing.
bool derives_from(const Definitions& definitions, ir::Value value,
                  const std::function<bool(const ir::Op&)>& is_source);

/// Whether any operation in the region passes the test, at any depth.
bool contains(const ir::Region& region, const std::function<bool(const ir::Op&)>& test);
bool contains(const ir::Region& region, ir::Opcode code);
bool contains_products(const ir::Region& region);

/// The region's own loops that hold products; none if a branch or a `while` does too.
std::vector<const ir::Op*> loops_of_products(const ir::Region& region);

/// How often a loop runs, if its bounds are constants of 32 bits.
std::optional<int64_t> trips_of(const ir::Function& function, const Definitions& definitions,
                                const ir::Op& loop);

/// For each value, how many of the loops around it may change it.
std::vector<int> loop_depths(const ir::Function& function);

/// What each thread does in one iteration of a loop.
struct Effort {
  int64_t loaded_bytes = 0;
  int64_t work = 0;  ///< Scalar operations.
};

/// For a loop that only loads tiles and accumulates them element by element; else all zero.
Effort accumulating_effort(const ir::Function& function, const ir::Op& loop);

}  // namespace despina::gpu
