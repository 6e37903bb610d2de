// The executor in the place of NVIDIA's driver: one GPU whose memory is the host's, and whose
// launches are over when they return. The numbers are those of cuda.h.

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "machine.h"
#include "tensor_map.h"

namespace executor {

constexpr int kDefaultSharedBytes = 48 << 10;

struct Kernel {
  const Module& module;
  const Function& function;
  uint32_t shared_limit = kDefaultSharedBytes;
};

struct Loaded {
  std::unique_ptr<Module> module;
  std::list<Kernel> kernels;
};

struct LaunchConfig {
  struct Attribute {
    int id;
    alignas(8) std::array<uint32_t, 16> value;
  };

  Extent grid;
  Extent block;
  uint32_t shared_bytes;
  void* stream = nullptr;
  Attribute* attributes = nullptr;
  uint32_t attribute_count = 0;
};

namespace {

constexpr int kInvalidValue = 1;
constexpr int kOutOfMemory = 2;
constexpr int kInvalidContext = 201;
constexpr int kInvalidPtx = 218;
constexpr int kNotFound = 500;
constexpr int kLaunchFailed = 719;

/// Few, so that a persistent kernel loops even over a small grid.
constexpr int kMultiprocessors = 2;

std::mutex mutex;
/// Never destroyed, since a process may free memory while it exits.
Allocations& allocations = *new Allocations;
thread_local std::vector<void*> contexts;
thread_local std::string last_fault;

std::string_view setting(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

int capability() {
  const std::string_view name = setting("DESPINA_EXECUTOR_GPU");
  return name.starts_with("sm_") ? std::atoi(name.data() + 3) : 90;
}

int shared_limit() {
  const int number = capability();
  if (number < 80) return 64 << 10;
  if (number == 80 || number == 87) return 163 << 10;
  return (number >= 90 && number < 120 ? 227 : 99) << 10;
}

/// Text for `sm_90a` suits that GPU alone, and for `sm_100f` the later ones of its family.
void require_suitable(std::string_view target) {
  const int wanted = target.starts_with("sm_") ? std::atoi(target.data() + 3) : 0;
  const int present = capability();
  if (wanted == 0 || wanted > present || (target.ends_with('a') && wanted != present) ||
      (target.ends_with('f') && wanted / 10 != present / 10)) {
    fail("sm_", present, " cannot run text for '", target, "'");
  }
}

template <typename Work>
int reporting(int failure, Work work) {
  try {
    work();
    return 0;
  } catch (const std::exception& fault) {
    last_fault = fault.what();
    return failure;
  }
}

Extent cluster_of(const LaunchConfig& config, const Function& function) {
  constexpr int kClusterDimension = 4;
  Extent cluster = function.cluster[0] != 0 ? function.cluster : Extent{1, 1, 1};
  for (const auto& [id, value] : std::span(config.attributes, config.attribute_count)) {
    if (id != kClusterDimension) continue;
    cluster = {value[0], value[1], value[2]};
    if (function.cluster[0] != 0 && cluster != function.cluster)
      fail("the kernel needs other clusters");
  }
  for (size_t axis = 0; axis < cluster.size(); ++axis) {
    if (config.grid[axis] == 0 || cluster[axis] == 0 || config.grid[axis] % cluster[axis] != 0) {
      fail("the grid is not made of whole clusters");
    }
  }
  return cluster;
}

void launch(const LaunchConfig& config, const Kernel& kernel, void** arguments) {
  const Function& function = kernel.function;
  const uint32_t threads = config.block[0] * config.block[1] * config.block[2];
  if (threads > function.most_threads ||
      (function.required_threads != 0 && threads != function.required_threads)) {
    fail("the kernel does not take ", threads, " threads");
  }
  if (config.shared_bytes > kernel.shared_limit)
    fail("the kernel has not asked for so much shared memory");

  struct alignas(128) Line {
    std::array<uint8_t, 128> bytes;
  };
  std::vector<Line> lines(function.parameter_bytes / sizeof(Line) + 1);
  for (const auto [offset, bytes] : function.parameters) {
    std::memcpy(reinterpret_cast<uint8_t*>(lines.data()) + offset, *arguments++, bytes);
  }
  const std::scoped_lock lock(mutex);
  Allocations reachable = allocations;
  const auto parameters = reinterpret_cast<uintptr_t>(lines.data());
  reachable[parameters] = parameters + function.parameter_bytes;
  for (const std::vector<uint64_t>& words : kernel.module.globals) {
    const auto begin = reinterpret_cast<uintptr_t>(words.data());
    reachable[begin] = begin + words.size() * sizeof(uint64_t);
  }
  Launch state{.module = kernel.module,
               .kernel = function,
               .grid = config.grid,
               .block = config.block,
               .cluster = cluster_of(config, function),
               .dynamic_shared_bytes = config.shared_bytes,
               .parameters = parameters,
               .global = {std::move(reachable), kernel.module.has_bulk_copies},
               .waives_tensor_fences = setting("DESPINA_EXECUTOR_WAIVE") == "tensor_fences",
               .is_eager = setting("DESPINA_EXECUTOR_SCHEDULE") == "eager",
               .multiprocessors = kMultiprocessors};
  run(state);
}

template <typename Value, typename Given>
int give(Value* place, Given value) {
  *place = value;
  return 0;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// clang-format off
int cuInit(unsigned) { return 0; }
int cuDriverGetVersion(int* version) { return give(version, 13040); }
int cuGetErrorName(int, const char** name) { return give(name, "EXECUTOR_FAULT"); }
int cuGetErrorString(int, const char** text) { return give(text, last_fault.c_str()); }
int cuDeviceGetCount(int* count) { return give(count, 1); }
int cuDeviceGet(int* device, int ordinal) { return ordinal == 0 ? give(device, 0) : kInvalidValue; }
int cuCtxCreate_v2(void** context, unsigned, int) { return give(context, contexts.emplace_back(new char)); }
int cuCtxDestroy_v2(void* context) { std::erase(contexts, context); delete static_cast<char*>(context); return 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return give(context, &mutex); }
int cuCtxGetCurrent(void** context) { return give(context, contexts.empty() ? nullptr : contexts.back()); }
int cuCtxGetDevice(int* device) { return contexts.empty() ? kInvalidContext : give(device, 0); }
int cuCtxPushCurrent_v2(void* context) { contexts.push_back(context); return 0; }
int cuCtxSynchronize() { return 0; }
int cuMemcpyAsync(void* to, const void* from, size_t size, void*) { std::memmove(to, from, size); return 0; }
int cuMemsetD8Async(void* to, uint8_t byte, size_t size, void*) { std::memset(to, byte, size); return 0; }
int cuStreamCreate(void** stream, unsigned) { return give(stream, &allocations); }
int cuStreamSynchronize(void*) { return 0; }
int cuStreamDestroy_v2(void*) { return 0; }
int cuStreamIsCapturing(void*, int* status) { return give(status, 0); }
int cuThreadExchangeStreamCaptureMode(int*) { return 0; }
int cuEventCreate(void** event, unsigned) { return give(event, &allocations); }
int cuEventRecord(void*, void*) { return 0; }
int cuEventQuery(void*) { return 0; }
int cuEventSynchronize(void*) { return 0; }
// A second, so that whatever times a kernel repeats it little.
int cuEventElapsedTime(float* milliseconds, void*, void*) { return give(milliseconds, 1000.0F); }
int cuEventDestroy_v2(void*) { return 0; }
int cuModuleUnload(Loaded* loaded) { delete loaded; return 0; }
int cuLinkCreate_v2() { return reporting(kInvalidValue, [] { fail("the executor makes no cubins"); }); }
int cuLinkAddData_v2() { return kInvalidValue; }
int cuLinkComplete() { return kInvalidValue; }
int cuLinkDestroy() { return 0; }
// clang-format on

int cuCtxPopCurrent_v2(void** context) {
  if (contexts.empty()) return kInvalidContext;
  if (context != nullptr) *context = contexts.back();
  contexts.pop_back();
  return 0;
}

int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, size, "PTX executor as sm_%d", capability());
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  if (device != 0) return kInvalidValue;
  switch (attribute) {
    case 10: return give(value, kLanes);
    case 12: return give(value, 64 << 10);
    case 16: return give(value, kMultiprocessors);
    case 75: return give(value, capability() / 10);
    case 76: return give(value, capability() % 10);
    case 97: return give(value, shared_limit());
    default: return give(value, 1);
  }
}

/// Pages that are never touched take no memory.
int cuMemAlloc_v2(void** address, size_t size) {
  *address = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (*address == MAP_FAILED) return kOutOfMemory;
  std::memset(*address, 0xa5, std::min<size_t>(size, 1 << 20));
  const std::scoped_lock lock(mutex);
  const auto begin = reinterpret_cast<uintptr_t>(*address);
  allocations[begin] = begin + size;
  return 0;
}

int cuMemFree_v2(void* address) {
  const std::scoped_lock lock(mutex);
  const auto found = allocations.extract(reinterpret_cast<uintptr_t>(address));
  return found.empty() ? kInvalidValue : munmap(address, found.mapped() - found.key());
}

int cuPointerGetAttribute(void* value, int attribute, uint64_t address) {
  const std::scoped_lock lock(mutex);
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin() || address >= (--found)->second) return kInvalidValue;
  switch (attribute) {
    case 2: return give(static_cast<int*>(value), 2);
    case 3: return give(static_cast<uint64_t*>(value), address);
    case 7: return give(static_cast<uint64_t*>(value), found->first);
    case 9: return give(static_cast<int*>(value), 0);
    default: return kInvalidValue;
  }
}

int cuModuleLoadDataEx(Loaded** loaded, const char* image, unsigned, int*, void**) {
  return reporting(kInvalidPtx, [&] {
    if (std::string_view(image).starts_with("\177ELF")) fail("the executor runs PTX, not cubins");
    std::unique_ptr<Module> module = parse(image);
    require_suitable(module->target);
    *loaded = new Loaded{std::move(module), {}};
  });
}

int cuModuleGetFunction(Kernel** kernel, Loaded* loaded, const char* name) {
  for (const Function& function : loaded->module->functions) {
    if (function.name != name || !function.is_defined) continue;
    return give(kernel, &loaded->kernels.emplace_back(Kernel{*loaded->module, function}));
  }
  return kNotFound;
}

/// Only the most threads are known; registers and spills are the assembler's.
int cuFuncGetAttribute(int* value, int attribute, Kernel* kernel) {
  return give(value, attribute == 0 ? static_cast<int>(kernel->function.most_threads) : 0);
}

int cuFuncSetAttribute(Kernel* kernel, int attribute, int value) {
  constexpr int kMostDynamicShared = 8;
  if (attribute != kMostDynamicShared) return 0;
  return reporting(kInvalidValue, [&] {
    if (value > shared_limit())
      fail("the GPU has only ", shared_limit(), " bytes of shared memory");
    kernel->shared_limit = value;
  });
}

int cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel*, int, size_t) {
  return give(blocks, 1);
}

