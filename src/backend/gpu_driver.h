#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "backend/backend.h"

namespace despina::toolchain {
struct Search;
}

// What NVIDIA's driver and AMD's HIP runtime have in common: GPUs, known by the ordinals that
// frameworks use too, and their memory, streams, events and modules.

namespace despina::backend {

using Result = int;
using Address = uint64_t;
/// What owns a GPU's memory and modules, and must be current on a thread that uses them.
using Context = struct OpaqueContext*;
using Module = struct OpaqueModule*;
using Function = struct OpaqueFunction*;
using EventHandle = struct OpaqueEvent*;

constexpr Result kSuccess = 0;

enum class DeviceProperty : uint8_t {
  WarpSize,
  RegistersPerBlock,
  ClockRate,
  Multiprocessors,
  MemoryClockRate,
  MemoryBusWidth,
  SharedMemoryPerBlock,
};

/// Both vendors take these numbers, as an int.
enum class FunctionAttribute : int {  // NOLINT(performance-enum-size)
  MaxThreads = 0,
  LocalBytes = 3,
  Registers = 4,
  MaxDynamicShared = 8,
  AllowsLargeClusters = 14,  ///< NVIDIA's alone.
};

/// The functions that both libraries have with one signature and one meaning.
struct CommonCalls {
  Result (*init)(unsigned flags) = nullptr;
  Result (*error_name)(Result, const char** name) = nullptr;
  Result (*error_text)(Result, const char** text) = nullptr;
  Result (*device_count)(int* count) = nullptr;
  Result (*device_name)(char* name, int size, int device) = nullptr;
  Result (*current_device)(int* device) = nullptr;
  Result (*synchronize)() = nullptr;
  Result (*find_function)(Function*, Module, const char* name) = nullptr;
  Result (*function_attribute)(int* value, FunctionAttribute, Function) = nullptr;
  Result (*allocate)(Address*, size_t size) = nullptr;
  Result (*release)(Address) = nullptr;
  Result (*fill)(Address, unsigned char, size_t size, Stream) = nullptr;
  Result (*create_event)(EventHandle*, unsigned flags) = nullptr;
  Result (*record_event)(EventHandle, Stream) = nullptr;
  Result (*await_event)(EventHandle) = nullptr;
  Result (*elapsed_time)(float* milliseconds, EventHandle, EventHandle) = nullptr;
  Result (*destroy_event)(EventHandle) = nullptr;
  // Every real driver has these. Without them no module is unloaded.
  Result (*exchange_capture_mode)(int* mode) = nullptr;
  Result (*capture_status)(Stream, int* status) = nullptr;
  Result (*query_event)(EventHandle) = nullptr;
  Result (*unload_module)(Module) = nullptr;
};

/// Rows of equal length, between a GPU and the host. A pitch is the bytes from one to the next.
struct RowCopy {
  Address to = 0;
  size_t to_pitch = 0;
  Address from = 0;
  size_t from_pitch = 0;
  size_t row_bytes = 0;
  size_t rows = 0;
  bool is_to_host = false;
};

/// A vendor's library. Making one loads it but does not start it, so that the process may still
/// fork. It is never destroyed. Whatever needs it started throws ToolError if it cannot be.
class GpuDriver {
 public:
  GpuDriver(const GpuDriver&) = delete;
  GpuDriver& operator=(const GpuDriver&) = delete;

  /// Whether the library was found and has every function that it needs.
  bool is_installed() const { return load_problem_.empty(); }
  /// Why no GPU can be used, or empty if one can. This starts the driver.
  const std::string& unavailable_reason() const;
  void start() const {
    if (!is_started_.load(std::memory_order_acquire)) start_or_throw();
  }
  const CommonCalls& calls() const {
    start();
    return calls_;
  }

  std::string describe(Result result) const;
  /// Throws ToolError, saying that Despina could not do `action`.
  [[noreturn]] void fail(Result result, std::string_view action) const;
  void check(Result result, std::string_view action) const {
    if (result != kSuccess) fail(result, action);
  }

  /// Zero if the driver does not work.
  int device_count() const;
  /// The device of this thread's context, or else the first.
  int current_device() const;
  std::string device_name(int device) const;
  /// As Backend::target.
  virtual std::string target(int device) const = 0;
  virtual int property(int device, DeviceProperty which) const = 0;

  /// This thread's context if that is one of the device's, and else null.
  virtual Context current_context(int device) const = 0;
  /// The one that every framework shares.
  virtual Context primary_context(int device) const = 0;
  virtual Result push_context(Context context) const = 0;
  virtual void pop_context() const = 0;
  /// A context that is destroyed takes its modules along. Another may get its handle, but not this.
  virtual uint64_t context_id(Context context) const = 0;

  /// Between any two places, in the current context.
  virtual Result copy(Address to, Address from, size_t size, Stream stream) const = 0;
  /// In the current context. Returns false if the driver cannot.
  virtual bool copy_rows(const RowCopy& copy) const = 0;
  /// The GPU that holds this address; nothing for host memory. It does not start the driver.
  virtual std::optional<int> owner_of(Address address) const = 0;
  /// Whether kernels on the device may use the address as it is: pinned memory, or a peer's.
  virtual bool can_reach(int device, Address address) const = 0;

 protected:
  /// Loads the search's winner. `title` is what messages call it.
  GpuDriver(std::string title, const toolchain::Search& search);
  ~GpuDriver() = default;

  /// Leaves the pointer null if the library lacks the symbol.
  template <typename Pointer>
  void find(Pointer& pointer, const char* symbol) {
    pointer = reinterpret_cast<Pointer>(address_of(symbol));
  }
  /// Without this symbol the driver is not installed.
  template <typename Pointer>
  void require(Pointer& pointer, const char* symbol) {
    find(pointer, symbol);
    if (pointer == nullptr && is_installed()) load_problem_ = path_ + " lacks " + symbol;
  }

  CommonCalls calls_;

 private:
  void* address_of(const char* symbol) const;
  std::string try_to_start() const;
  void start_or_throw() const;

  std::string title_;
  std::string path_;
  void* library_ = nullptr;
  std::string load_problem_;

  mutable std::once_flag start_once_;
  mutable std::string start_problem_;
  mutable std::atomic<bool> is_started_ = false;
};

}  // namespace despina::backend
