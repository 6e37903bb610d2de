// A stand-in for AMD's HIP runtime, with a gfx90a and a gfx1100 whose memory is the host's. It is
// compiled against AMD's own header, which checks every signature, number and layout. It runs no
// kernel: it keeps the last launch and its code object for the test to look at.

#include <elf.h>
#include <hip/hip_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kDevices = 2, kMost = 64 };

struct ihipModule_t {
  int device;
  const Elf64_Ehdr* image;
  size_t size;
};

struct ihipEvent_t {
  uint64_t launches;
};

typedef struct {
  char* begin;
  size_t size;
  int device;
} Allocation;

struct {
  uint64_t grid[3], threads, shared, stream, device, cooperative, launches, last_error;
  const void* image;
  uint64_t image_size;
  void** parameters;  // Good only during `on_launch`.
  void (*on_launch)(void);
  const char* first_processor;  // If set, in the place of the gfx90a.
} fake_state;

static _Thread_local int current;
static Allocation allocations[kMost];

static hipError_t refuse(hipError_t error) {
  fake_state.last_error = error;
  return error;
}

static Allocation* allocation_at(const char* address) {
  for (Allocation* slot = allocations; slot < allocations + kMost; ++slot) {
    if (slot->begin <= address && address < slot->begin + slot->size) return slot;
  }
  return NULL;
}

// clang-format off
hipError_t hipInit(unsigned flags) { return hipSuccess; }
hipError_t hipDrvGetErrorName(hipError_t error, const char** name) { *name = "hipFake"; return hipSuccess; }
hipError_t hipDrvGetErrorString(hipError_t error, const char** text) { *text = "the fake refused"; return hipSuccess; }
hipError_t hipGetDeviceCount(int* count) { *count = kDevices; return hipSuccess; }
hipError_t hipDeviceGetName(char* name, int size, hipDevice_t device) { snprintf(name, size, "Fake"); return hipSuccess; }
hipError_t hipGetDevice(int* device) { *device = current; return hipSuccess; }
hipError_t hipDeviceSynchronize(void) { return hipSuccess; }
hipError_t hipMemsetD8Async(hipDeviceptr_t to, unsigned char byte, size_t size, hipStream_t stream) { memset(to, byte, size); return hipSuccess; }
hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) { *event = malloc(sizeof **event); return hipSuccess; }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { event->launches = fake_state.launches; return hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t event) { return hipSuccess; }
hipError_t hipEventQuery(hipEvent_t event) { return hipSuccess; }
hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) { *stream = malloc(1); return hipSuccess; }
hipError_t hipStreamSynchronize(hipStream_t stream) { return hipSuccess; }
hipError_t hipStreamDestroy(hipStream_t stream) { free(stream); return hipSuccess; }
hipError_t hipEventDestroy(hipEvent_t event) { free(event); return hipSuccess; }
// clang-format on

hipError_t hipGetLastError(void) {
  const hipError_t error = fake_state.last_error;
  fake_state.last_error = hipSuccess;
  return error;
}

hipError_t hipSetDevice(int device) {
  if (device < 0 || device >= kDevices) return refuse(hipErrorInvalidDevice);
  current = device;
  return hipSuccess;
}

// Each launch takes one millisecond.
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
  *milliseconds = (float)(end->launches - start->launches);
  return hipSuccess;
}

hipError_t hipGetDevicePropertiesR0600(hipDeviceProp_tR0600* properties, int device) {
  memset(properties, 'x', sizeof *properties);
  const char* first = fake_state.first_processor ?: "gfx90a:sramecc+:xnack-";
  snprintf(properties->gcnArchName, sizeof properties->gcnArchName, "%s",
           device == 0 ? first : "gfx1100");
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  switch (attribute) {
    case hipDeviceAttributeClockRate: *value = 1700000; break;
    case hipDeviceAttributeMemoryBusWidth: *value = 4096; break;
    case hipDeviceAttributeMemoryClockRate: *value = 1600000; break;
    case hipDeviceAttributeMultiprocessorCount: *value = 104; break;
    case hipDeviceAttributeMaxRegistersPerBlock: *value = 131072; break;
    case hipDeviceAttributeMaxSharedMemoryPerBlock: *value = 65536; break;
    case hipDeviceAttributeWarpSize: *value = device == 0 ? 64 : 32; break;
    case hipDeviceAttributeComputeCapabilityMajor: *value = device == 0 ? 9 : 11; break;
    case hipDeviceAttributeComputeCapabilityMinor: *value = 0; break;
    default: return refuse(hipErrorInvalidValue);
  }
  return hipSuccess;
}

