#pragma once

#include <functional>

#include "despina/ir/function.h"

namespace despina::gpu {

/// Makes each such sum an Fma, if it is the only use of a product in the same loop.
void fuse_into_sums(ir::Function& function,
                    const std::function<bool(const ir::Op& sum)>& is_wanted);

/// Whether a sum still takes a product, so that the layouts decide if the two round once or twice.
bool has_unfused_products(const ir::Function& function);

}  // namespace despina::gpu
