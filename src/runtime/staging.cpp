#include "runtime/staging.h"

#include <algorithm>
#include <list>
#include <optional>
#include <vector>

#include "runtime/cuda_device.h"

namespace despina::runtime {
namespace {

constexpr uintptr_t kAlignment = 256;

/// A copy of a run of bytes, on the other side.
class Mirror {
 public:
  Mirror(Storage original, int gpu, bool on_gpu) : original_(original), gpu_(gpu) {
    const size_t size = original.end - original.begin;
    uintptr_t start = 0;
    if (on_gpu) {
      start = on_gpu_.emplace(gpu, size + kAlignment).address();
    } else {
      on_host_.resize(size + kAlignment);
      start = reinterpret_cast<uintptr_t>(on_host_.data());
    }
    shift_ = start + (original.begin - start) % kAlignment - original.begin;
    cuda::copy_now(gpu, moved(original.begin), original.begin, size);
  }

  bool holds(Storage part) const {
    return original_.begin <= part.begin && part.end <= original_.end;
  }

  uintptr_t moved(uintptr_t address) const { return address + shift_; }

  void copy_back(Storage part) const {
    cuda::copy_now(gpu_, part.begin, moved(part.begin), part.end - part.begin);
  }

 private:
  Storage original_;
  int gpu_;
  uintptr_t shift_ = 0;
  std::optional<cuda::Memory> on_gpu_;
  std::vector<char> on_host_;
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

void launch_on_copies(const Kernel& kernel, Launch launch, int gpu,
                      std::span<const StagedArgument> staged) {
  std::vector<Storage> all;
  std::vector<Storage> written;
  for (const StagedArgument& argument : staged) {
    all.push_back(launch.storage[argument.index]);
    if (argument.written) written.push_back(all.back());
  }
  std::list<Mirror> mirrors;
  for (const Storage range : merge_overlaps(all)) {
    mirrors.emplace_back(range, gpu, kernel.runs_on_gpu());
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
  launch.device = kernel.runs_on_gpu() ? gpu : kHost;
  kernel.launch(launch);

  cuda::synchronize(gpu);
  for (const Storage range : merge_overlaps(written)) mirror_of(range).copy_back(range);
}

}  // namespace despina::runtime
