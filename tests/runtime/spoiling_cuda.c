// A driver that passes all on to the one that it is linked with, but spoils the kernels whose PTX
// has the word in SPOIL_WORD, as SPOIL_BY says. It lists each launch on the standard output.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum { kInvalidPtx = 218, kNotReady = 600, kIllegalInstruction = 715 };

typedef struct {
  void* kernel;
  char entry[64];
  int is_spoilt;
} Loaded;

static Loaded loaded[256];
static int count;
static int event_result;

static int spoils_by(const Loaded* kernel, const char* way) {
  return kernel->is_spoilt && strcmp(getenv("SPOIL_BY"), way) == 0;
}

int cuInit(unsigned flags) {
  return NEXT(cuInit)(flags);
}

int cuDriverGetVersion(int* version) {
  *version = atoi(getenv("SPOIL_DRIVER_VERSION"));
  return 0;
}

int cuModuleLoadDataEx(void** module, const char* ptx, unsigned options, int* keys, void** values) {
  Loaded* latest = &loaded[count++];
  sscanf(strstr(ptx, ".entry"), ".entry %63[a-z0-9_]", latest->entry);
  latest->is_spoilt = strstr(ptx, getenv("SPOIL_WORD")) != NULL;
  if (spoils_by(latest, "refusing")) return kInvalidPtx;
  return NEXT(cuModuleLoadDataEx)(module, ptx, options, keys, values);
}

int cuModuleGetFunction(void** kernel, void* module, const char* name) {
  const int result = NEXT(cuModuleGetFunction)(kernel, module, name);
  loaded[count - 1].kernel = *kernel;
  return result;
}

static int skips_launch(void* kernel) {
  const Loaded* found = &loaded[count - 1];
  while (found->kernel != kernel) --found;
  dprintf(1, "launched %s\n", found->entry);
  event_result = spoils_by(found, "hanging") ? kNotReady : 0;
  if (spoils_by(found, "faulting")) event_result = kIllegalInstruction;
  return found->is_spoilt;
}

int cuLaunchKernelEx(const void* config, void* kernel, void** arguments, void** extra) {
  return skips_launch(kernel) ? 0 : NEXT(cuLaunchKernelEx)(config, kernel, arguments, extra);
}

int cuLaunchKernel(void* kernel, unsigned x, unsigned y, unsigned z, unsigned width,
                   unsigned height, unsigned depth, unsigned shared, void* stream, void** arguments,
                   void** extra) {
  if (skips_launch(kernel)) return 0;
  return NEXT(cuLaunchKernel)(kernel, x, y, z, width, height, depth, shared, stream, arguments,
                              extra);
}

int cuEventQuery(void* event) {
  return event_result;
}
