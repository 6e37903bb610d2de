#pragma once

#include <string>

#include "despina/ir/function.h"

// Telling the user that a kernel does not fit its device.

namespace despina::backend {

/// A line for each of the largest buffers of Thread IR.
std::string describe_shared_memory(const ir::Function& threads);

/// Throws OutOfResources, saying what uses the memory, if `bytes` exceed `limit`.
void require_shared_memory(int bytes, int limit, const std::string& uses);

}  // namespace despina::backend
