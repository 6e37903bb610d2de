#pragma once

#include <string>
#include <vector>

#include "gpu/context.h"

namespace despina::gpu {

/// How many stages pipelines take.
enum class Depth : uint8_t {
  Deepest,   ///< In a tile loop, all the shared memory that a result is not likely to need.
  Fitted,    ///< Those asked for, or one more or fewer if that suits the multiprocessor.
  OneFewer,  ///< Triton keeps a stage in registers on some targets, and users tune to that.
  Divided,   ///< The same, shared between a load and those that give its addresses.
};

/// The choices for a whole kernel, from which the plan of each loop follows.
struct Strategy {
  bool is_persistent = false;
  bool has_producers = false;
  bool may_ping_pong = false;
  Depth depth = Depth::Fitted;
  /// Pipes then grow into the room that a grid of few programs leaves. No layout or instruction may
  /// follow from that, lest the bits of a result depend on the grid.
  bool is_deepened = false;

  std::string text() const;
};

/// Those worth trying, the fastest first by the model's estimate. Any may turn out not to fit.
std::vector<Strategy> rank_strategies(const ir::Function& function, const Context& context);

/// What a grid of few programs might do better with than the usual strategy, the fastest first.
std::vector<Strategy> strategies_for_few(const ir::Function& function, const Context& context,
                                         Strategy usual);

}  // namespace despina::gpu
