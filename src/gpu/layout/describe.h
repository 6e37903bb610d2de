#pragma once

#include <string>

#include "gpu/queries.h"
#include "target/target.h"

// The text of remarks.

namespace despina::gpu {

/// For an access in which each instruction moves `moved` elements.
std::string describe_access(const ir::Function& function, const analysis::AccessAnalysis& facts,
                            const ir::Op& access, const AccessShape& shape, int64_t moved);

std::string describe_mma(const ir::Function& function, const ir::Op& mma, const Target& target);
std::string describe_tmem_mma(const ir::Function& function, const ir::Op& mma);

}  // namespace despina::gpu
