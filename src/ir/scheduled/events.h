#pragma once

#include <cstdint>
#include <vector>

#include "despina/ir/function.h"

// A run of a scheduled kernel with no data: the order in which each role touches buffers and pipes.

namespace despina::ir {

/// One way through the kernel.
struct Scenario {
  int64_t steps = 0;    ///< The iterations of each pipelined loop.
  int64_t repeats = 0;  ///< Those of any other, but for a prologue, which has its own.
  bool takes_branches = false;
};

/// Where in a buffer a view lies.
struct Place {
  Value buffer;
  int64_t stage = 0;     ///< Negative if it cannot be told.
  int64_t contents = 0;  ///< Tells the tiles of one stage apart. In a pipe it is the position.
};

struct Event {
  const Op* op = nullptr;
  /// A cursor's position. For MmaWait, the latest MmaAsync whose sums it gives, counting from 1.
  int64_t position = 0;
  std::vector<Place> places;  ///< What it reads or writes.
};

struct Events {
  std::vector<Event> consumers;
  std::vector<Event> producer;
  std::vector<Event> multiplier;
  bool is_cut_short = false;  ///< The run was too long to follow to its end.
};

Events events_of(const Function& function, const Scenario& scenario);

}  // namespace despina::ir
