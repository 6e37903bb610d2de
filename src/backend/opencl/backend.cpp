#include "backend/opencl/backend.h"

#include "backend/opencl/device.h"
#include "backend/opencl/kernel.h"
#include "backend/program.h"
#include "emit/spirv.h"

namespace despina::backend::opencl {
namespace {

class OpenClBackend final : public Backend {
 public:
  std::string unavailable_reason() const override { return opencl::unavailable_reason(); }
  /// Every device takes the same SPIR-V.
  std::string target(int /*device*/) const override { return "spirv"; }

  std::unique_ptr<Kernel> compile(const Program& program,
                                  const std::string& /*target*/) const override {
    analysis::Effects effects = program.effects();
    if (effects.writes_elsewhere) effects.writes.assign(effects.writes.size(), true);
    return kernel_of(program.threads(emit::spirv_target()), program.options(),
                     std::move(effects.writes));
  }
};

}  // namespace

std::unique_ptr<Backend> make_backend() {
  return std::make_unique<OpenClBackend>();
}

}  // namespace despina::backend::opencl
