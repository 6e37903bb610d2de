#pragma once

#include <string>
#include <string_view>

#include "backend/libllvm.h"

namespace despina::backend::amd {

/// Compiles LLVM IR with ROCm's code object manager, which stays loaded. It adds the device
/// library, and an object comes linked. Throws ToolError.
std::string compile_with_comgr(const std::string& library, std::string_view text,
                               std::string_view processor, LlvmOutput output);

}  // namespace despina::backend::amd
