#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "analysis/access.h"
#include "gpu/layouts.h"
#include "gpu/remarks.h"
#include "target/target.h"

// The passes that prepare Tile IR for threads, and what they tell the later ones.

namespace despina::gpu {

/// A buffer that Stage, StageAsync and Staged name by its position.
struct StagedBuffer {
  ir::Type type;
  int inner_axis = 0;  ///< Of its `swizzled_layout`.
  ir::Location location = ir::Location::Unknown;
  int slots = 1;
  bool needs_fence = false;  ///< Tensor cores or the copy engine read it.
  /// A pipeline orders the accesses to its own buffers, so they need no further barrier.
  bool is_pipelined = false;
  /// Threads transpose the tile in their registers as they write it, and only threads read it.
  bool is_transposed = false;

  int64_t slot_bytes() const;
  int alignment() const;
};

using Staging = std::vector<StagedBuffer>;

/// The positions of StageAsync's attributes. For the first, see ragged.h.
constexpr size_t kCopyIsRagged = 1;
constexpr size_t kCopyVector = 2;

/// How a load, store or atomic is best spread over threads.
struct AccessShape {
  int axis = 0;
  int element_bytes = 1;
  int64_t contiguous = 1;  ///< Elements that lie side by side along the axis.
  int64_t vector = 1;      ///< Of those, how many one instruction can move.
  /// Whether a vector that is masked off may have any address.
  bool may_mask_misaligned = false;

  int64_t vector_bytes() const { return vector * element_bytes; }
};

AccessShape access_shape(const analysis::AccessAnalysis& facts, ir::Type pointers,
                         ir::Value pointer, ir::Value mask, ir::Scalar element);
AccessShape access_shape(const ir::Function& function, const analysis::AccessAnalysis& facts,
                         const ir::Op& access);

/// Follows operations that only transpose a matrix or add or drop axes of size one.
struct MatrixSource {
  ir::Value value;
  BitMap bits;                      ///< From the matrix's flat index to the source's.
  std::vector<const ir::Op*> path;  ///< The operations passed, last applied first.
};

MatrixSource matrix_source(const ir::Function& function,
                           const std::vector<const ir::Op*>& definitions, ir::Value matrix);

/// Whether `value` is computed from the result of an operation that `is_source` accepts, through
/// element-wise operations and views alone.
bool derives_from(const std::vector<const ir::Op*>& definitions, ir::Value value,
                  const std::function<bool(const ir::Op&)>& is_source);

bool contains(const ir::Region& region, ir::Opcode code);

/// The region's own loops that hold dots; none if a branch or a `while` does too.
std::vector<const ir::Op*> loops_of_dots(const ir::Region& region);

/// How many loops enclose the definition of each value.
std::vector<int> loop_depths(const ir::Function& function);

/// Each thread's share of the tile.
int64_t registers_of(ir::Type tile, Block block);

/// About how many registers each thread needs in a loop with dots.
int64_t loop_registers(const ir::Function& function, const ir::Op& loop, Block block);

/// What each thread does in one iteration of a loop.
struct Effort {
  int64_t loaded_bytes = 0;
  int64_t work = 0;  ///< Scalar operations.
};

/// For a loop that only loads tiles and accumulates them element by element; else all zero.
Effort accumulating_effort(const ir::Function& function, const ir::Op& loop, Block block);

/// From this many bytes in an iteration, a thread's loads are worth carrying rather than unrolling.
constexpr int64_t kThickLoopBytes = 64;

/// How tiles of pointers change from one iteration of the loops around them to the next.
class TileMotion {
 public:
  TileMotion(const ir::Function& function, const analysis::AccessAnalysis& facts);

  /// Whether the tile is one contiguous run, so that no two of its addresses are equal.
  bool is_one_run(ir::Value pointer) const;
  /// Whether it is, and only ever moves by multiples of its length.
  bool moves_by_whole_tiles(ir::Value pointer) const;

 private:
  bool moves_by_multiples(ir::Value value, int64_t step, int64_t length, int depth) const;

  const ir::Function& function_;
  const analysis::AccessAnalysis& facts_;
  const std::vector<const ir::Op*> definitions_;
  const std::vector<int> loop_depths_;
};

/// Rewrites `index % bound` and its like where it reaches an address, so that the address can be
/// seen to be contiguous. If the wrapped elements affect nothing, it masks them instead of
/// wrapping.
void simplify_wraps(ir::Function& function);

/// Runs the first iteration before its loop, where the body branches on being in that one.
void peel_first_iterations(ir::Function& function);

/// Unrolls loops that only load and accumulate, where each thread loads little in an iteration.
void unroll_thin_loops(ir::Function& function, Block block);

/// Makes sums of 16-bit floats take the factors of a product that has other uses too.
void fuse_shared_products(ir::Function& function);

/// Takes the maximum of a dot's scaled result before scaling it.
void sink_scales(ir::Function& function);

/// Gives `exp` and sigmoids the cheapest instructions that keep what their uses can see.
void cheapen_exponentials(ir::Function& function, const Target& target);

/// Puts the operands of dots in shared memory, where they are defined.
void stage_operands(ir::Function& function, Staging& staging);

struct PipelineOptions {
  int stages = 1;  ///< For loops that state no depth of their own.
  /// Take one stage fewer than asked for, rather than the depth that suits the multiprocessor.
  bool is_frugal = false;
  /// Share the stages between a stream and the loads that give its addresses, as Triton does.
  bool shares_stages = false;
  /// Warp groups may take turns on the tensor cores. They would deadlock at a barrier in the loop.
  bool takes_turns = true;
  /// Extra threads may work the copy engine; see fetch_plan.h.
  bool has_fetchers = true;
  /// Their ring may take all the shared memory that a result is not likely to need.
  bool is_greedy = true;
};

/// For `Target::least_occupancy`. If programs may wait for each other, it is as many as a
/// multiprocessor holds with the user's warps and stages, and only operands in shared memory.
int programs_to_fit(const ir::Function& function, const Staging& staging, const Target& target,
                    Block block, const PipelineOptions& options);

/// The kernel within a loop over the grid, if it can run so, and if that is asked for or would keep
/// the tensor cores busier.
std::optional<ir::Function> made_persistent(const ir::Function& kernel, const Staging& staging,
                                            const Target& target, Block block,
                                            const PipelineOptions& options, bool is_asked_for);

/// Makes loops fetch their tiles several iterations ahead, into rings of buffers.
void pipeline_loops(ir::Function& function, Staging& staging, const Target& target, Block block,
                    const PipelineOptions& options, Remarks* remarks);

/// Makes loops load their tiles one iteration ahead, into registers.
void prefetch_loops(ir::Function& function, const Staging& staging, const Target& target,
                    Block block, const PipelineOptions& options);

/// The same for loops that only load and accumulate, where each thread loads several vectors in an
/// iteration. To save registers, the assembler would wait for each before it asks for the next.
void prefetch_thick_loops(ir::Function& function, const Target& target, Block block);

/// The same for the scalars that a loop of dots loads, such as scales.
void prefetch_scalars(ir::Function& function, const Target& target, Block block);

/// Copies tiles that are loaded only to be staged straight to shared memory.
void stage_directly(ir::Function& function, const Staging& staging);

/// Hands the results of pipelined loops to the copy engine, where they are stored as boxes.
void store_boxes(ir::Function& function, Staging& staging, const Target& target, Block block,
                 Remarks* remarks);

/// Waits for each asynchronous dot as late as its uses allow.
void place_waits(ir::Function& function);

}  // namespace despina::gpu
