#include "backend/nvidia/driver.h"

#include <algorithm>

#include "backend/gpu.h"
#include "despina/error.h"
#include "toolchain/find.h"

namespace despina::backend::nvidia {

/// CUDA_MEMCPY2D.
struct Memcpy2D {
  struct Side {
    size_t first_byte = 0;
    size_t first_row = 0;
    unsigned memory_type = 0;
    Address on_host = 0;
    Address on_device = 0;
    void* array = nullptr;
    size_t pitch = 0;
  };
  Side from;
  Side to;
  size_t row_bytes = 0;
  size_t rows = 0;
};

namespace {

constexpr unsigned kHostMemory = 1;
constexpr unsigned kDeviceMemory = 2;

int attribute_number(DeviceProperty which) {
  switch (which) {
    case DeviceProperty::WarpSize: return 10;
    case DeviceProperty::RegistersPerBlock: return 12;
    case DeviceProperty::ClockRate: return 13;
    case DeviceProperty::Multiprocessors: return 16;
    case DeviceProperty::MemoryClockRate: return 36;
    case DeviceProperty::MemoryBusWidth: return 37;
    case DeviceProperty::SharedMemoryPerBlock: return 97;
  }
  internal_error("an unknown property of a GPU");
}

Memcpy2D::Side side_of(Address address, size_t pitch, bool is_on_host) {
  if (is_on_host) return {.memory_type = kHostMemory, .on_host = address, .pitch = pitch};
  return {.memory_type = kDeviceMemory, .on_device = address, .pitch = pitch};
}

}  // namespace

Driver::Driver(const toolchain::Search& search) : GpuDriver("NVIDIA's driver", search) {
  require(calls_.init, "cuInit");
  require(calls_.error_name, "cuGetErrorName");
  require(calls_.error_text, "cuGetErrorString");
  require(calls_.device_count, "cuDeviceGetCount");
  require(calls_.device_name, "cuDeviceGetName");
  require(calls_.current_device, "cuCtxGetDevice");
  require(calls_.synchronize, "cuCtxSynchronize");
  require(calls_.find_function, "cuModuleGetFunction");
  require(calls_.function_attribute, "cuFuncGetAttribute");
  require(calls_.allocate, "cuMemAlloc_v2");
  require(calls_.release, "cuMemFree_v2");
  require(calls_.fill, "cuMemsetD8Async");
  require(calls_.create_event, "cuEventCreate");
  require(calls_.record_event, "cuEventRecord");
  require(calls_.await_event, "cuEventSynchronize");
  require(calls_.elapsed_time, "cuEventElapsedTime");
  require(calls_.destroy_event, "cuEventDestroy_v2");
  require(calls_.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  find(calls_.capture_status, "cuStreamIsCapturing");
  find(calls_.query_event, "cuEventQuery");
  find(calls_.unload_module, "cuModuleUnload");

#define DESPINA_RESOLVE(name, symbol, parameters) require(cuda_.name, #symbol);
  DESPINA_CUDA_FUNCTIONS(DESPINA_RESOLVE)
#undef DESPINA_RESOLVE
  find(cuda_.copy_rows, "cuMemcpy2DUnaligned_v2");
  find(cuda_.launch_with, "cuLaunchKernelEx");
  find(cuda_.cluster_occupancy, "cuOccupancyMaxActiveClusters");
  find(cuda_.encode_tensor_map, "cuTensorMapEncodeTiled");
  find(cuda_.encode_im2col_map, "cuTensorMapEncodeIm2col");
  find(cuda_.context_id, "cuCtxGetId");
  find(cuda_.create_context, "cuCtxCreate_v2");
  find(cuda_.destroy_context, "cuCtxDestroy_v2");
}

int Driver::version() const {
  int version = 0;
  if (is_installed()) cuda_.version(&version);
  return version;
}

int Driver::ptx_limit() const {
  const int release = version();
  if (release == 0) return 0;
  const int major = release / 1000;
  const int minor = release % 1000 / 10;
  // PTX follows CUDA's numbering, but for 12.6, which brought no new version.
  const int skipped = major == 12 && minor >= 6 ? 1 : 0;
  return (major - 4) * 10 + std::min(minor - skipped, 9);
}

int Driver::attribute(int device, int which) const {
  int value = 0;
  check(cuda().device_attribute(&value, which, device), "ask GPU " + std::to_string(device));
  return value;
}

int Driver::capability(int device) const {
  constexpr int kMajor = 75;
  constexpr int kMinor = 76;
  return attribute(device, kMajor) * 10 + attribute(device, kMinor);
}

std::string Driver::target(int device) const {
  return "sm_" + std::to_string(capability(device));
}

int Driver::property(int device, DeviceProperty which) const {
  return attribute(device, attribute_number(which));
}

std::atomic<Context>& Driver::known_primary_context(int device) const {
  if (device < 0 || device >= kMaxDevices) {
    throw ToolError("there is no GPU " + std::to_string(device));
  }
  return primary_contexts_[static_cast<size_t>(device)];
}

Context Driver::current_context(int device) const {
  Context context = nullptr;
  check(cuda().current_context(&context), "use the GPU (a forked process never can)");
  if (context == nullptr || context == known_primary_context(device)) return context;
  int owner = -1;
  return calls_.current_device(&owner) == kSuccess && owner == device ? context : nullptr;
}

Context Driver::primary_context(int device) const {
  Context context = known_primary_context(device);
  if (context != nullptr) return context;
  check(cuda().retain_context(&context, device), "use GPU " + std::to_string(device));
  known_primary_context(device) = context;
  return context;
}

Result Driver::push_context(Context context) const {
  return cuda().push_context(context);
}

void Driver::pop_context() const {
  Context popped = nullptr;
  cuda_.pop_context(&popped);
}

uint64_t Driver::context_id(Context context) const {
  auto id = reinterpret_cast<uint64_t>(context);
  if (cuda().context_id != nullptr) cuda_.context_id(context, &id);
  return id;
}

Result Driver::copy(Address to, Address from, size_t size, Stream stream) const {
  return cuda().copy(to, from, size, stream);
}

bool Driver::copy_rows(const RowCopy& copy) const {
  const Memcpy2D request{side_of(copy.from, copy.from_pitch, !copy.is_to_host),
                         side_of(copy.to, copy.to_pitch, copy.is_to_host), copy.row_bytes,
                         copy.rows};
  // The driver refuses a pitch of 2 GiB.
  return cuda().copy_rows != nullptr && cuda_.copy_rows(&request) == kSuccess;
}

std::optional<int> Driver::owner_of(Address address) const {
  // A driver that nobody has started owns nothing, and answers with an error.
  unsigned type = kHostMemory;
  int device = 0;
  const bool is_on_device =
      is_installed() &&
      cuda_.pointer_attribute(&type, PointerAttribute::MemoryType, address) == kSuccess &&
      type != kHostMemory &&
      cuda_.pointer_attribute(&device, PointerAttribute::DeviceOrdinal, address) == kSuccess;
  return is_on_device ? std::optional(device) : std::nullopt;
}

bool Driver::can_reach(int device, Address address) const {
  const ContextScope scope({*this, device});
  Address seen_as = 0;
  const Result result = cuda_.pointer_attribute(&seen_as, PointerAttribute::DevicePointer, address);
  return result == kSuccess && seen_as == address;
}

const toolchain::Search& driver_search() {
  static const toolchain::Search search = toolchain::find_libcuda();
  return search;
}

const Driver& driver() {
  static const Driver& instance = *new Driver(driver_search());
  return instance;
}

}  // namespace despina::backend::nvidia
