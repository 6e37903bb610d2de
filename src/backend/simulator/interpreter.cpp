#include "backend/program.h"
#include "backend/simulator/backend.h"
#include "opt/passes.h"

namespace despina::backend::simulator {
namespace {

class InterpretedKernel final : public Kernel {
 public:
  InterpretedKernel(ir::Function tiles, check::InterpretOptions options)
      : tiles_(std::move(tiles)), options_(std::move(options)) {
    if (options_.checked) opt::mark_intended_wraps(tiles_);
  }

  void launch(const Launch& launch) const override { check::interpret(tiles_, launch, options_); }
  bool checks_accesses() const override { return options_.checked; }

 private:
  ir::Function tiles_;
  check::InterpretOptions options_;
};

class Interpreter final : public Backend {
 public:
  explicit Interpreter(check::InterpretOptions options) : options_(std::move(options)) {}

  std::string unavailable_reason() const override { return ""; }
  std::string target(int /*device*/) const override { return "tiles"; }

  std::unique_ptr<Kernel> compile(const Program& program,
                                  const std::string& /*target*/) const override {
    return std::make_unique<InterpretedKernel>(program.tiles(), options_);
  }

 private:
  check::InterpretOptions options_;
};

}  // namespace

std::unique_ptr<Backend> make_interpreter(check::InterpretOptions options) {
  return std::make_unique<Interpreter>(std::move(options));
}

}  // namespace despina::backend::simulator
