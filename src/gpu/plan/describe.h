#pragma once

#include <string>

#include "gpu/passes.h"
#include "gpu/plan/producer_plan.h"
#include "gpu/remarks.h"

// The wording of remarks.

namespace despina::gpu {

/// `moved` elements go in each instruction.
std::string describe_access(const ir::Op& access, ir::Type tile, const AccessShape& shape,
                            const analysis::AccessAnalysis& facts, int64_t moved);

std::string describe_dot(const ir::Function& function, const ir::Op& dot);

void describe_pipeline(const ir::Op& loop, const LoopPlan& plan, Remarks& remarks);
void describe_bands(const ir::Function& tiles, int least_width, Remarks& remarks);
void describe_fetchers(const ProducerPlan& plan, Remarks& remarks);

}  // namespace despina::gpu
