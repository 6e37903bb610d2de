#include "backend/nvidia/trial_run.h"

#include "backend/nvidia/assembler.h"
#include "backend/nvidia/kernel.h"
#include "backend/trial_launch.h"

namespace despina::backend::nvidia {
namespace {

/// A trial takes well under a millisecond. The rest is for a GPU that others are using.
constexpr int kKernelPatienceMs = 2000;

/// A context of the trial's own, if there is room for one, so that a fault or a hang there leaves
/// the program's streams alone.
class TrialContext {
 public:
  explicit TrialContext(int device) {
    const CudaCalls& api = driver().cuda();
    if (api.create_context == nullptr || api.create_context(&own_, 0, device) != kSuccess) {
      own_ = nullptr;
    }
  }
  TrialContext(const TrialContext&) = delete;
  TrialContext& operator=(const TrialContext&) = delete;
  ~TrialContext() {
    if (own_ == nullptr) return;
    driver().pop_context();
    if (!is_stuck) driver().cuda().destroy_context(own_);
  }

  bool is_stuck = false;  ///< Freeing anything would wait for a kernel that may never end.

 private:
  Context own_ = nullptr;
};

std::string run_on_gpu(const Trial& trial, const Code& code, int device) {
  const RelaxedCapture relaxed(driver());
  TrialContext context(device);
  const Gpu gpu{driver(), device};
  const ContextScope scope(gpu);
  const CudaKernel kernel(code);
  const CudaCalls& api = driver().cuda();
  const TrialOutcome outcome =
      launch_trial(trial, kernel, gpu, {api.create_stream, api.await_stream, api.destroy_stream});
  context.is_stuck = outcome.is_stuck;
  return outcome.failure;
}

}  // namespace

std::string run_trial(const Trial& trial, Path path, Target target, int device) {
  target.patience_ms = kKernelPatienceMs;
  const Program program(trial.tiles, trial.options);
  Code code = code_of_threads(program.threads(target), target, trial.options);
  ensure((code.paths & only(path)) != 0, "a self-test does not take its path");
  // It is the test that loading would ask for.
  code.paths = 0;
  try {
    return run_on_gpu(trial, code, device);
  } catch (const NeedsPlainKernel& refusal) {
    return std::string("was not run, as ") + refusal.what();
  } catch (const AssemblyError& refusal) {
    return std::string("was not assembled: ") + refusal.what();
  }
}

}  // namespace despina::backend::nvidia
