#include "backend/staging.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <vector>

namespace despina::backend {
namespace {

constexpr uintptr_t kAlignment = 256;

class GpuOrHostMemory final : public OtherMemory {
 public:
  GpuOrHostMemory(Gpu gpu, bool is_on_gpu) : gpu_(gpu), is_on_gpu_(is_on_gpu) {}

  bool is_on_host() const override { return !is_on_gpu_; }

  uintptr_t allocate(size_t size) override {
    if (is_on_gpu_) return on_gpu_.emplace_back(gpu_, size).address();
    return reinterpret_cast<uintptr_t>(on_host_.emplace_back(size).data());
  }

  void copy(uintptr_t to, uintptr_t from, size_t size) override { gpu_.copy_now(to, from, size); }

 private:
  Gpu gpu_;
  bool is_on_gpu_;
  std::list<GpuMemory> on_gpu_;
  std::list<std::vector<char>> on_host_;
};

using Bytes = std::vector<char>;

uintptr_t address_of_bytes(const char* bytes) {
  return reinterpret_cast<uintptr_t>(bytes);
}

char* bytes_at(uintptr_t address) {
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
}

/// Calls `visit` with the start and the length of each run of bytes that differ.
template <typename Visit>
void for_each_change(const char* before, const Bytes& after, Visit visit) {
  if (std::memcmp(before, after.data(), after.size()) == 0) return;
  for (size_t at = 0; at < after.size(); ++at) {
    const size_t start = at;
    while (at < after.size() && before[at] != after[at]) ++at;
    if (at != start) visit(start, at - start);
  }
}

/// A copy of a run of bytes, on the other side.
class Mirror {
 public:
  Mirror(Storage original, OtherMemory& memory, bool is_written)
      : original_(original), memory_(memory) {
    const size_t size = original.end - original.begin;
    const uintptr_t start = memory.allocate(size + kAlignment);
    shift_ = start + (original.begin - start) % kAlignment - original.begin;
    if (is_written) {
      before_ = read(original.begin, size, memory.is_on_host());
    }
    const uintptr_t source = is_written ? address_of_bytes(before_.data()) : original.begin;
    memory.copy(moved(original.begin), source, size);
  }

  bool holds(Storage part) const {
    return original_.begin <= part.begin && part.end <= original_.end;
  }

  uintptr_t moved(uintptr_t address) const { return address + shift_; }

  void copy_back(Storage part) const {
    constexpr size_t kChunk = size_t{1} << 20;
    for (uintptr_t at = part.begin; at < part.end; at += kChunk) {
      const Bytes after = read(moved(at), std::min(kChunk, part.end - at), !memory_.is_on_host());
      const char* before = before_.data() + (at - original_.begin);
      if (memory_.is_on_host()) {
        patch_device(at, before, after);
      } else {
        patch_host(bytes_at(at), before, after);
      }
    }
  }

 private:
  Bytes read(uintptr_t address, size_t size, bool is_on_device) const {
    if (!is_on_device) return {bytes_at(address), bytes_at(address) + size};
    Bytes bytes(size);
    memory_.copy(address_of_bytes(bytes.data()), address, size);
    return bytes;
  }

  static void patch_host(char* target, const char* before, const Bytes& after) {
    for_each_change(before, after, [&](size_t start, size_t size) {
      std::memcpy(target + start, after.data() + start, size);
    });
  }

  /// Each copy takes microseconds, so many changes are merged into what the device holds now.
  void patch_device(uintptr_t target, const char* before, const Bytes& after) const {
    constexpr size_t kMostCopies = 256;
    std::vector<std::pair<size_t, size_t>> changes;
    for_each_change(before, after,
                    [&](size_t start, size_t size) { changes.emplace_back(start, size); });
    if (changes.size() <= kMostCopies) {
      for (const auto& [start, size] : changes) {
        memory_.copy(target + start, address_of_bytes(after.data() + start), size);
      }
      return;
    }
    Bytes merged = read(target, after.size(), true);
    patch_host(merged.data(), before, after);
    const size_t first = changes.front().first;
    const size_t end = changes.back().first + changes.back().second;
    memory_.copy(target + first, address_of_bytes(merged.data() + first), end - first);
  }

  Bytes before_;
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
    const auto is_within = [&](Storage part) {
      return range.begin <= part.begin && part.end <= range.end;
    };
    mirrors.emplace_back(range, memory, std::ranges::any_of(written, is_within));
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

void launch_on_copies(const Kernel& kernel, Launch launch, Gpu gpu,
                      std::span<const StagedArgument> staged) {
  GpuOrHostMemory memory(gpu, kernel.runs_on_gpu());
  launch.device = kernel.runs_on_gpu() ? gpu.ordinal : kHost;
  run_on_copies(launch, memory, staged, [&](const Launch& moved) {
    kernel.launch(moved);
    gpu.synchronize();
  });
}

}  // namespace despina::backend