int cuOccupancyMaxActiveClusters(int* clusters, Kernel*, const LaunchConfig*) {
  return give(clusters, 1);
}

int cuLaunchKernelEx(const LaunchConfig* config, Kernel* kernel, void** arguments, void**) {
  return reporting(kLaunchFailed, [&] { launch(*config, *kernel, arguments); });
}

int cuLaunchKernel(Kernel* kernel, unsigned x, unsigned y, unsigned z, unsigned width,
                   unsigned height, unsigned layers, unsigned shared_bytes, void*, void** arguments,
                   void**) {
  const LaunchConfig config{{x, y, z}, {width, height, layers}, shared_bytes};
  return cuLaunchKernelEx(&config, kernel, arguments, nullptr);
}

int cuTensorMapEncodeTiled(void* encoded, unsigned type, unsigned rank, uint64_t base,
                           const uint64_t* extents, const uint64_t* strides, const uint32_t* box,
                           const uint32_t* steps, int interleave, int swizzle, int, int fill) {
  return reporting(kInvalidValue, [&] {
    // The driver numbers the types otherwise than PTX does.
    constexpr std::array<uint8_t, 15> kCodes = {0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 11, 12, 13, 14};
    if (rank == 0 || rank > TensorMap::kMostAxes) fail("bad tensor map: it has ", rank, " axes");
    TensorMap map{.base = base};
    map.last_axis = rank - 1;
    map.element_code = kCodes.at(type);
    map.interleave = interleave;
    map.swizzle = std::min(swizzle, 3);
    map.atomicity = swizzle - map.swizzle;
    map.fills_with_nan = fill;
    for (unsigned axis = 0; axis < rank; ++axis) {
      if ((extents[axis] - 1) >> 32 != 0) fail("bad tensor map: an extent of ", extents[axis]);
      map.last[axis] = static_cast<uint32_t>(extents[axis] - 1);
      map.box[axis] = box[axis];
      map.steps[axis] = steps[axis];
      if (axis != 0) map.strides[axis - 1] = strides[axis - 1];
    }
    map.check();
    std::memcpy(encoded, &map, sizeof map);
  });
}

