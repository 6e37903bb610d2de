#include "backend/nvidia/trial_run.h"

#include <chrono>
#include <memory>
#include <thread>

#include "backend/nvidia/assembler.h"
#include "backend/nvidia/kernel.h"
#include "check/interpret.h"

namespace despina::backend::nvidia {
namespace {

/// A trial takes well under a millisecond. The rest is for a GPU that others are using.
constexpr int kKernelPatienceMs = 2000;
constexpr std::chrono::seconds kHostPatience{10};
constexpr Result kNotReady = 600;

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

/// What a trial holds on the GPU.
struct Holdings {
  Holdings(Gpu gpu, size_t bytes) : memory(gpu, bytes) {
    constexpr unsigned kNonBlocking = 1;
    driver().check(driver().cuda().create_stream(&stream, kNonBlocking), "make a stream");
    driver().check(driver().calls().create_event(&end, 0), "create an event");
  }
  Holdings(const Holdings&) = delete;
  Holdings& operator=(const Holdings&) = delete;
  ~Holdings() {
    driver().calls().destroy_event(end);
    driver().cuda().destroy_stream(stream);
  }

  GpuMemory memory;
  Stream stream = nullptr;
  EventHandle end = nullptr;
};

Result await_patiently(const Holdings& held) {
  const CommonCalls& api = driver().calls();
  if (const Result result = api.record_event(held.end, held.stream); result != kSuccess)
    return result;
  const auto deadline = std::chrono::steady_clock::now() + kHostPatience;
  Result result = api.query_event(held.end);
  while (result == kNotReady && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    result = api.query_event(held.end);
  }
  return result;
}

std::vector<uint8_t> interpreted(const Trial& trial) {
  std::vector<uint8_t> memory = trial.memory;
  const std::vector<uint64_t> arguments =
      trial.arguments(reinterpret_cast<uintptr_t>(memory.data()));
  check::interpret(trial.tiles, {.grid = trial.grid, .arguments = arguments});
  return memory;
}

/// The trial's memory comes back in `memory`.
std::string run_on_gpu(const Trial& trial, const Code& code, int device,
                       std::vector<uint8_t>& memory) {
  const RelaxedCapture relaxed(driver());
  TrialContext context(device);
  const Gpu gpu{driver(), device};
  const ContextScope scope(gpu);
  const CudaKernel kernel(code);
  auto held = std::make_unique<Holdings>(gpu, memory.size());
  const auto host = reinterpret_cast<Address>(memory.data());
  const std::vector<uint64_t> arguments = trial.arguments(held->memory.address());
  gpu.copy_on(held->stream, held->memory.address(), host, memory.size());
  kernel.launch({{.grid = trial.grid, .arguments = arguments}, device, held->stream});
  const Result result = await_patiently(*held);
  if (result == kNotReady) {
    context.is_stuck = true;
    [[maybe_unused]] const Holdings* const left = held.release();
    return "did not end";
  }
  if (result != kSuccess) return "ended with " + driver().describe(result);
  gpu.copy_on(held->stream, host, held->memory.address(), memory.size());
  driver().check(driver().cuda().await_stream(held->stream), "read a self-test's result");
  return {};
}

}  // namespace

std::string run_trial(const Trial& trial, Path path, Target target, int device) {
  target.patience_ms = kKernelPatienceMs;
  const Program program(trial.tiles, trial.options);
  Code code = code_of_threads(program.threads(target), target, trial.options);
  ensure((code.paths & only(path)) != 0, "a self-test does not take its path");
  // It is the test that loading would ask for.
  code.paths = 0;
  std::vector<uint8_t> memory = trial.memory;
  try {
    std::string failure = run_on_gpu(trial, code, device, memory);
    if (!failure.empty()) return failure;
  } catch (const NeedsPlainKernel& refusal) {
    return std::string("was not run, as ") + refusal.what();
  } catch (const AssemblyError& refusal) {
    return std::string("was not assembled: ") + refusal.what();
  }
  return memory == interpreted(trial) ? "" : "gave wrong values";
}

}  // namespace despina::backend::nvidia
