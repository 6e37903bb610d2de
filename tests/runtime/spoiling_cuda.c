// A driver that passes all on to the one that it is linked with, but spoils the kernels whose PTX
// has the word in SPOIL_WORD, as SPOIL_BY says. It lists each launch on the standard output.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum { kInvalidPtx = 218, kNotReady = 600, kIllegalInstruction = 715 };

// Each kernel here is launched before the next is loaded.
static char entry[64];
static int is_spoilt;
static int event_result;

static int spoils_by(const char* way) {
  return is_spoilt && strcmp(getenv("SPOIL_BY"), way) == 0;
}

int cuInit(unsigned flags) {
  return NEXT(cuInit)(flags);
}

int cuDriverGetVersion(int* version) {
  *version = atoi(getenv("SPOIL_DRIVER_VERSION"));
  return 0;
}

int cuModuleLoadDataEx(void** module, const char* ptx, unsigned count, int* keys, void** values) {
  sscanf(strstr(ptx, ".entry"), ".entry %63[a-z0-9_]", entry);
  is_spoilt = strstr(ptx, getenv("SPOIL_WORD")) != NULL;
  if (spoils_by("refusing")) return kInvalidPtx;
  return NEXT(cuModuleLoadDataEx)(module, ptx, count, keys, values);
}

static int skips_launch(void) {
  dprintf(1, "launched %s\n", entry);
  event_result = spoils_by("hanging") ? kNotReady : spoils_by("faulting") ? kIllegalInstruction : 0;
  return is_spoilt;
}

int cuLaunchKernelEx(const void* config, void* kernel, void** arguments, void** extra) {
  return skips_launch() ? 0 : NEXT(cuLaunchKernelEx)(config, kernel, arguments, extra);
}

int cuLaunchKernel(void* kernel, unsigned x, unsigned y, unsigned z, unsigned width,
                   unsigned height, unsigned depth, unsigned shared, void* stream, void** arguments,
                   void** extra) {
  if (skips_launch()) return 0;
  return NEXT(cuLaunchKernel)(kernel, x, y, z, width, height, depth, shared, stream, arguments,
                              extra);
}

int cuEventQuery(void* event) {
  return event_result;
}
