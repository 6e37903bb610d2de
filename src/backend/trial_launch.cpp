#include "backend/trial_launch.h"

#include <chrono>
#include <memory>
#include <thread>

namespace despina::backend {
namespace {

constexpr std::chrono::seconds kHostPatience{10};
constexpr Result kNotReady = 600;

/// What a trial holds on the GPU.
struct Holdings {
  Holdings(Gpu gpu, StreamCalls streams, size_t bytes)
      : driver(gpu.driver), streams(streams), memory(gpu, bytes) {
    constexpr unsigned kNonBlocking = 1;
    driver.check(streams.create(&stream, kNonBlocking), "make a stream");
    driver.check(driver.calls().create_event(&end, 0), "create an event");
  }
  Holdings(const Holdings&) = delete;
  Holdings& operator=(const Holdings&) = delete;
  ~Holdings() {
    driver.calls().destroy_event(end);
    streams.destroy(stream);
  }

  const GpuDriver& driver;
  StreamCalls streams;
  GpuMemory memory;
  Stream stream = nullptr;
  EventHandle end = nullptr;
};

Result await_patiently(const Holdings& held) {
  const CommonCalls& api = held.driver.calls();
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

}  // namespace

TrialOutcome launch_trial(const Trial& trial, const Kernel& kernel, Gpu gpu, StreamCalls streams) {
  std::vector<uint8_t> memory = trial.memory;
  auto held = std::make_unique<Holdings>(gpu, streams, memory.size());
  const auto host = reinterpret_cast<Address>(memory.data());
  const std::vector<uint64_t> arguments = trial.arguments(held->memory.address());
  gpu.copy_on(held->stream, held->memory.address(), host, memory.size());
  kernel.launch({{.grid = trial.grid, .arguments = arguments}, gpu.ordinal, held->stream});
  const Result result = await_patiently(*held);
  if (result == kNotReady) {
    [[maybe_unused]] const Holdings* const left = held.release();
    return {"did not end", true};
  }
  if (result != kSuccess) return {"ended with " + gpu.driver.describe(result)};
  gpu.copy_on(held->stream, host, held->memory.address(), memory.size());
  gpu.driver.check(streams.await(held->stream), "read a self-test's result");
  return {memory == trial.expected() ? "" : "gave wrong values"};
}

}  // namespace despina::backend
