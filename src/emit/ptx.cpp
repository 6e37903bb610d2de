#include "emit/ptx.h"

namespace despina::emit {

Ptx ptx(const ir::Function& /*threads*/, const gpu::Target& /*target*/,
        const Options& /*options*/) {
  throw CompileError("PTX is not supported yet");
}

}  // namespace despina::emit
