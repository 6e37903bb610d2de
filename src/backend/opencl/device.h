#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

/// The part of OpenCL that Despina calls, declared here so that building needs no headers, and the
/// one device that it uses. The numbers are those of CL/cl.h.
namespace despina::backend::opencl {

using Status = int32_t;
using Handle = void*;

// clang-format off
#define DESPINA_OPENCL_FUNCTIONS(F)                                                                \
  F(Status, platforms,       clGetPlatformIDs,     (uint32_t room, Handle*, uint32_t* count))      \
  F(Status, platform_info,   clGetPlatformInfo,    (Handle, uint32_t which, size_t room, void*,    \
                                                    size_t* size))                                 \
  F(Status, devices,         clGetDeviceIDs,       (Handle platform, uint64_t types,               \
                                                    uint32_t room, Handle*, uint32_t* count))      \
  F(Status, device_info,     clGetDeviceInfo,      (Handle, uint32_t which, size_t room, void*,    \
                                                    size_t* size))                                 \
  F(Handle, create_context,  clCreateContext,      (const intptr_t* properties, uint32_t count,    \
                                                    const Handle* devices, void* notify,           \
                                                    void* data, Status*))                          \
  F(Handle, create_queue,    clCreateCommandQueueWithProperties,                                   \
                                                   (Handle context, Handle device,                 \
                                                    const uint64_t* properties, Status*))          \
  F(Handle, create_program,  clCreateProgramWithIL, (Handle context, const void*, size_t, Status*))\
  F(Status, build,           clBuildProgram,       (Handle program, uint32_t count,                \
                                                    const Handle* devices, const char* options,    \
                                                    void* notify, void* data))                     \
  F(Status, build_info,      clGetProgramBuildInfo, (Handle program, Handle device, uint32_t which,\
                                                    size_t room, void*, size_t* size))             \
  F(Status, release_program, clReleaseProgram,     (Handle))                                       \
  F(Handle, create_kernel,   clCreateKernel,       (Handle program, const char* name, Status*))    \
  F(Status, release_kernel,  clReleaseKernel,      (Handle))                                       \
  F(Status, set_value,       clSetKernelArg,       (Handle, uint32_t index, size_t, const void*))  \
  F(Status, set_pointer,     clSetKernelArgSVMPointer, (Handle, uint32_t index, uintptr_t))        \
  F(Status, launch,          clEnqueueNDRangeKernel, (Handle queue, Handle kernel, uint32_t rank,  \
                                                    const size_t* offsets, const size_t* global,   \
                                                    const size_t* local, uint32_t waits,           \
                                                    const Handle* events, Handle* event))          \
  F(Status, finish,          clFinish,             (Handle queue))                                 \
  F(uintptr_t, allocate,     clSVMAlloc,           (Handle context, uint64_t flags, size_t,        \
                                                    uint32_t alignment))                           \
  F(void,   release,         clSVMFree,            (Handle context, uintptr_t))                    \
  F(Status, copy,            clEnqueueSVMMemcpy,   (Handle queue, uint32_t blocks, uintptr_t to,   \
                                                    uintptr_t from, size_t, uint32_t waits,        \
                                                    const Handle* events, Handle* event))
// clang-format on

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define DESPINA_DECLARE(result, name, symbol, parameters) result(*name) parameters = nullptr;
  DESPINA_OPENCL_FUNCTIONS(DESPINA_DECLARE)
#undef DESPINA_DECLARE
};

struct Device {
  Api api;
  Handle id = nullptr;
  Handle context = nullptr;
  Handle queue = nullptr;
  std::string name;
  int local_bytes = 0;
  int most_threads = 0;
  bool has_f64 = false;
  bool divides_exactly = false;  ///< If a program is built with that option.
};

struct ListedDevice {
  Handle id = nullptr;
  std::string name;
  std::string platform;
  bool is_gpu = false;
  std::string lack;  ///< What it would need to be fit. Empty if it is.
};

struct Listing {
  std::string loader;
  std::vector<std::string> platforms;
  std::vector<ListedDevice> devices;  ///< GPUs first. DESPINA_OPENCL_DEVICE counts in this order.
};

/// This starts every installed OpenCL driver. Throws ToolError if there is no usable loader.
Listing list_devices();

/// Why no device can be used, or empty if one can. This starts every installed OpenCL driver.
const std::string& unavailable_reason();

/// The one that DESPINA_OPENCL_DEVICE names, or else the first fit one in the listing.
/// Throws ToolError with `unavailable_reason()`.
const Device& device();

/// Throws ToolError, saying that Despina could not do `action`, unless the status is success.
void check(Status status, std::string_view action);

}  // namespace despina::backend::opencl
