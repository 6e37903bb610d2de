#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
  despina_no_variant = -1,
  despina_no_device = -2,
  despina_out_of_memory = -4,
  despina_needs_plain_code = -100
};

/* A kernel as one context has loaded it. */
struct despina_loaded {
  void* context;
  int is_plain; /* Whether rows with tensor maps were passed over. */
  int device;
  void* function;
  const struct despina_code* code;
  struct despina_loaded* next;
};

/* One row of a table that runs from the newest GPUs to the oldest. */
struct despina_code {
  int oldest, newest; /* The compute capabilities that it serves. */
  unsigned blocks;    /* In each program. The PTX asks for such clusters itself. */
  unsigned threads, shared_bytes;
  struct despina_loaded* loaded; /* In the first row, for the whole table. */
  const char* entry;
  const char* ptx;
  /* For code with tensor maps. Unless it is Gluon's, a row without them follows. */
  int (*launch)(const struct despina_loaded*, const int64_t* grid, const uint64_t* words,
                void* stream);
};

static struct {
  int (*init)(unsigned);
  int (*current_context)(void**);
  int (*set_context)(void*);
  int (*retain_context)(void**, int);
  int (*context_device)(int*);
  int (*attribute)(int*, int, int);
  int (*load_module)(void**, const void*, unsigned, int*, void**);
  int (*find_function)(void**, void*, const char*);
  int (*configure)(void*, int, int);
  int (*launch)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*,
                void**, void**);
  void* library;
  int status;
} despina_driver;

static pthread_once_t despina_once = PTHREAD_ONCE_INIT;
static pthread_mutex_t despina_lock = PTHREAD_MUTEX_INITIALIZER;

static inline uint64_t despina_bits(const void* value, size_t size) {
  uint64_t word = 0;
  memcpy(&word, value, size);
  return word;
}

static void despina_resolve(void* library, const char* name, void* pointer) {
  void* address = dlsym(library, name);
  memcpy(pointer, &address, sizeof address);
  if (address == NULL) despina_driver.status = despina_no_device;
}

static void despina_open_driver(void) {
  const char* places[] = {"libcuda.so.1", "/run/opengl-driver/lib/libcuda.so.1",
                          "/usr/lib/wsl/lib/libcuda.so.1"};
  void* library = NULL;
  for (int i = 0; i < 3 && library == NULL; ++i) library = dlopen(places[i], RTLD_LAZY);
  if (library == NULL) {
    despina_driver.status = despina_no_device;
    return;
  }
  despina_driver.library = library;
  despina_resolve(library, "cuInit", &despina_driver.init);
  despina_resolve(library, "cuCtxGetCurrent", &despina_driver.current_context);
  despina_resolve(library, "cuCtxPushCurrent_v2", &despina_driver.set_context);
  despina_resolve(library, "cuDevicePrimaryCtxRetain", &despina_driver.retain_context);
  despina_resolve(library, "cuCtxGetDevice", &despina_driver.context_device);
  despina_resolve(library, "cuDeviceGetAttribute", &despina_driver.attribute);
  despina_resolve(library, "cuModuleLoadDataEx", &despina_driver.load_module);
  despina_resolve(library, "cuModuleGetFunction", &despina_driver.find_function);
  despina_resolve(library, "cuFuncSetAttribute", &despina_driver.configure);
  despina_resolve(library, "cuLaunchKernel", &despina_driver.launch);
  if (despina_driver.status == 0) despina_driver.status = despina_driver.init(0);
}

static int despina_enter_context(void** context) {
  pthread_once(&despina_once, despina_open_driver);
  int status = despina_driver.status;
  if (status == 0) status = despina_driver.current_context(context);
  if (status != 0 || *context != NULL) return status;
  status = despina_driver.retain_context(context, 0);
  return status != 0 ? status : despina_driver.set_context(*context);
}

static int despina_has_plain_code(const struct despina_code* code) {
  return code->launch != NULL && code[1].oldest == code->oldest;
}

static int despina_load(const struct despina_code* code, struct despina_loaded* loaded) {
  enum { capability_major = 75, capability_minor = 76, max_dynamic_shared = 8 };
  enum { allows_large_clusters = 14 };
  int major = 0, minor = 0;
  int status = despina_driver.context_device(&loaded->device);
  if (status == 0) status = despina_driver.attribute(&major, capability_major, loaded->device);
  if (status == 0) status = despina_driver.attribute(&minor, capability_minor, loaded->device);
  if (status != 0) return status;
  const int capability = major * 10 + minor;
  while (code->ptx != NULL && (capability < code->oldest || capability > code->newest)) ++code;
  if (code->ptx == NULL) return despina_no_device;
  if (code->launch != NULL && loaded->is_plain) ++code;
  void* module = NULL;
  status = despina_driver.load_module(&module, code->ptx, 0, NULL, NULL);
  /* An older driver may still read the plain code. */
  if (status != 0 && despina_has_plain_code(code)) {
    status = despina_driver.load_module(&module, (++code)->ptx, 0, NULL, NULL);
  }
  loaded->code = code;
  if (status == 0) status = despina_driver.find_function(&loaded->function, module, code->entry);
  if (status == 0 && code->blocks > 8) {
    status = despina_driver.configure(loaded->function, allows_large_clusters, 1);
  }
  if (status != 0 || code->shared_bytes <= 48 * 1024) return status;
  return despina_driver.configure(loaded->function, max_dynamic_shared, (int)code->shared_bytes);
}

static int despina_find(struct despina_code* table, void* context, int is_plain,
                        struct despina_loaded** found) {
  for (*found = table->loaded; *found != NULL; *found = (*found)->next) {
    if ((*found)->context == context && (*found)->is_plain == is_plain) return 0;
  }
  struct despina_loaded fresh = {context, is_plain, 0, NULL, NULL, table->loaded};
  const int status = despina_load(table, &fresh);
  if (status != 0) return status;
  *found = malloc(sizeof fresh);
  if (*found == NULL) return despina_out_of_memory;
  **found = fresh;
  table->loaded = *found;
  return 0;
}

static int despina_start(const struct despina_loaded* loaded, const int64_t* grid,
                         void** parameters, void* stream) {
  /* The driver refuses a grid that is too wide. */
  const int64_t blocks = grid[0] * loaded->code->blocks;
  return despina_driver.launch(loaded->function, blocks > INT32_MAX ? UINT32_MAX : (unsigned)blocks,
                               (unsigned)grid[1], (unsigned)grid[2], loaded->code->threads, 1, 1,
                               loaded->code->shared_bytes, stream, parameters, NULL);
}

static int despina_launch(struct despina_code* table, const int64_t* grid, uint64_t* words,
                          int count, void* stream) {
  void* context = NULL;
  int status = despina_enter_context(&context);
  if (status != 0) return status;
  struct despina_loaded* loaded = NULL;
  for (int is_plain = 0; is_plain < 2; ++is_plain) {
    pthread_mutex_lock(&despina_lock);
    status = despina_find(table, context, is_plain, &loaded);
    pthread_mutex_unlock(&despina_lock);
    if (status != 0) return status;
    if (loaded->code->launch == NULL) break;
    status = loaded->code->launch(loaded, grid, words, stream);
    if (status != despina_needs_plain_code) return status;
    if (!despina_has_plain_code(loaded->code)) return despina_no_variant;
  }
  void* parameters[count + 1];
  for (int i = 0; i <= count; ++i) parameters[i] = &words[i];
  return despina_start(loaded, grid, parameters, stream);
}
