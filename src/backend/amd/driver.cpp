#include "backend/amd/driver.h"

#include <array>
#include <cstring>
#include <vector>

#include "backend/gpu.h"
#include "despina/error.h"
#include "toolchain/find.h"

namespace despina::backend::amd {

/// hipPointerAttribute_t.
struct PointerAttributes {
  enum Type : int { kUnknown = 0, kOnHost = 1, kOnDevice = 2 };  // NOLINT(performance-enum-size)

  Type type;
  int device;
  Address on_device;
  Address on_host;
  int is_managed;
  unsigned flags;
};

/// hipDeviceProp_tR0600.
struct alignas(8) DeviceProperties {
  std::array<char, 1160> before;
  std::array<char, 256> architecture;
  std::array<char, 56> after;
};

namespace {

constexpr int kCopyAnyDirection = 4;

thread_local std::vector<int> suspended_devices;

int attribute_number(DeviceProperty which) {
  switch (which) {
    case DeviceProperty::ClockRate: return 5;
    case DeviceProperty::MemoryBusWidth: return 59;
    case DeviceProperty::MemoryClockRate: return 60;
    case DeviceProperty::Multiprocessors: return 63;
    case DeviceProperty::RegistersPerBlock: return 71;
    case DeviceProperty::SharedMemoryPerBlock: return 74;
    case DeviceProperty::WarpSize: return 87;
  }
  internal_error("an unknown property of a GPU");
}

}  // namespace

Driver::Driver(const toolchain::Search& search) : GpuDriver("AMD's HIP runtime", search) {
  require(calls_.init, "hipInit");
  require(calls_.error_name, "hipDrvGetErrorName");
  require(calls_.error_text, "hipDrvGetErrorString");
  require(calls_.device_count, "hipGetDeviceCount");
  require(calls_.device_name, "hipDeviceGetName");
  require(calls_.current_device, "hipGetDevice");
  require(calls_.synchronize, "hipDeviceSynchronize");
  require(calls_.find_function, "hipModuleGetFunction");
  require(calls_.function_attribute, "hipFuncGetAttribute");
  require(calls_.allocate, "hipMalloc");
  require(calls_.release, "hipFree");
  require(calls_.fill, "hipMemsetD8Async");
  require(calls_.create_event, "hipEventCreateWithFlags");
  require(calls_.record_event, "hipEventRecord");
  require(calls_.await_event, "hipEventSynchronize");
  require(calls_.elapsed_time, "hipEventElapsedTime");
  require(calls_.destroy_event, "hipEventDestroy");
  find(calls_.exchange_capture_mode, "hipThreadExchangeStreamCaptureMode");
  find(calls_.capture_status, "hipStreamIsCapturing");
  require(calls_.query_event, "hipEventQuery");
  find(calls_.unload_module, "hipModuleUnload");

  require(hip_.set_device, "hipSetDevice");
  require(hip_.forget_error, "hipGetLastError");
  require(hip_.device_attribute, "hipDeviceGetAttribute");
  require(hip_.device_properties, "hipGetDevicePropertiesR0600");
  require(hip_.load_module, "hipModuleLoadData");
  require(hip_.copy, "hipMemcpyAsync");
  require(hip_.pointer_attributes, "hipPointerGetAttributes");
  require(hip_.launch, "hipModuleLaunchKernel");
  require(hip_.launch_cooperative, "hipModuleLaunchCooperativeKernel");
  require(hip_.streams.create, "hipStreamCreateWithFlags");
  require(hip_.streams.await, "hipStreamSynchronize");
  require(hip_.streams.destroy, "hipStreamDestroy");
  find(hip_.copy_rows, "hipMemcpy2D");
}

std::string Driver::target(int device) const {
  DeviceProperties properties{};
  check(hip().device_properties(&properties, device), "ask GPU " + std::to_string(device));
  // Features follow the name, as in "gfx90a:sramecc+:xnack-".
  return {properties.architecture.data(), std::strcspn(properties.architecture.data(), ":")};
}

int Driver::property(int device, DeviceProperty which) const {
  int value = 0;
  check(hip().device_attribute(&value, attribute_number(which), device),
        "ask GPU " + std::to_string(device));
  return value;
}

Context Driver::current_context(int device) const {
  int current = 0;
  check(calls().current_device(&current), "use the GPU (a forked process never can)");
  return current == device ? primary_context(device) : nullptr;
}

Context Driver::primary_context(int device) const {
  if (device < 0) throw ToolError("there is no GPU " + std::to_string(device));
  return reinterpret_cast<Context>(intptr_t{device} + 1);  // NOLINT(performance-no-int-to-ptr)
}

Result Driver::push_context(Context context) const {
  const auto device = static_cast<int>(reinterpret_cast<intptr_t>(context) - 1);
  int previous = 0;
  Result result = calls().current_device(&previous);
  if (result == kSuccess) result = hip_.set_device(device);
  if (result == kSuccess) suspended_devices.push_back(previous);
  return result;
}

void Driver::pop_context() const {
  hip_.set_device(suspended_devices.back());
  suspended_devices.pop_back();
}

uint64_t Driver::context_id(Context context) const {
  return reinterpret_cast<uint64_t>(context);
}

Result Driver::copy(Address to, Address from, size_t size, Stream stream) const {
  return hip().copy(to, from, size, kCopyAnyDirection, stream);
}

bool Driver::copy_rows(const RowCopy& copy) const {
  return hip().copy_rows != nullptr &&
         hip_.copy_rows(copy.to, copy.to_pitch, copy.from, copy.from_pitch, copy.row_bytes,
                        copy.rows, kCopyAnyDirection) == kSuccess;
}

PointerAttributes Driver::attributes_of(Address address) const {
  PointerAttributes found{};
  if (hip_.pointer_attributes(&found, address) == kSuccess) return found;
  // PyTorch would find the error at its next check, and take it for its own.
  hip_.forget_error();
  return {};
}

std::optional<int> Driver::owner_of(Address address) const {
  if (!is_installed()) return std::nullopt;
  const PointerAttributes found = attributes_of(address);
  if (found.type == PointerAttributes::kUnknown || found.type == PointerAttributes::kOnHost) {
    return std::nullopt;
  }
  return found.device;
}

bool Driver::can_reach(int device, Address address) const {
  const ContextScope scope({*this, device});
  const PointerAttributes found = attributes_of(address);
  // HIP does not say whether a peer's memory is in reach, so it counts as out of reach.
  const bool is_on_peer = found.type == PointerAttributes::kOnDevice && found.device != device;
  return found.type != PointerAttributes::kUnknown && !is_on_peer && found.on_device == address;
}

const toolchain::Search& driver_search() {
  static const toolchain::Search search = toolchain::find_hip();
  return search;
}

const Driver& driver() {
  static const Driver& instance = *new Driver(driver_search());
  return instance;
}

}  // namespace despina::backend::amd
