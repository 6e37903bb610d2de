#include <string>

#include "gpu/canonicalise/canonicalise.h"
#include "gpu/layouts.h"
#include "opt/passes.h"

namespace despina::gpu {

using namespace ir;

void assign_warps(Function& function, const Context& context) {
  constexpr int kMostThreads = 1024;
  const Target& target = context.target;
  const int warps = context.options.num_warps;
  const int64_t threads = int64_t{warps} * target.lanes();
  if (warps < 1 || !std::has_single_bit(static_cast<unsigned>(warps))) {
    throw CompileError("num_warps must be a power of two, not " + std::to_string(warps));
  }
  if (threads > kMostThreads) {
    throw OutOfResources("threads", threads, kMostThreads, "Use fewer warps.");
  }
  if (opt::needs_legalising(function))
    throw CompileError("assign_warps takes the Tile IR that legalise_tiles gives");
  function.block = {target.lane_bits, log2_of(threads)};
  if (target.wgmma) function.registers = context.options.max_registers;
  if (target.tma) {
    function.anchor = static_cast<int>(function.parameters.size());
    function.add_parameter({.name = "maps.anchor", .divisibility = kVectorBytes}, Scalar::I64);
  }
}

}  // namespace despina::gpu
