#pragma once

#include <string_view>

#include "despina/ir/function.h"

// What the verifier asks of Scheduled IR, beyond what it asks of every level. Each check may rely
// on those above it. An empty reason means that all is well.

namespace despina::ir {

/// Operands and results are buffers, views, cursors and so on just where ops.def says.
std::string_view kind_violation(const Function& function, const Op& op);

/// If the function has layouts, each covers its tile, and only Convert changes one.
std::string_view layout_violation(const Function& function, const Op& op);

/// The attributes of what an author arranges make sense.
std::string_view authored_violation(const Function& function, const Op& op);
std::string_view tensor_memory_violation(const Function& function, const Op& op);

struct Violation {
  std::string_view reason;
  const Op* op = nullptr;
};

/// Each role does only what its warps can, both roles' loops have the same bounds, pending sums
/// have one use, and some warp arrives at each mbarrier that one waits for.
Violation structure_violation(const Function& function);

/// No wait lacks its arrival, no stage is read before it is full or refilled before it is free,
/// a proxy fence parts the threads' accesses from those of wgmma and TMA, no offset puts one buffer
/// over another that is in use, and nothing is left in flight. It follows the kernel for none, one
/// and more than two laps of iterations. It trusts the conditions that say whether an iteration
/// exists, and leaves the phases of bare mbarriers to the simulator.
Violation protocol_violation(const Function& function);

}  // namespace despina::ir
