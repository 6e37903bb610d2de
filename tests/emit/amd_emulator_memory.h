// Part of amd_emulator.c: buffers, loads into shared memory, and reads that transpose.

/// Null if the bytes are out of range.
static const void* in_buffer(const uint64_t* descriptor, uint32_t offset, uint32_t more,
                             int bytes) {
  const uint32_t flags = descriptor[1] >> 32;
  if (descriptor[0] >> 48 != 0 || flags != (lane_count == 64 ? 0x27000 : 0x31027000)) trap_(NULL);
  if ((uint64_t)offset + bytes > (uint32_t)descriptor[1]) return NULL;
  return (const void*)((descriptor[0] + offset + more) & ((1ULL << 48) - 1));
}

static void fill(void* to, const void* from, int bytes) {
  if (from) {
    memcpy(to, from, bytes);
  } else {
    memset(to, 0, bytes);
  }
}

#define BUFFER_ACCESSES(type, bytes)                                                         \
  void amdgcn_raw_buffer_load_##type##_(void* result, const uint64_t* descriptor,            \
                                        const uint32_t* offset, const uint32_t* more) {      \
    fill(result, in_buffer(descriptor, *offset, *more, bytes), bytes);                       \
  }                                                                                          \
  void amdgcn_raw_buffer_store_##type##_(void* nothing, const void* data,                    \
                                         const uint64_t* descriptor, const uint32_t* offset, \
                                         const uint32_t* more) {                             \
    void* to = (void*)in_buffer(descriptor, *offset, *more, bytes);                          \
    if (to) memcpy(to, data, bytes);                                                         \
  }
BUFFER_ACCESSES(i8, 1)
BUFFER_ACCESSES(i16, 2)
BUFFER_ACCESSES(i32, 4)
BUFFER_ACCESSES(v2i32, 8)
BUFFER_ACCESSES(v3i32, 12)
BUFFER_ACCESSES(v4i32, 16)

// A copy spoils its bytes when it starts, and ends only when it is waited for.

static void end_copies_before(int number) {
  Thread* self = &threads[current];
  for (; self->copies_ended < number; ++self->copies_ended) {
    const Copy* copy = &self->copies[self->copies_ended % kMostCopies];
    fill(copy->to, copy->from, copy->bytes);
  }
}

static void start_copy(char* first, const void* from, int bytes, int offset) {
  Thread* self = &threads[current];
  if (processor != 0x950 || (bytes != 4 && bytes != 16) || offset != 0) trap_(NULL);
  end_copies_before(self->copies_started - kMostCopies + 1);
  const Copy copy = {first + lane() * bytes, from, bytes};
  memset(copy.to, 0x7F, bytes);
  self->copies[self->copies_started++ % kMostCopies] = copy;
}

void amdgcn_global_load_lds_(void* nothing, void** from, char** to, const int* bytes,
                             const int* offset) {
  start_copy(*to, *from, *bytes, *offset);
}
void amdgcn_global_load_async_lds_(void* nothing, void** from, char** to, const int* bytes,
                                   const int* offset)
    __attribute__((alias("amdgcn_global_load_lds_")));

void amdgcn_raw_buffer_load_lds_(void* nothing, const uint64_t* descriptor, char** to,
                                 const int* bytes, const uint32_t* from, const uint32_t* more,
                                 const int* offset) {
  start_copy(*to, in_buffer(descriptor, *from, *more, *bytes), *bytes, *offset);
}

void amdgcn_s_waitcnt_(void* nothing, const int* counts) {
  const int left = (*counts & 15) | (*counts >> 14 & 3) << 4;
  end_copies_before(threads[current].copies_started - left);
}

void amdgcn_asyncmark_(void* nothing) {
  Thread* self = &threads[current];
  self->marks[self->mark_count++ % kMostCopies] = self->copies_started;
}

void amdgcn_wait_asyncmark_(void* nothing, const uint16_t* left) {
  const Thread* self = &threads[current];
  if (self->mark_count > *left)
    end_copies_before(self->marks[(self->mark_count - *left - 1) % kMostCopies]);
}

/// Each 16 lanes read a matrix of 16 columns, 8 bytes each, and a lane gets one column.
static void read_transposed(uint8_t* result, const void* address, int bytes) {
  Offer own = {0};
  memcpy(own.factors[0], address, 8);
  const Offer* all = exchange(own) + lane() / 16 * 16;
  for (int row = 0; row < 8 / bytes; ++row) {
    const int place = (16 * row + lane() % 16) * bytes;
    memcpy(result + row * bytes, all[place / 8].factors[0] + place % 8, bytes);
  }
}

void amdgcn_ds_read_tr16_b64_(uint8_t* result, void** address) {
  read_transposed(result, *address, 2);
}

void amdgcn_ds_read_tr8_b64_(uint8_t* result, void** address) {
  read_transposed(result, *address, 1);
}
