#include "backend/program.h"
#include "backend/resources.h"
#include "backend/simulator/backend.h"
#include "check/simulate.h"

namespace despina::backend::simulator {
namespace {

class SimulatedKernel final : public Kernel {
 public:
  SimulatedKernel(const Program& program, const Target& target)
      : target_(target), threads_(program.threads(target_)) {
    require_shared_memory(threads_.shared_bytes(), target_.shared_limit,
                          describe_shared_memory(threads_));
  }

  void launch(const Launch& launch) const override { check::simulate(threads_, target_, launch); }
  void rehearse(const Launch& launch) const override { check::rehearse(threads_, launch); }
  bool checks_accesses() const override { return true; }

 private:
  Target target_;
  ir::Function threads_;
};

class Simulator final : public Backend {
 public:
  explicit Simulator(std::string gpu) : gpu_(std::move(gpu)) {}

  std::string unavailable_reason() const override { return ""; }
  std::string target(int /*device*/) const override { return gpu_; }

  std::unique_ptr<Kernel> compile(const Program& program,
                                  const std::string& target) const override {
    return std::make_unique<SimulatedKernel>(program, target_named(target));
  }

 private:
  std::string gpu_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::string gpu) {
  return std::make_unique<Simulator>(std::move(gpu));
}

}  // namespace despina::backend::simulator
