#include "target/amd.h"

#include <algorithm>
#include <bit>
#include <string>

#include "despina/error.h"

namespace despina {
namespace {

using Fp8 = AmdFeatures::Fp8;

constexpr AmdFeatures kCdna2{.runs = {.f64 = 1, .f32 = 1, .f16 = 4, .i8 = 4},
                             .loads_from_buffers = true};
constexpr AmdFeatures kCdna3{.runs = {.f64 = 1, .f32 = 1, .f16 = 4, .i8 = 8, .fp8 = 8},
                             .fp8 = Fp8::Fnuz,
                             .loads_from_buffers = true};
constexpr AmdFeatures kCdna4{
    .runs = {.f64 = 1, .f32 = 1, .f16 = 4 | 8, .i8 = 8 | 16, .fp8 = 8 | 32},
    .fp8 = Fp8::Ocp,
    .scales_products = true,
    .rounds_to_bf16 = true,
    .transposes_reads = true,
    .copies_by_waves = true,
    .loads_from_buffers = true};
constexpr AmdFeatures kRdna3{.runs = {.f16 = 16, .i8 = 16},
                             .repeats_operands = true,
                             .loads_from_buffers = true,
                             .barriers_await_loads = true};
constexpr AmdFeatures kRdna4{.runs = {.f16 = 8, .i8 = 8, .fp8 = 8},
                             .fp8 = Fp8::Ocp,
                             .loads_from_buffers = true,
                             .barriers_await_loads = true};

// clang-format off
constexpr AmdProcessor kProcessors[] = {
    // name    family lanes KiB registers ROCm
    {"gfx90a",  kCdna2, 64,  64,  512, "6.2"},
    {"gfx942",  kCdna3, 64,  64,  512, "6.2"},
    {"gfx950",  kCdna4, 64, 160,  512, "7.0"},
    {"gfx1100", kRdna3, 32,  64, 1536, "6.2"},
    {"gfx1101", kRdna3, 32,  64, 1536, "6.2"},
    {"gfx1102", kRdna3, 32,  64, 1024, "6.2"},
    {"gfx1150", kRdna3, 32,  64, 1024, "6.3"},
    {"gfx1151", kRdna3, 32,  64, 1536, "6.3"},
    {"gfx1200", kRdna4, 32,  64, 1536, "6.4"},
    {"gfx1201", kRdna4, 32,  64, 1536, "6.4"},
};
// clang-format on

}  // namespace

bool AmdFeatures::has_fp8(ir::Scalar scalar) const {
  if (!ir::is_float(scalar) || ir::bit_width(scalar) != 8) return false;
  return fp8 == (ir::is_fnuz(scalar) ? Fp8::Fnuz : Fp8::Ocp);
}

int AmdFeatures::longest_run(ir::Scalar element, int64_t limit) const {
  int lengths = has_fp8(element) ? runs.fp8 : 0;
  if (element == ir::Scalar::I8) lengths = runs.i8;
  if (element == ir::Scalar::F16 || element == ir::Scalar::BF16) lengths = runs.f16;
  if (element == ir::Scalar::F32) lengths = runs.f32;
  if (element == ir::Scalar::F64) lengths = runs.f64;
  const uint64_t short_enough = (uint64_t{1} << std::bit_width(static_cast<uint64_t>(limit))) - 1;
  return static_cast<int>(std::bit_floor(lengths & short_enough));
}

std::span<const AmdProcessor> amd_processors() {
  return kProcessors;
}

const AmdProcessor& amd_processor(std::string_view name) {
  const auto* found = std::ranges::find(kProcessors, name, &AmdProcessor::name);
  if (found != std::end(kProcessors)) return *found;
  std::string message = "Despina supports the AMD GPUs ";
  for (const AmdProcessor& each : kProcessors) message.append(each.name).append(", ");
  throw CompileError(message + "but not " + std::string(name));
}

}  // namespace despina
