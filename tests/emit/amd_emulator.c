// What an AMD GPU gives a kernel, as the manuals of its instruction sets describe it. Programs run
// one after another, and each thread is a fibre that runs until it must wait for others.
//
// A function whose name ends in an underscore takes the addresses of its result and its operands.

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

extern const int thread_count;
extern const int lane_count;
extern const int processor;  // Such as 0x942.
void run_thread(const uint64_t* arguments);

// ---- Threads ----

enum { kMostThreads = 1024, kMostLanes = 64, kStackBytes = 16 << 20, kMostCopies = 64 };

/// A load into shared memory that is under way.
typedef struct {
  void* to;
  const void* from;  // Null for zeros.
  int bytes;
} Copy;

typedef struct {
  int members;
  int arrived;
  int meetings;
} Group;

typedef struct {
  ucontext_t context;
  bool has_ended;
  const Group* awaited;
  int meeting;
  int exchanges;
  Copy copies[kMostCopies];  // By their numbers, modulo the size.
  int copies_started;
  int copies_ended;
  int marks[kMostCopies];  // How many had started at each mark.
  int mark_count;
} Thread;

static Thread threads[kMostThreads];
static Group whole, waves[kMostThreads / 32];
static ucontext_t scheduler;
static int current;
static bool has_trapped;
static const uint64_t* arguments;
static uint32_t program[3];
static uint32_t dispatch_packet[16];

static void release_if_complete(Group* group) {
  if (group->arrived < group->members) return;
  group->arrived = 0;
  ++group->meetings;
}

static void meet(Group* group) {
  Thread* self = &threads[current];
  self->awaited = group;
  self->meeting = group->meetings;
  ++group->arrived;
  release_if_complete(group);
  swapcontext(&self->context, &scheduler);
}

static void leave(Group* group) {
  --group->members;
  release_if_complete(group);
}

static void run_to_the_end(void) {
  run_thread(arguments);
  threads[current].has_ended = true;
  leave(&whole);
  leave(&waves[current / lane_count]);
}

static bool can_run(const Thread* thread) {
  return !thread->has_ended && (!thread->awaited || thread->awaited->meetings != thread->meeting);
}

/// Each wave goes as far as it can before the next, so that a missing barrier shows.
static bool run_wave(int first) {
  bool has_run = false;
  for (bool goes_on = true; goes_on && !has_trapped; has_run |= goes_on) {
    goes_on = false;
    for (current = first; current < first + lane_count && current < thread_count; ++current) {
      if (has_trapped || !can_run(&threads[current])) continue;
      swapcontext(&scheduler, &threads[current].context);
      goes_on = true;
    }
  }
  return has_run;
}

static void run_program(char* stacks) {
  whole = (Group){.members = thread_count};
  memset(waves, 0, sizeof waves);
  for (int i = 0; i < thread_count; ++i) {
    threads[i] = (Thread){0};
    ++waves[i / lane_count].members;
    getcontext(&threads[i].context);
    threads[i].context.uc_stack.ss_sp = stacks + (size_t)i * kStackBytes;
    threads[i].context.uc_stack.ss_size = kStackBytes;
    threads[i].context.uc_link = &scheduler;
    makecontext(&threads[i].context, run_to_the_end, 0);
  }
  for (bool goes_on = true; goes_on;) {
    goes_on = false;
    for (int first = 0; first < thread_count; first += lane_count) goes_on |= run_wave(first);
  }
  has_trapped |= whole.members != 0;  // They wait for each other.
}

int launch(const uint64_t* words, const uint32_t* grid) {
  const size_t bytes = (size_t)thread_count * kStackBytes;
  char* stacks =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  arguments = words;
  has_trapped = false;
  memcpy(&dispatch_packet[3], (uint32_t[]){grid[0] * thread_count, grid[1], grid[2]}, 12);
  for (uint64_t i = 0; i < (uint64_t)grid[0] * grid[1] * grid[2] && !has_trapped; ++i) {
    program[0] = i % grid[0];
    program[1] = i / grid[0] % grid[1];
    program[2] = i / grid[0] / grid[1];
    run_program(stacks);
  }
  munmap(stacks, bytes);
  return has_trapped;
}

void trap_(void* nothing) {
  has_trapped = true;
  setcontext(&scheduler);
}

void amdgcn_s_barrier_(void* nothing) {
  meet(&whole);
}

