// Part of amd_emulator.c: the formats of numbers, and the matrix cores.

typedef enum { kF64, kF32, kF16, kBf16, kI8, kFp8, kBf8, kFp4 } Format;

static int bits_of(Format format) {
  return (int[]){64, 32, 16, 16, 8, 8, 8, 4}[format];
}

static double small_float(int bits, int exponent_bits, int fraction_bits, int bias) {
  const int fraction = bits & ((1 << fraction_bits) - 1);
  const int exponent = bits >> fraction_bits & ((1 << exponent_bits) - 1);
  const double size = exponent == 0
                          ? ldexp(fraction, 1 - bias - fraction_bits)
                          : ldexp(fraction + (1 << fraction_bits), exponent - bias - fraction_bits);
  return bits >> (exponent_bits + fraction_bits) & 1 ? -size : size;
}

/// CDNA 3 has its own 8-bit floats. Later processors have those of the Open Compute Project.
static double byte_float(uint8_t byte, Format format) {
  const bool is_fnuz = processor == 0x942;
  if (is_fnuz && byte == 0x80) return NAN;
  if (format == kFp8)
    return !is_fnuz && (byte & 0x7F) == 0x7F ? NAN : small_float(byte, 4, 3, 7 + is_fnuz);
  if (is_fnuz || (byte & 0x7F) < 0x7C) return small_float(byte, 5, 2, 15 + is_fnuz);
  return (byte & 3) != 0 ? NAN : byte & 0x80 ? -INFINITY : INFINITY;
}

static double number_at(const uint8_t* bytes, int index, Format format) {
  union {
    uint32_t word;
    double wide;
    float single;
    _Float16 half;
  } element = {0};
  memcpy(&element, bytes + index * bits_of(format) / 8, (bits_of(format) + 7) / 8);
  switch (format) {
    case kF64: return element.wide;
    case kF32: return element.single;
    case kF16: return element.half;
    case kBf16: element.word <<= 16; return element.single;
    case kI8: return (int8_t)element.word;
    case kFp4: return small_float(element.word >> 4 * (index % 2) & 15, 2, 1, 1);
    default: return byte_float(element.word, format);
  }
}

/// To nearest, and not saturated: what is too large becomes the code after the largest number.
static uint8_t rounded_byte(float x, Format format) {
  int largest = 0x7F;
  while (!isfinite(byte_float(largest, format))) --largest;
  const double top = byte_float(largest, format), step = top - byte_float(largest - 1, format);
  int code = 0;
  for (; code <= largest; ++code) {
    const double next = code == largest ? top + step : byte_float(code + 1, format);
    const double middle = (byte_float(code, format) + next) / 2;
    if (fabs(x) < middle || (fabs(x) == middle && code % 2 == 0)) break;
  }
  if (processor == 0x942)
    return code == 0 || code > largest ? code : code | (signbit(x) ? 0x80 : 0);
  return (x != x ? 0x7F : code) | (signbit(x) ? 0x80 : 0);
}

#define CONVERSIONS(name, format)                                                                \
  void amdgcn_cvt_pk_##name##_f32_(uint8_t* result, const float* a, const float* b,              \
                                   const uint32_t* old, const uint8_t* is_high) {                \
    memcpy(result, old, sizeof *old);                                                            \
    result[2 * (*is_high & 1)] = rounded_byte(*a, format);                                       \
    result[2 * (*is_high & 1) + 1] = rounded_byte(*b, format);                                   \
  }                                                                                              \
  void amdgcn_cvt_pk_f32_##name##_(float* result, const uint8_t* word, const uint8_t* is_high) { \
    for (int i = 0; i < 2; ++i) result[i] = byte_float(word[2 * (*is_high & 1) + i], format);    \
  }
CONVERSIONS(fp8, kFp8)
CONVERSIONS(bf8, kBf8)

