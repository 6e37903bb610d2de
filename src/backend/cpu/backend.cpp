#include "backend/cpu/backend.h"

#include "backend/cpu/kernel.h"
#include "backend/cpu/llvm.h"

namespace despina::backend::cpu {
namespace {

class CpuBackend final : public Backend {
 public:
  std::string unavailable_reason() const override { return cpu::unavailable_reason(); }

  std::string target(int /*device*/) const override {
    return std::string(despina::cpu::host_target().name);
  }

  std::unique_ptr<Kernel> compile(const Program& program,
                                  const std::string& target) const override {
    return std::make_unique<CpuKernel>(object_of(program, despina::cpu::target_named(target)));
  }
};

}  // namespace

std::unique_ptr<Backend> make_backend() {
  return std::make_unique<CpuBackend>();
}

}  // namespace despina::backend::cpu
