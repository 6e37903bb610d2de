#include "backend/program.h"
#include "backend/resources.h"
#include "backend/simulator/backend.h"
#include "check/simulate.h"

namespace despina::backend::simulator {
namespace {

class SimulatedKernel final : public Kernel {
 public:
  SimulatedKernel(const Program& program, const Target& target, bool poisons)
      : target_(target), threads_(program.threads(target_)), poisons_(poisons) {
    require_shared_memory(threads_.shared_bytes(), target_.shared_limit,
                          describe_shared_memory(threads_));
  }

  void launch(const Launch& launch) const override {
    check::simulate(threads_, target_, launch, poisons_);
  }
  void rehearse(const Launch& launch) const override { check::rehearse(threads_, launch); }
  bool checks_accesses() const override { return true; }

 private:
  Target target_;
  ir::Function threads_;
  bool poisons_;
};

class Simulator final : public Backend {
 public:
  Simulator(std::string gpu, bool poisons) : gpu_(std::move(gpu)), poisons_(poisons) {}

  std::string unavailable_reason() const override { return ""; }
  std::string target(int /*device*/) const override { return gpu_; }

  std::unique_ptr<Kernel> compile(const Program& program,
                                  const std::string& target) const override {
    return std::make_unique<SimulatedKernel>(program, target_named(target), poisons_);
  }

 private:
  std::string gpu_;
  bool poisons_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(std::string gpu, bool poisons) {
  return std::make_unique<Simulator>(std::move(gpu), poisons);
}

}  // namespace despina::backend::simulator
