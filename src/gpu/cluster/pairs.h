#pragma once

#include <map>

#include "gpu/queries.h"

namespace despina::gpu {

/// The buffers of the right operands, each with its axis that runs along N, if a pair of blocks can
/// run all of the kernel's products. Else nothing.
std::map<ir::Value, int> right_operands(const ir::Function& function,
                                        const Definitions& definitions);

/// Halves the type of such a buffer and of its views.
void halve_buffer(ir::Function& function, const Definitions& definitions, ir::Value buffer,
                  int axis);

/// The number of a map like this one for the halved buffer.
int64_t halved_map(ir::Function& function, int64_t map, const ir::Type& half);

}  // namespace despina::gpu
