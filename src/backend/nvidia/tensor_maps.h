#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/nvidia/code.h"

namespace despina::backend::nvidia {

/// A CUtensorMapDataType.
int data_type_of(const ir::TensorMap& map);

/// Encodes the kernel's tensor maps for these arguments, and appends the address of each. They last
/// until this thread's next call. A map that is invalid in this launch is all zeros.
void append_tensor_maps(const Code& code, std::span<const uint64_t> arguments,
                        std::vector<void*>& parameters);

}  // namespace despina::backend::nvidia
