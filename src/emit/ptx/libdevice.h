#pragma once

#include "emit/ptx.h"
#include "emit/ptx/kernel.h"

// libdevice functions in a kernel. The assembler inlines no call, so their text is spliced in.

namespace despina::emit::nvptx {

/// Declares all that the kernel's library calls need, before any of them is written.
void declare_library(Kernel& kernel, Libdevice libdevice);

void write_library_call(Kernel& kernel, const ir::Op& op);

}  // namespace despina::emit::nvptx