void amdgcn_cvt_scalef32_pk_bf16_fp4_(uint16_t* result, const uint8_t* word, const float* scale,
                                      const int* byte) {
  for (int i = 0; i < 2; ++i) {
    const float number = *scale * number_at(word + *byte, i, kFp4);
    memcpy(&result[i], (const char*)&number + 2, 2);
  }
}

static double scale_in(const uint32_t* single) {
  const int exponent = *single >> 23 & 255;
  return exponent == 255 ? NAN : ldexp(1, exponent - 127);
}

/// Gives two bf16, which hold any such product.
void amdgcn_pair_from_fp4_(uint16_t* result, const uint8_t* pair, const uint32_t* scale) {
  for (int i = 0; i < 2; ++i) {
    const float number = number_at(pair, i, kFp4) * scale_in(scale);
    memcpy(&result[i], (const char*)&number + 2, 2);
  }
}

static int nearest_fp4(double x) {
  int best = 0;
  for (int code = 1; code < 8; ++code) {
    const double middle = (small_float(code - 1, 2, 1, 1) + small_float(code, 2, 1, 1)) / 2;
    if (fabs(x) > middle || (fabs(x) == middle && code % 2 == 0)) best = code;
  }
  return best | (signbit(x) ? 8 : 0);
}

void amdgcn_pair_to_fp4_(uint8_t* result, const float* a, const float* b, const uint32_t* scale) {
  *result = nearest_fp4(*a / scale_in(scale)) | nearest_fp4(*b / scale_in(scale)) << 4;
}

// ---- Matrix cores ----

typedef struct {
  int side;  // The rows and columns of D.
  int depth;
  Format formats[2];
  bool has_scales;
} Shape;

static bool is_rdna3(void) {
  return processor >> 8 == 0x11;
}

/// A[i][k] or B[k][i]. It lies in lane i of a group of `side` lanes. On RDNA 3 each group has all
/// of K. Otherwise the groups take pieces of K in turn, of 8 bytes at most on RDNA 4 and 16 on
/// CDNA. The scale for each 32 of K is in the group of that number.
static double factor_at(const Offer* all, const Shape* shape, int which, int i, int k) {
  const Format format = shape->formats[which];
  if (is_rdna3()) return number_at(all[i + lane() / 16 * 16].factors[which], k, format);
  const int groups = lane_count / shape->side, longest = 2 * lane_count / bits_of(format);
  const int piece = shape->depth / groups < longest ? shape->depth / groups : longest;
  const Offer* owner = &all[i + shape->side * (k / piece % groups)];
  const double number =
      number_at(owner->factors[which], k / piece / groups * piece + k % piece, format);
  if (!shape->has_scales) return number;
  const int scale = all[i + shape->side * (k / 32)].scales[which];
  return scale == 255 ? NAN : ldexp(number, scale - 127);
}

/// D[i][j] lies in lane j of a group. The groups take its rows in turn: four at a time on CDNA, one
/// for f64 and on RDNA 3, and eight on RDNA 4.
static void multiply(void* d, const void* a, const void* b, const void* c, Shape shape, Offer own) {
  const int groups = lane_count / shape.side;
  const int in_turn = is_rdna3() || shape.formats[0] == kF64 ? 1 : lane_count == 64 ? 4 : 8;
  const int run = is_rdna3() ? shape.depth : shape.depth / groups;
  memcpy(own.factors[0], a, run * bits_of(shape.formats[0]) / 8);
  memcpy(own.factors[1], b, run * bits_of(shape.formats[1]) / 8);
  const Offer* all = exchange(own);
  double column[128];
  for (int k = 0; k < shape.depth; ++k)
    column[k] = factor_at(all, &shape, 1, lane() % shape.side, k);
  for (int i = 0; i < shape.side; ++i) {
    if (i / in_turn % groups != lane() / shape.side) continue;
    const int place = i % in_turn + i / in_turn / groups * in_turn;
    double sum = 0;
    for (int k = 0; k < shape.depth; ++k) sum += factor_at(all, &shape, 0, i, k) * column[k];
    if (shape.formats[0] == kI8) {
      ((uint32_t*)d)[place] = ((const uint32_t*)c)[place] + (int32_t)sum;
    } else if (shape.formats[0] == kF64) {
      ((double*)d)[place] = ((const double*)c)[place] + sum;
    } else {
      ((float*)d)[place] = ((const float*)c)[place] + sum;
    }
  }
}

