#include "check/simulate.h"

namespace despina::check {

void simulate(const ir::Function& /*threads*/, const gpu::Target& /*target*/,
              const HostLaunch& /*launch*/) {
  throw CompileError("the simulator is not supported yet");
}

}  // namespace despina::check
