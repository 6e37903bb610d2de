#include "runtime/kernel.h"

#include "check/interpret.h"
#include "check/simulate.h"
#include "cpu/kernel.h"
#include "opt/passes.h"

namespace despina::runtime {
namespace {

class CpuKernel final : public Kernel {
 public:
  explicit CpuKernel(std::string_view object) : code_(object) {}

  void launch(const Launch& launch) const override { code_.launch(launch); }

 private:
  cpu::Kernel code_;
};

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

class InterpretedKernel final : public Kernel {
 public:
  InterpretedKernel(ir::Function tiles, check::InterpretOptions options)
      : tiles_(std::move(tiles)), options_(std::move(options)) {}

  void launch(const Launch& launch) const override { check::interpret(tiles_, launch, options_); }
  bool checks_accesses() const override { return options_.checked; }

 private:
  ir::Function tiles_;
  check::InterpretOptions options_;
};

}  // namespace

std::unique_ptr<Kernel> cpu_kernel(std::string_view object) {
  return std::make_unique<CpuKernel>(object);
}

std::unique_ptr<Kernel> simulated_kernel(const Program& program, const Target& target) {
  return std::make_unique<SimulatedKernel>(program, target);
}

std::unique_ptr<Kernel> interpreted_kernel(const Program& program, bool checked,
                                           std::function<void(const KernelFault&)> warn,
                                           std::function<void(const KernelFault&)> advise) {
  ir::Function tiles = program.tiles();
  if (checked) opt::mark_intended_wraps(tiles);
  return std::make_unique<InterpretedKernel>(
      std::move(tiles),
      check::InterpretOptions{
          .checked = checked, .warn = std::move(warn), .advise = std::move(advise)});
}

}  // namespace despina::runtime