#define PRODUCT(name, side, depth, of_a, of_b)                                  \
  void amdgcn_##name##_(void* d, const void* a, const void* b, const void* c) { \
    multiply(d, a, b, c, (Shape){side, depth, {of_a, of_b}}, (Offer){0});       \
  }
#define MFMA(sum, depth_of_16, depth_of_32, type, of_a, of_b)                  \
  PRODUCT(mfma_##sum##_16x16x##depth_of_16##type, 16, depth_of_16, of_a, of_b) \
  PRODUCT(mfma_##sum##_32x32x##depth_of_32##type, 32, depth_of_32, of_a, of_b)
#define OF_BYTES(type, of_a, of_b)    \
  MFMA(f32, 32, 16, type, of_a, of_b) \
  PRODUCT(wmma_f32_16x16x16##type, 16, 16, of_a, of_b)
PRODUCT(mfma_f64_16x16x4f64, 16, 4, kF64, kF64)
MFMA(f32, 4, 2, f32, kF32, kF32)
MFMA(f32, 16, 8, f16, kF16, kF16)
MFMA(f32, 32, 16, _f16, kF16, kF16)
MFMA(f32, 16, 8, bf16_1k, kBf16, kBf16)
MFMA(f32, 32, 16, _bf16, kBf16, kBf16)
MFMA(i32, 16, 8, i8, kI8, kI8)
MFMA(i32, 32, 16, _i8, kI8, kI8)
MFMA(i32, 64, 32, _i8, kI8, kI8)
OF_BYTES(_fp8_fp8, kFp8, kFp8)
OF_BYTES(_fp8_bf8, kFp8, kBf8)
OF_BYTES(_bf8_fp8, kBf8, kFp8)
OF_BYTES(_bf8_bf8, kBf8, kBf8)
PRODUCT(wmma_f32_16x16x16_f16, 16, 16, kF16, kF16)
PRODUCT(wmma_f32_16x16x16_bf16, 16, 16, kBf16, kBf16)

void amdgcn_wmma_i32_16x16x16_iu8_(void* d, const uint8_t* a_is_signed, const void* a,
                                   const uint8_t* b_is_signed, const void* b, const void* c,
                                   const uint8_t* saturates) {
  if (!(*a_is_signed & *b_is_signed & 1) || (*saturates & 1)) trap_(NULL);
  multiply(d, a, b, c, (Shape){16, 16, {kI8, kI8}}, (Offer){0});
}

static Format format_numbered(int number) {
  if (number != 0 && number != 1 && number != 4) trap_(NULL);
  return number == 0 ? kFp8 : number == 1 ? kBf8 : kFp4;
}

// Where both scales are the constant zero, LLVM writes the instruction that has none. The emulator
// then calls the function named for that.
#define SCALED(name, side, depth, has_scales)                                                   \
  void amdgcn_mfma_##name##_f32_##side##x##side##x##depth##_f8f6f4_(                            \
      void* d, const void* a, const void* b, const void* c, const int* of_a, const int* of_b,   \
      const int* byte_a, const uint8_t* scales_a, const int* byte_b, const uint8_t* scales_b) { \
    const Shape shape = {                                                                       \
        side, depth, {format_numbered(*of_a), format_numbered(*of_b)}, has_scales};             \
    multiply(d, a, b, c, shape, (Offer){.scales = {scales_a[*byte_a], scales_b[*byte_b]}});     \
  }
SCALED(scale, 16, 128, true)
SCALED(scale, 32, 64, true)
SCALED(plain, 16, 128, false)
SCALED(plain, 32, 64, false)
