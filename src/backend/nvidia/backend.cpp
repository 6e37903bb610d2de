#include "backend/nvidia/backend.h"

#include "backend/nvidia/assembler.h"
#include "backend/nvidia/kernel.h"
#include "toolchain/find.h"

namespace despina::backend::nvidia {
namespace {

class NvidiaBackend final : public Backend {
 public:
  std::string unavailable_reason() const override { return driver()->unavailable_reason(); }
  const GpuDriver* driver() const override { return &nvidia::driver(); }
  std::string target(int device) const override { return driver()->target(device); }

  std::unique_ptr<Kernel> compile(const Program& program,
                                  const std::string& target) const override {
    const int capability = target_named(target).capability;
    return std::make_unique<CudaKernel>(code_of(program, capability, ptx_limit(capability)));
  }
};

}  // namespace

std::unique_ptr<Backend> make_backend() {
  return std::make_unique<NvidiaBackend>();
}

bool is_found() {
  return driver_search().winner() != nullptr;
}

}  // namespace despina::backend::nvidia
