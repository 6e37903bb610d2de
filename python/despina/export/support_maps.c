/* Launching code that has tensor maps. What cannot be done here is left to the plain code. */

struct despina_map {
  int data_type, swizzle_bytes, pads_with_nan, is_im2col;
  unsigned rank;
  uint64_t base, extents[5], strides[5];
  uint32_t box[5], steps[5];
  int lower[5], upper[5];
};

/* What a kernel takes after its own `count` words: any anchor, the grid if it is persistent, and
   the maps. */
struct despina_mapping {
  int count, has_anchor, is_persistent, map_count;
  void (*describe)(const uint64_t* words, struct despina_map* maps);
};

/* The maps' axes overlap and their addresses wrap, which each context first tries out. */
struct despina_trial {
  struct despina_code code[2];
  struct despina_mapping mapping;
  uint64_t words[5]; /* The first is the anchor, less the memory's address. */
  uint32_t expected[1024];
};

struct despina_anchor {
  void* context;
  uint64_t address; /* Zero if the trial failed. Its memory stays, since graphs may use it. */
  struct despina_anchor* next;
};

static struct {
  int (*encode)(void*, int, unsigned, uint64_t, const uint64_t*, const uint64_t*, const uint32_t*,
                const uint32_t*, int, int, int, int);
  int (*encode_im2col)(void*, int, unsigned, uint64_t, const uint64_t*, const uint64_t*, const int*,
                       const int*, uint32_t, uint32_t, const uint32_t*, int, int, int, int);
  int (*version)(int*);
  int (*allocate)(uint64_t*, size_t);
  int (*copy)(uint64_t, uint64_t, size_t, void*);
  int (*make_stream)(void**, unsigned);
  int (*await_stream)(void*);
  int (*drop_stream)(void*);
  int (*exchange_capture_mode)(int*);
  int (*occupancy)(int*, void*, int, size_t);
  struct despina_anchor* anchors;
} despina_maps;

static inline uint64_t despina_min(uint64_t a, uint64_t b) {
  return (int64_t)a < (int64_t)b ? a : b;
}

static inline uint64_t despina_max(uint64_t a, uint64_t b) {
  return (int64_t)a < (int64_t)b ? b : a;
}

static int despina_has(const char* name, void* pointer) {
  void* address = dlsym(despina_driver.library, name);
  memcpy(pointer, &address, sizeof address);
  return address != NULL;
}

static int despina_driver_has_maps(void) {
  if (despina_maps.occupancy == NULL) {
    despina_has("cuTensorMapEncodeIm2col", &despina_maps.encode_im2col);
    despina_has("cuDriverGetVersion", &despina_maps.version);
  }
  return despina_maps.occupancy != NULL ||
         (despina_has("cuTensorMapEncodeTiled", &despina_maps.encode) &&
          despina_has("cuMemAlloc_v2", &despina_maps.allocate) &&
          despina_has("cuMemcpyAsync", &despina_maps.copy) &&
          despina_has("cuStreamCreate", &despina_maps.make_stream) &&
          despina_has("cuStreamSynchronize", &despina_maps.await_stream) &&
          despina_has("cuStreamDestroy_v2", &despina_maps.drop_stream) &&
          despina_has("cuThreadExchangeStreamCaptureMode", &despina_maps.exchange_capture_mode) &&
          despina_has("cuOccupancyMaxActiveBlocksPerMultiprocessor", &despina_maps.occupancy));
}

/* Drivers up to CUDA 13.1 set a bit that lets Blackwell fetch past the end of a small tensor. */
static void despina_forbid_overfetching(unsigned char* encoded) {
  int version = 0;
  if (despina_maps.version != NULL) despina_maps.version(&version);
  if (version <= 13010) encoded[10] &= (unsigned char)~0x20;
}

/* The numbers are those of cuda.h. */
static int despina_encode(const struct despina_map* map, unsigned char* encoded) {
  enum { no_interleave = 0, fetch_128_bytes = 2 };
  if (map->base % 16 != 0 || (map->is_im2col && despina_maps.encode_im2col == NULL)) return 0;
  for (unsigned axis = 0; axis < map->rank; ++axis) {
    if (map->extents[axis] == 0 || map->extents[axis] > UINT64_C(1) << 32) return 0;
    if (axis != 0 && (map->strides[axis] % 16 != 0 || map->strides[axis] >> 40 != 0)) return 0;
  }
  const int swizzle = map->swizzle_bytes == 128 ? 3 : map->swizzle_bytes / 32;
  const int status =
      map->is_im2col
          ? despina_maps.encode_im2col(encoded, map->data_type, map->rank, map->base, map->extents,
                                       &map->strides[1], &map->lower[1], &map->upper[1],
                                       map->box[0], map->box[1], map->steps, no_interleave, swizzle,
                                       fetch_128_bytes, map->pads_with_nan)
          : despina_maps.encode(encoded, map->data_type, map->rank, map->base, map->extents,
                                &map->strides[1], map->box, map->steps, no_interleave, swizzle,
                                fetch_128_bytes, map->pads_with_nan);
  if (status == 0) despina_forbid_overfetching(encoded);
  return status == 0;
}