int cuTensorMapEncodeIm2col(void* encoded, unsigned type, unsigned rank, uint64_t base,
                            const uint64_t* extents, const uint64_t* strides, const int* lower,
                            const int* upper, uint32_t channels, uint32_t pixels,
                            const uint32_t* steps, int interleave, int swizzle, int promotion,
                            int fill) {
  const std::array<uint32_t, TensorMap::kMostAxes> ones = {1, 1, 1, 1, 1};
  const std::array<uint32_t, TensorMap::kMostAxes> box = {channels, 1, 1, 1, 1};
  const int status = cuTensorMapEncodeTiled(encoded, type, rank, base, extents, strides, box.data(),
                                            ones.data(), interleave, swizzle, promotion, fill);
  if (status != 0) return status;
  return reporting(kInvalidValue, [&] {
    if (rank < 3) fail("bad tensor map: im2col takes at least 3 axes");
    TensorMap map;
    std::memcpy(&map, encoded, sizeof map);
    map.is_im2col = 1;
    map.box[1] = pixels;
    std::copy_n(steps, rank, map.steps.begin());
    for (unsigned i = 0; i < rank - 2; ++i) {
      map.lower[i] = static_cast<int16_t>(lower[i]);
      map.upper[i] = static_cast<int16_t>(upper[i]);
    }
    map.check();
    std::memcpy(encoded, &map, sizeof map);
  });
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace executor
