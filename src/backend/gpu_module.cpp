#include "backend/gpu_module.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <future>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "backend/gpu.h"

namespace despina::backend {
namespace {

constexpr uintptr_t kLegacyStream = 1;
/// It names another stream on each thread.
constexpr uintptr_t kPerThreadStream = 2;
constexpr unsigned kEventWithoutTiming = 2;
constexpr std::chrono::milliseconds kPatienceWithUnloading{100};

/// A point in a stream that lies after all launches of the modules that share it.
struct Fence {
  std::atomic<EventHandle> event = nullptr;
};

struct RetiredModule {
  uint64_t context_id;
  Module handle;
  std::vector<std::shared_ptr<Fence>> fences;
};

struct Retirement {
  /// Never held across a call of the driver, which may block.
  std::mutex mutex;
  std::list<RetiredModule> modules;
  std::map<std::pair<uint64_t, Stream>, std::shared_ptr<Fence>> unrecorded;
  /// How many of those have a stream of each hash, which a launch reads with no lock.
  std::array<std::atomic<int>, 251> unrecorded_by_hash{};
  std::atomic<bool> is_unloading = false;

  std::atomic<int>& unrecorded_like(Stream stream) {
    return unrecorded_by_hash[reinterpret_cast<uintptr_t>(stream) % unrecorded_by_hash.size()];
  }
};

Retirement& retirement() {
  static Retirement& instance = *[] {
    const auto unlock = [] { retirement().mutex.unlock(); };
    auto* made = new Retirement;
    pthread_atfork([] { retirement().mutex.lock(); }, unlock, unlock);
    return made;
  }();
  return instance;
}

bool can_unload(const CommonCalls& api) {
  return api.exchange_capture_mode != nullptr && api.capture_status != nullptr &&
         api.query_event != nullptr && api.unload_module != nullptr;
}

bool may_be_capturing(const CommonCalls& api, Stream stream) {
  int status = 0;
  return api.capture_status(stream, &status) != kSuccess || status != 0;
}

void record_fence(const CommonCalls& api, uint64_t context_id, Stream stream) {
  Retirement& retired = retirement();
  std::unique_lock lock(retired.mutex);
  const auto entry = retired.unrecorded.extract({context_id, stream});
  if (entry.empty()) return;
  --retired.unrecorded_like(stream);
  lock.unlock();

  // If this fails, the context is broken, and the modules stay.
  EventHandle event = nullptr;
  if (api.create_event(&event, kEventWithoutTiming) != kSuccess) return;
  if (api.record_event(event, stream) == kSuccess) entry.mapped()->event = event;
}

/// Takes the context's modules whose fences have all been recorded.
std::list<RetiredModule> take_fenced_modules(uint64_t context_id) {
  const auto is_recorded = [](const auto& fence) { return fence->event != nullptr; };
  Retirement& retired = retirement();
  const std::scoped_lock lock(retired.mutex);
  std::list<RetiredModule> taken;
  for (auto next = retired.modules.begin(); next != retired.modules.end();) {
    const auto module = next++;
    if (module->context_id == context_id && std::ranges::all_of(module->fences, is_recorded)) {
      taken.splice(taken.end(), retired.modules, module);
    }
  }
  return taken;
}

/// Leaves those that the GPU may still run.
void unload_finished(const GpuDriver& driver, Context context, std::list<RetiredModule>& modules) {
  const CommonCalls& api = driver.calls();
  const RelaxedCapture relaxed(driver);
  if (driver.push_context(context) != kSuccess) return;
  const auto is_passed = [&](const auto& fence) {
    return api.query_event(fence->event) == kSuccess;
  };
  modules.remove_if([&](RetiredModule& module) {
    if (!std::ranges::all_of(module.fences, is_passed)) return false;
    api.unload_module(module.handle);
    for (const std::shared_ptr<Fence>& fence : module.fences) {
      if (fence.use_count() == 1) api.destroy_event(fence->event);
    }
    module.fences.clear();
    return true;
  });
  driver.pop_context();
}

void end_unloading(std::list<RetiredModule>& left) {
  Retirement& retired = retirement();
  const std::scoped_lock lock(retired.mutex);
  retired.modules.splice(retired.modules.end(), left);
  retired.is_unloading = false;
}

}  // namespace

OwnedModule::OwnedModule(const GpuDriver& driver, Context context, Module handle)
    : driver_(driver),
      context_id_(driver.context_id(context)),
      handle_(handle),
      is_kept_(!can_unload(driver.calls())) {}

OwnedModule::~OwnedModule() {
  if (is_kept_) return;
  Retirement& retired = retirement();
  const std::scoped_lock lock(retired.mutex);
  RetiredModule& module = retired.modules.emplace_back(RetiredModule{context_id_, handle_});
  for (const Stream stream : streams_) {
    std::shared_ptr<Fence>& fence = retired.unrecorded[{context_id_, stream}];
    if (fence == nullptr) {
      fence = std::make_shared<Fence>();
      ++retired.unrecorded_like(stream);
    }
    module.fences.push_back(fence);
  }
}

void OwnedModule::note_launch(Stream stream) {
  const bool is_awaited = retirement().unrecorded_like(stream) != 0;
  if (is_kept_ && !is_awaited) return;
  const auto number = reinterpret_cast<uintptr_t>(stream);
  // The default stream cannot be captured.
  if (number == kPerThreadStream ||
      (number > kLegacyStream && may_be_capturing(driver_.calls(), stream))) {
    is_kept_ = true;
    return;
  }
  if (last_stream_ != number) note_stream(stream);
  if (is_awaited) record_fence(driver_.calls(), context_id_, stream);
}

void OwnedModule::note_stream(Stream stream) {
  const std::scoped_lock lock(retirement().mutex);
  streams_.insert(stream);
  last_stream_ = reinterpret_cast<uintptr_t>(stream);
}

void unload_retired_modules(const GpuDriver& driver, Context context) {
  const uint64_t context_id = driver.context_id(context);
  if (retirement().is_unloading.exchange(true)) return;
  const auto modules = std::make_shared<std::list<RetiredModule>>(take_fenced_modules(context_id));
  if (modules->empty()) return end_unloading(*modules);

  // The driver may wait for some other kernel, and that kernel for what this thread does next.
  std::packaged_task<void()> task([&driver, context, modules] {
    unload_finished(driver, context, *modules);
    end_unloading(*modules);
  });
  const std::future<void> done = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {
    return end_unloading(*modules);
  }
  done.wait_for(kPatienceWithUnloading);
}

}  // namespace despina::backend