void amdgcn_s_barrier_signal_(void* nothing) {}
void amdgcn_s_barrier_wait_(void* nothing) __attribute__((alias("amdgcn_s_barrier_")));
void amdgcn_sched_barrier_(void* nothing) {}
void amdgcn_s_setprio_(void* nothing) {}

void amdgcn_wave_barrier_(void* nothing) {
  meet(&waves[current / lane_count]);
}

#define GIVES(name, type, value) \
  void name(type* result) {      \
    *result = value;             \
  }
GIVES(amdgcn_workitem_id_x_, int, current)
GIVES(amdgcn_workgroup_id_x_, uint32_t, program[0])
GIVES(amdgcn_workgroup_id_y_, uint32_t, program[1])
GIVES(amdgcn_workgroup_id_z_, uint32_t, program[2])
GIVES(amdgcn_dispatch_ptr_, void*, dispatch_packet)

// ---- Across lanes ----

typedef struct {
  uint32_t word;
  uint8_t factors[2][32];
  uint8_t scales[2];
} Offer;

static int lane(void) {
  return current % lane_count;
}

/// What every lane of this wave has offered. Two sets alternate, since some lanes go on to their
/// next exchange while others still read this one.
static const Offer* exchange(Offer own) {
  static Offer offers[2][kMostThreads];
  Offer* all = offers[threads[current].exchanges++ % 2];
  all[current] = own;
  meet(&waves[current / lane_count]);
  return all + current - lane();
}

static uint32_t word_of(int source, uint32_t own) {
  return exchange((Offer){own})[source % lane_count].word;
}

void amdgcn_ds_bpermute_(uint32_t* result, const uint32_t* byte, const uint32_t* word) {
  *result = word_of(*byte / 4, *word);
}

void amdgcn_readlane_i32_(uint32_t* result, const uint32_t* word, const int* source) {
  *result = word_of(*source, *word);
}
void amdgcn_readlane_(uint32_t* result, const uint32_t* word, const int* source)
    __attribute__((alias("amdgcn_readlane_i32_")));

void amdgcn_readfirstlane_i32_(uint32_t* result, const uint32_t* word) {
  *result = word_of(0, *word);
}

void amdgcn_ballot_i64_(uint64_t* result, const uint8_t* flag) {
  const Offer* all = exchange((Offer){*flag & 1});
  *result = 0;
  for (int i = 0; i < lane_count; ++i) *result |= (uint64_t)all[i].word << i;
}

void amdgcn_ds_swizzle_(uint32_t* result, const uint32_t* word, const int* pattern) {
  if (*pattern >> 15 != 0) trap_(NULL);
  const int kept = *pattern & 31, set = *pattern >> 5 & 31, flipped = *pattern >> 10 & 31;
  *result = word_of((lane() & 32) | (((lane() & kept) | set) ^ flipped), *word);
}

void amdgcn_update_dpp_i32_(uint32_t* result, const uint32_t* old, const uint32_t* word,
                            const int* control, const int* rows, const int* banks) {
  const int own = lane();
  int source = -1;
  if (*control <= 0xFF) source = (own & ~3) | (*control >> 2 * (own & 3) & 3);
  if (*control >= 0x121 && *control <= 0x12F) source = (own & ~15) | ((own - *control) & 15);
  if (*control == 0x141) source = (own & ~7) | (7 - (own & 7));
  if (source < 0 || *rows != 15 || *banks != 15) trap_(NULL);
  *result = word_of(source, *word);
}

#include "amd_emulator_matrices.h"
#include "amd_emulator_memory.h"

// ---- Arithmetic. The approximate instructions take and give no subnormal f32. ----

static float flushed(float x) {
  return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x;
}

#define APPROXIMATE(name, value)                        \
  void amdgcn_##name##_f32_(float* result, float* in) { \
    const double x = flushed(*in);                      \
    *result = flushed(value);                           \
  }
APPROXIMATE(rcp, 1 / x)
APPROXIMATE(sqrt, sqrt(x))
APPROXIMATE(rsq, 1 / sqrt(x))
APPROXIMATE(exp2, exp2(x))
APPROXIMATE(log, log2(x))

