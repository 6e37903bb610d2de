#pragma once

#include "despina/ir/function.h"

namespace despina::front {

/// The walk over a kernel cannot know which variables will be read later, so its branches and
/// loops pass on every one that changes. This drops those that nothing reads, and spare constants.
void prune_unused_results(ir::Function& function);

}  // namespace despina::front
