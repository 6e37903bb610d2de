#include <algorithm>
#include <string>

#include "gpu/canonicalise/canonicalise.h"
#include "gpu/queries.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

namespace {

/// Loops and products have uses for warps that no count of elements shows. Assembly may know the
/// threads by number, and a scalar is printed by each.
bool needs_its_warps(const Op& op) {
  return op.code == Opcode::For || op.code == Opcode::While || op.code == Opcode::Dot ||
         op.code == Opcode::InlineAsm || op.code == Opcode::Print;
}

/// What one program does.
struct Work {
  int64_t largest_tile = 1;
  int64_t operations = 0;  ///< On single elements.
  int64_t loaded_bytes = 0;
  bool combines = false;  ///< It has a reduction or a scan.
};

/// How many operations typically come with this one. A launch's sizes decide which of the cheap
/// ones fold away or are widened, so those cannot be counted where the warps decide the order of
/// sums.
int64_t steady_weight(const Op& op) {
  switch (op.code) {
    case Opcode::Load: return 5;
    case Opcode::MulHiU: return 6;
    case Opcode::Exp2:
    case Opcode::Exp2Gradual:
    case Opcode::LibCall: return 4;
    default: return 0;
  }
}

Work work_of(const Function& function) {
  Work work;
  work.combines = contains(function.body, Opcode::Reduce) || contains(function.body, Opcode::Scan);
  walk(function.body, [&](const Op& op) {
    if (op.results.empty()) return;
    const int64_t size = function.type(op.results[0]).size();
    work.largest_tile = std::max(work.largest_tile, size);
    if (op.code == Opcode::Load) work.loaded_bytes += function.type(op.result()).bytes();
    if (work.combines) {
      work.operations += size * steady_weight(op);
    } else if (!is_view(op.code) && op.code != Opcode::Constant) {
      work.operations += size;
    }
  });
  return work;
}

/// It must not depend on the grid, since it decides the order of sums.
int64_t suitable_threads(const Function& function, const Context& context, int64_t asked) {
  constexpr int kMostDoubledWarps = 4;
  const Tuning& tuning = context.tuning();
  const int64_t lanes = context.target.lanes();
  const Work work = work_of(function);
  if (work.operations > asked * tuning.most_thread_work ||
      work.loaded_bytes >= asked * tuning.crowding_loaded_bytes) {
    const bool has_enough = work.largest_tile >= 2 * asked * tuning.fewest_reduced_elements;
    return has_enough && asked < kMostDoubledWarps * lanes ? 2 * asked : asked;
  }
  const int64_t each =
      work.combines ? tuning.fewest_reduced_elements : tuning.fewest_thread_elements;
  // Programs of one warp fill only half of a multiprocessor, which only saved shuffles repay.
  const int64_t fewest = std::max(asked >> tuning.most_halvings, work.combines ? lanes : 2 * lanes);
  int64_t threads = asked;
  while (threads > fewest && work.largest_tile < threads * each &&
         work.operations <= threads / 2 * tuning.most_halved_work) {
    threads /= 2;
  }
  return threads;
}

}  // namespace

void assign_warps(Function& function, const Context& context) {
  constexpr int kMostThreads = 1024;
  const Target& target = context.target;
  const int warps = context.options.num_warps;
  int64_t threads = int64_t{warps} * target.lanes();
  if (warps < 1 || !std::has_single_bit(static_cast<unsigned>(warps))) {
    throw CompileError("num_warps must be a power of two, not " + std::to_string(warps));
  }
  if (threads > kMostThreads) {
    throw OutOfResources("threads", threads, kMostThreads, "Use fewer warps.");
  }
  if (opt::needs_legalising(function))
    throw CompileError("assign_warps takes the Tile IR that legalise_tiles gives");
  if (context.options.adjust_warps && context.tuning().adjusts_warps &&
      context.options.max_registers == 0 && !contains(function.body, needs_its_warps)) {
    threads = suitable_threads(function, context, threads);
  }
  function.block = {target.lane_bits, log2_of(threads)};
  if (target.wgmma) function.registers = context.options.max_registers;
  if (target.tma) {
    function.anchor = static_cast<int>(function.parameters.size());
    function.add_parameter({.name = "maps.anchor", .divisibility = kVectorBytes}, Scalar::I64);
  }
}

}  // namespace despina::gpu