hipError_t hipMalloc(void** address, size_t size) {
  for (Allocation* slot = allocations; slot < allocations + kMost; ++slot) {
    if (slot->begin != NULL) continue;
    *slot = (Allocation){aligned_alloc(256, (size + 255) / 256 * 256), size, current};
    *address = slot->begin;
    return hipSuccess;
  }
  return refuse(hipErrorOutOfMemory);
}

hipError_t hipFree(void* address) {
  *allocation_at(address) = (Allocation){0};
  free(address);
  return hipSuccess;
}

hipError_t hipMemcpyAsync(void* to, const void* from, size_t size, hipMemcpyKind kind,
                          hipStream_t stream) {
  if (kind != hipMemcpyDefault) return refuse(hipErrorInvalidMemcpyDirection);
  memcpy(to, from, size);
  return hipSuccess;
}

hipError_t hipPointerGetAttributes(hipPointerAttribute_t* attributes, const void* address) {
  const Allocation* found = allocation_at(address);
  if (found == NULL) return refuse(hipErrorInvalidValue);
  *attributes = (hipPointerAttribute_t){
      .type = hipMemoryTypeDevice, .device = found->device, .devicePointer = (void*)address};
  return hipSuccess;
}

hipError_t hipModuleLoadData(hipModule_t* module, const void* image) {
  const Elf64_Ehdr* header = image;
  const unsigned processor = current == 0 ? 0x3f : 0x41;
  if (memcmp(image, ELFMAG, SELFMAG) != 0 || header->e_type != ET_DYN ||
      header->e_machine != EM_AMDGPU ||
      (!fake_state.first_processor && (header->e_flags & 0xff) != processor)) {
    return refuse(hipErrorNoBinaryForGpu);
  }
  // Like HIP, it takes the section headers to end the file.
  const size_t size = header->e_shoff + (size_t)header->e_shnum * header->e_shentsize;
  *module = malloc(sizeof **module);
  **module = (struct ihipModule_t){current, memcpy(malloc(size), image, size), size};
  return hipSuccess;
}

hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  char descriptor[256];
  const int length = snprintf(descriptor, sizeof descriptor, "%s.kd", name);
  *function = (hipFunction_t)module;
  return memmem(module->image, module->size, descriptor, length) ? hipSuccess
                                                                 : refuse(hipErrorNotFound);
}

hipError_t hipFuncGetAttribute(int* value, hipFunction_attribute attribute,
                               hipFunction_t function) {
  switch (attribute) {
    case HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = 1024; break;
    case HIP_FUNC_ATTRIBUTE_NUM_REGS: *value = 40; break;
    case HIP_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: *value = 8; break;
    default: return refuse(hipErrorInvalidValue);
  }
  return hipSuccess;
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z,
                                 unsigned threads, unsigned height, unsigned layers,
                                 unsigned shared, hipStream_t stream, void** parameters,
                                 void** extra) {
  hipModule_t module = (hipModule_t)function;
  if (module->device != current || extra != NULL) return refuse(hipErrorInvalidValue);
  fake_state.grid[0] = x;
  fake_state.grid[1] = y;
  fake_state.grid[2] = z;
  fake_state.threads = (uint64_t)threads * height * layers;
  fake_state.shared = shared;
  fake_state.stream = (uintptr_t)stream;
  fake_state.device = current;
  fake_state.cooperative = 0;
  fake_state.image = module->image;
  fake_state.image_size = module->size;
  fake_state.parameters = parameters;
  ++fake_state.launches;
  if (fake_state.on_launch != NULL) fake_state.on_launch();
  return hipSuccess;
}

hipError_t hipModuleLaunchCooperativeKernel(hipFunction_t function, unsigned x, unsigned y,
                                            unsigned z, unsigned threads, unsigned height,
                                            unsigned layers, unsigned shared, hipStream_t stream,
                                            void** parameters) {
  const hipError_t result = hipModuleLaunchKernel(function, x, y, z, threads, height, layers,
                                                  shared, stream, parameters, NULL);
  fake_state.cooperative = 1;
  return result;
}