void amdgcn_perm_(uint8_t* result, const uint8_t* high, const uint8_t* low, const uint8_t* picks) {
  for (int i = 0; i < 4; ++i) {
    if (picks[i] >= 8) trap_(NULL);
    result[i] = picks[i] < 4 ? low[picks[i]] : high[picks[i] - 4];
  }
}

// The host has no instruction for this, and its runtime may be too old to have the function.
_Float16 __truncsfbf2(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  const uint16_t rounded = x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  _Float16 result;
  memcpy(&result, &rounded, sizeof result);
  return result;
}

#define ON_EACH(name, type, count, value)                                \
  void name(type* result, const type* a, const type* b, const type* c) { \
    for (int i = 0; i < count; ++i) result[i] = value;                   \
  }
#define LEAST (a[i] < b[i] || b[i] != b[i] ? a[i] : b[i])
#define GREATEST (a[i] > b[i] || b[i] != b[i] ? a[i] : b[i])
#define BOTH_ENDS(suffix, type, count)            \
  ON_EACH(minnum_##suffix##_, type, count, LEAST) \
  ON_EACH(maxnum_##suffix##_, type, count, GREATEST)
BOTH_ENDS(f16, _Float16, 1)
BOTH_ENDS(v2f16, _Float16, 2)
BOTH_ENDS(f32, float, 1)
BOTH_ENDS(v2f32, float, 2)
BOTH_ENDS(f64, double, 1)
ON_EACH(fma_f16_, _Float16, 1, fmal(a[i], b[i], c[i]))
ON_EACH(fma_v2f16_, _Float16, 2, fmal(a[i], b[i], c[i]))
ON_EACH(amdgcn_rcp_f64_, double, 1, 1 / a[i])
ON_EACH(amdgcn_rsq_f64_, double, 1, 1 / sqrt(a[i]))
ON_EACH(amdgcn_fmed3_f32_, float, 1, fmaxf(fminf(*a, *b), fminf(fmaxf(*a, *b), *c)))
#define TAKES_APART(suffix, type)                                       \
  ON_EACH(amdgcn_frexp_mant_##suffix##_, type, 1, frexp(*a, &(int){0})) \
  ON_EACH(amdgcn_fract_##suffix##_, type, 1, *a - floor(*a))            \
  void amdgcn_frexp_exp_i32_##suffix##_(int* exponent, const type* x) { \
    frexp(*x, exponent);                                                \
  }
TAKES_APART(f32, float)
TAKES_APART(f64, double)
// Only angles beyond 2^30 need its table of 2/pi.
ON_EACH(amdgcn_trig_preop_f64_, double, 1, NAN)

// ---- Messages to the host ----

static struct {
  FILE* stream;
  char* format;
  uint64_t words[256];
  int count;
} message;

static uint64_t begin(FILE* stream) {
  message.stream = stream;
  message.count = 0;
  return 0;
}

static uint64_t print_if(bool is_complete) {
  if (!is_complete) return 0;
  const uint64_t* word = message.words;
  for (const char* at = message.format; *at != 0; ++at) {
    if (*at != '%' || at[1] == '%') {
      at += *at == '%';
      fputc(*at, message.stream);
      continue;
    }
    const size_t length = 2 + strspn(at + 1, "+-# .0123456789l");
    char* conversion = strndup(at, length);
    at += length - 1;
    double number;
    memcpy(&number, word, sizeof number);
    if (strchr("aefg", *at)) {
      fprintf(message.stream, conversion, number);
    } else {
      fprintf(message.stream, conversion, *word);
    }
    ++word;
    free(conversion);
  }
  free(message.format);
  return fflush(message.stream);
}

uint64_t __ockl_fprintf_stdout_begin(void) {
  return begin(stdout);
}

uint64_t __ockl_fprintf_stderr_begin(void) {
  return begin(stderr);
}

uint64_t __ockl_printf_append_string_n(uint64_t id, const char* text, uint64_t size, int is_last) {
  if (size != strlen(text) + 1) trap_(NULL);
  message.format = strdup(text);
  return print_if(is_last);
}

uint64_t __ockl_printf_append_args(uint64_t id, int count, uint64_t a, uint64_t b, uint64_t c,
                                   uint64_t d, uint64_t e, uint64_t f, uint64_t g, int is_last) {
  memcpy(message.words + message.count, (uint64_t[]){a, b, c, d, e, f, g}, count * sizeof a);
  message.count += count;
  return print_if(is_last);
}
