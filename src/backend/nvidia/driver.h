#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include "backend/gpu_driver.h"

/// The part of NVIDIA's driver interface that Despina calls, declared here so that building needs
/// no CUDA headers. The numbers are those of cuda.h, which never change between releases.
namespace despina::backend::nvidia {

using Linker = struct OpaqueLinker*;

constexpr Result kInvalidPtx = 218;

// NOLINTBEGIN(performance-enum-size): the driver takes each of these as an int.
enum class PointerAttribute : int {
  MemoryType = 2,
  DevicePointer = 3,
  BufferId = 7,
  DeviceOrdinal = 9
};
enum class JitOption : int { ErrorLog = 5, ErrorLogSize = 6, OptimisationLevel = 7, LineInfo = 13 };
enum class JitInput : int { Ptx = 1 };
enum class LaunchAttributeId : int { Cooperative = 2, Cluster = 4, ProgrammaticSerialization = 6 };
// NOLINTEND(performance-enum-size)

struct LaunchAttribute {
  LaunchAttributeId id;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct alignas(128) EncodedMap {
  std::array<uint64_t, 16> words;
};

struct Memcpy2D;

// clang-format off
#define DESPINA_CUDA_FUNCTIONS(F)                                                                  \
  F(version,            cuDriverGetVersion,       (int* version))                                  \
  F(device_attribute,   cuDeviceGetAttribute,     (int* value, int which, int device))             \
  F(retain_context,     cuDevicePrimaryCtxRetain, (Context*, int device))                          \
  F(current_context,    cuCtxGetCurrent,          (Context*))                                      \
  F(push_context,       cuCtxPushCurrent_v2,      (Context))                                       \
  F(pop_context,        cuCtxPopCurrent_v2,       (Context*))                                      \
  F(load_module,        cuModuleLoadDataEx,       (Module*, const void* image, unsigned options,   \
                                                   JitOption*, void** values))                     \
  F(configure_function, cuFuncSetAttribute,       (Function, FunctionAttribute, int value))        \
  F(occupancy,          cuOccupancyMaxActiveBlocksPerMultiprocessor,                               \
                                                  (int* programs, Function, int threads,           \
                                                   size_t shared_bytes))                           \
  F(launch,             cuLaunchKernel,           (Function, unsigned, unsigned, unsigned,         \
                                                   unsigned, unsigned, unsigned, unsigned shared,  \
                                                   Stream, void** parameters, void** extra))       \
  F(create_linker,      cuLinkCreate_v2,          (unsigned options, JitOption*, void** values,    \
                                                   Linker*))                                       \
  F(add_to_linker,      cuLinkAddData_v2,         (Linker, JitInput, const void* data,             \
                                                   size_t size, const char* name,                  \
                                                   unsigned options, JitOption*, void** values))   \
  F(link,               cuLinkComplete,           (Linker, void** cubin, size_t* size))            \
  F(destroy_linker,     cuLinkDestroy,            (Linker))                                        \
  F(copy,               cuMemcpyAsync,            (Address to, Address from, size_t size, Stream)) \
  F(pointer_attribute,  cuPointerGetAttribute,    (void* value, PointerAttribute, Address))        \
  F(create_stream,      cuStreamCreate,           (Stream*, unsigned flags))                       \
  F(await_stream,       cuStreamSynchronize,      (Stream))                                        \
  F(destroy_stream,     cuStreamDestroy_v2,       (Stream))
// clang-format on

/// The functions that are not among CommonCalls.
struct CudaCalls {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DESPINA_DECLARE(name, symbol, parameters) Result(*name) parameters = nullptr;
  DESPINA_CUDA_FUNCTIONS(DESPINA_DECLARE)
#undef DESPINA_DECLARE

  Result (*copy_rows)(const Memcpy2D*) = nullptr;
  /// Null before CUDA 11.8.
  Result (*launch_with)(const LaunchConfig*, Function, void** parameters, void** extra) = nullptr;
  Result (*cluster_occupancy)(int* clusters, Function, const LaunchConfig*) = nullptr;
  /// Null before CUDA 12.0.
  Result (*encode_tensor_map)(EncodedMap*, int data_type, unsigned rank, Address base,
                              const uint64_t* extents, const uint64_t* strides, const uint32_t* box,
                              const uint32_t* steps, int interleave, int swizzle, int promotion,
                              int fill) = nullptr;
  Result (*encode_im2col_map)(EncodedMap*, int data_type, unsigned rank, Address base,
                              const uint64_t* extents, const uint64_t* strides, const int* lower,
                              const int* upper, uint32_t channels, uint32_t pixels,
                              const uint32_t* steps, int interleave, int swizzle, int promotion,
                              int fill) = nullptr;
  /// Null before CUDA 12.0.
  Result (*context_id)(Context, uint64_t* id) = nullptr;
  // Every real driver has these. The new context is current.
  Result (*create_context)(Context*, unsigned flags, int device) = nullptr;
  Result (*destroy_context)(Context) = nullptr;
};

class Driver final : public GpuDriver {
 public:
  explicit Driver(const toolchain::Search& search);

  const CudaCalls& cuda() const {
    start();
    return cuda_;
  }

  /// The driver's CUDA release, times 1000; zero if there is none. It does not start the driver.
  int version() const;
  /// The newest PTX that it assembles, times ten; zero if there is no driver.
  int ptx_limit() const;
  int capability(int device) const;

  std::string target(int device) const override;
  int property(int device, DeviceProperty which) const override;

  Context current_context(int device) const override;
  Context primary_context(int device) const override;
  Result push_context(Context context) const override;
  void pop_context() const override;
  uint64_t context_id(Context context) const override;

  Result copy(Address to, Address from, size_t size, Stream stream) const override;
  bool copy_rows(const RowCopy& copy) const override;
  std::optional<int> owner_of(Address address) const override;
  bool can_reach(int device, Address address) const override;

 private:
  static constexpr int kMaxDevices = 256;

  int attribute(int device, int which) const;
  std::atomic<Context>& known_primary_context(int device) const;

  CudaCalls cuda_;
  /// Each is retained when first needed, and never released.
  mutable std::array<std::atomic<Context>, kMaxDevices> primary_contexts_{};
};

/// Where the driver was looked for, and what was found. It loads nothing.
const toolchain::Search& driver_search();

const Driver& driver();

}  // namespace despina::backend::nvidia
