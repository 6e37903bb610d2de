#include "runtime/staging.h"

#include <algorithm>
#include <list>
#include <vector>

#include "runtime/cuda_device.h"

namespace despina::runtime {
namespace {

constexpr uintptr_t kAlignment = 256;

class CudaMemory final : public OtherMemory {
 public:
  CudaMemory(int gpu, bool is_on_gpu) : gpu_(gpu), is_on_gpu_(is_on_gpu) {}

  uintptr_t allocate(size_t size) override {
    if (is_on_gpu_) return on_gpu_.emplace_back(gpu_, size).address();
    return reinterpret_cast<uintptr_t>(on_host_.emplace_back(size).data());
  }

  void copy(uintptr_t to, uintptr_t from, size_t size) override {
    cuda::copy_now(gpu_, to, from, size);
  }

 private:
  int gpu_;
  bool is_on_gpu_;
  std::list<cuda::Memory> on_gpu_;
  std::list<std::vector<char>> on_host_;
};

/// A copy of a run of bytes, on the other side.
class Mirror {
 public:
  Mirror(Storage original, OtherMemory& memory) : original_(original), memory_(memory) {
    const size_t size = original.end - original.begin;
    const uintptr_t start = memory.allocate(size + kAlignment);
    shift_ = start + (original.begin - start) % kAlignment - original.begin;
    memory.copy(moved(original.begin), original.begin, size);
  }

  bool holds(Storage part) const {
    return original_.begin <= part.begin && part.end <= original_.end;
  }

  uintptr_t moved(uintptr_t address) const { return address + shift_; }

  void copy_back(Storage part) const {
    memory_.copy(part.begin, moved(part.begin), part.end - part.begin);
  }

 private:
  Storage original_;
  OtherMemory& memory_;
  uintptr_t shift_ = 0;
};

std::vector<Storage> merge_overlaps(std::vector<Storage> ranges) {
  std::ranges::sort(ranges, {}, &Storage::begin);
  std::vector<Storage> merged;
  for (const Storage range : ranges) {
    if (!merged.empty() && range.begin < merged.back().end) {
      merged.back().end = std::max(merged.back().end, range.end);
    } else {
      merged.push_back(range);
    }
  }
  return merged;
}

}  // namespace

void run_on_copies(Launch launch, OtherMemory& memory, std::span<const StagedArgument> staged,
                   const std::function<void(Launch)>& run) {
  std::vector<Storage> all;
  std::vector<Storage> written;
  for (const StagedArgument& argument : staged) {
    all.push_back(launch.storage[argument.index]);
    if (argument.written) written.push_back(all.back());
  }
  std::list<Mirror> mirrors;
  for (const Storage range : merge_overlaps(all)) {
    mirrors.emplace_back(range, memory);
  }
  const auto mirror_of = [&](Storage part) -> const Mirror& {
    return *std::ranges::find_if(mirrors, [&](const Mirror& mirror) { return mirror.holds(part); });
  };

  std::vector<uint64_t> arguments(launch.arguments.begin(), launch.arguments.end());
  std::vector<Storage> storage(launch.storage.begin(), launch.storage.end());
  for (const StagedArgument& argument : staged) {
    Storage& range = storage[argument.index];
    const Mirror& mirror = mirror_of(range);
    arguments[argument.index] = mirror.moved(arguments[argument.index]);
    range = {mirror.moved(range.begin), mirror.moved(range.end)};
  }
  launch.arguments = arguments;
  launch.storage = storage;
  run(launch);
  for (const Storage range : merge_overlaps(written)) mirror_of(range).copy_back(range);
}

void launch_on_copies(const Kernel& kernel, Launch launch, int gpu,
                      std::span<const StagedArgument> staged) {
  CudaMemory memory(gpu, kernel.runs_on_gpu());
  launch.device = kernel.runs_on_gpu() ? gpu : kHost;
  run_on_copies(launch, memory, staged, [&](const Launch& moved) {
    kernel.launch(moved);
    cuda::synchronize(gpu);
  });
}

}  // namespace despina::runtime
