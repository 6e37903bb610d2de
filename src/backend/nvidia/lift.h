#pragma once

#include <string>

#include "emit/ptx.h"

namespace despina::backend::nvidia {

/// An emit::Libdevice. Its PTX comes from the disk cache, else from NVRTC, else from libNVVM and
/// libdevice.10.bc.
///
/// Throws ToolError if neither is installed, and CompileError if the tool refuses the signature.
std::string lift(const emit::Signature& signature);

}  // namespace despina::backend::nvidia
