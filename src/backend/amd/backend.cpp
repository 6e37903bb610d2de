#include "backend/amd/backend.h"

#include "backend/amd/kernel.h"
#include "toolchain/find.h"
#include "toolchain/loader.h"

namespace despina::backend::amd {
namespace {

class AmdBackend final : public Backend {
 public:
  std::string unavailable_reason() const override { return driver()->unavailable_reason(); }
  const GpuDriver* driver() const override { return &amd::driver(); }
  std::string target(int device) const override { return driver()->target(device); }

  std::unique_ptr<Kernel> compile(const Program& program,
                                  const std::string& target) const override {
    const Code code = code_of(program, target, true);
    return std::make_unique<HipKernel>(code, LaunchFlags{}, object_of(code));
  }
};

}  // namespace

std::unique_ptr<Backend> make_backend() {
  return std::make_unique<AmdBackend>();
}

bool is_found() {
  return driver_search().winner() != nullptr || driver_search().bad_override;
}

bool is_in_use() {
  return !toolchain::loaded_libraries("libamdhip64").empty();
}

}  // namespace despina::backend::amd
