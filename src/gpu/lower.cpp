#include "gpu/lower.h"

namespace despina::gpu {

ir::Function lower(ir::Function /*tiles*/, const Target& /*target*/, const Options& /*options*/) {
  throw CompileError("GPU targets are not supported yet");
}

}  // namespace despina::gpu
