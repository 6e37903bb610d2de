#pragma once

#include "despina/ir/function.h"

namespace despina::gpu {

/// In Thread IR, turns a Select into an If where much arithmetic serves its true side alone. The
/// math functions compute their rare cases that way, such as the sine of a huge angle.
void branch_around_rare_work(ir::Function& threads);

}  // namespace despina::gpu