/* `words` has all `count` that come before the maps. */
static int despina_start_with_maps(const struct despina_loaded* loaded,
                                   const struct despina_mapping* mapping, const int64_t* grid,
                                   uint64_t* words, int count, void* stream) {
  struct despina_map maps[mapping->map_count];
  unsigned char encoded[mapping->map_count][128] __attribute__((aligned(64)));
  void* parameters[count + mapping->map_count];
  mapping->describe(words, maps);
  for (int i = 0; i < count; ++i) parameters[i] = &words[i];
  for (int i = 0; i < mapping->map_count; ++i) {
    if (!despina_encode(&maps[i], encoded[i])) return despina_needs_plain_code;
    parameters[count + i] = encoded[i];
  }
  return despina_start(loaded, grid, parameters, stream);
}

static int despina_passes(struct despina_trial* trial, void* context, uint64_t memory,
                          void* stream) {
  const int64_t one_program[3] = {1, 1, 1};
  uint32_t found[1024];
  uint64_t words[5];
  for (uint32_t i = 0; i < 1024; ++i) found[i] = i + 1;
  memcpy(words, trial->words, sizeof words);
  words[0] += memory;
  struct despina_loaded* loaded = NULL;
  const int has_run =
      despina_find(trial->code, context, 0, &loaded) == 0 &&
      despina_maps.copy(memory, (uintptr_t)found, sizeof found, stream) == 0 &&
      despina_start_with_maps(loaded, &trial->mapping, one_program, words, 5, stream) == 0 &&
      despina_maps.copy((uintptr_t)found, memory, sizeof found, stream) == 0;
  return despina_maps.await_stream(stream) == 0 && has_run &&
         memcmp(found, trial->expected, sizeof found) == 0;
}

/* On a stream of its own, so that it waits for no other work and breaks no capture of a graph. */
static uint64_t despina_new_anchor(struct despina_trial* trial, void* context) {
  enum { relaxed_capture = 2, non_blocking = 1 };
  if (!despina_driver_has_maps()) return 0;
  int mode = relaxed_capture;
  despina_maps.exchange_capture_mode(&mode);
  uint64_t memory = 0, anchor = 0;
  void* stream = NULL;
  if (despina_maps.allocate(&memory, sizeof trial->expected) == 0 &&
      despina_maps.make_stream(&stream, non_blocking) == 0) {
    if (despina_passes(trial, context, memory, stream)) anchor = memory + trial->words[0];
    despina_maps.drop_stream(stream);
  }
  despina_maps.exchange_capture_mode(&mode);
  return anchor;
}

static uint64_t despina_anchor_of(struct despina_trial* trial, void* context) {
  pthread_mutex_lock(&despina_lock);
  struct despina_anchor* anchor = despina_maps.anchors;
  while (anchor != NULL && anchor->context != context) anchor = anchor->next;
  if (anchor == NULL && (anchor = malloc(sizeof *anchor)) != NULL) {
    const uint64_t address = despina_new_anchor(trial, context);
    *anchor = (struct despina_anchor){context, address, despina_maps.anchors};
    despina_maps.anchors = anchor;
  }
  pthread_mutex_unlock(&despina_lock);
  return anchor != NULL ? anchor->address : 0;
}

/* The fewest programs that finish in the fewest rounds, or zero. They count in 32 bits. */
static int64_t despina_persistent_programs(const struct despina_loaded* loaded,
                                           const int64_t* grid) {
  enum { multiprocessor_count = 16 };
  const struct despina_code* code = loaded->code;
  int each = 0, multiprocessors = 0;
  despina_maps.occupancy(&each, loaded->function, (int)code->threads, code->shared_bytes);
  despina_driver.attribute(&multiprocessors, multiprocessor_count, loaded->device);
  const int64_t resident = (int64_t)each * multiprocessors / code->blocks;
  if (resident == 0 || grid[0] * grid[1] > (INT32_MAX - resident) / grid[2]) return 0;
  const int64_t programs = grid[0] * grid[1] * grid[2];
  const int64_t rounds = (programs + resident - 1) / resident;
  return (programs + rounds - 1) / rounds;
}

static int despina_launch_with_maps(const struct despina_loaded* loaded,
                                    struct despina_trial* trial,
                                    const struct despina_mapping* mapping, const int64_t* grid,
                                    const uint64_t* given, void* stream) {
  int count = mapping->count;
  uint64_t words[count + 4];
  memcpy(words, given, (size_t)count * sizeof *words);
  if (mapping->has_anchor) {
    words[count] = despina_anchor_of(trial, loaded->context);
    if (words[count++] == 0) return despina_needs_plain_code;
  } else {
    pthread_mutex_lock(&despina_lock);
    const int has_maps = despina_driver_has_maps();
    pthread_mutex_unlock(&despina_lock);
    if (!has_maps) return despina_no_device;
  }
  if (!mapping->is_persistent) {
    return despina_start_with_maps(loaded, mapping, grid, words, count, stream);
  }
  const int64_t started[3] = {despina_persistent_programs(loaded, grid), 1, 1};
  if (started[0] == 0) return despina_needs_plain_code;
  for (int axis = 0; axis < 3; ++axis) words[count++] = (uint64_t)grid[axis];
  return despina_start_with_maps(loaded, mapping, started, words, count, stream);
}
