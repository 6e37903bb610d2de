// Takes kernels through every compiler, so that sanitizers and other architectures see those too.

#include "despina/compiler.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "despina/ir/text.h"
#include "samples.h"

namespace despina {
namespace {

/// Adds up the products of `steps` pairs of tiles, then sums each row.
constexpr std::string_view kProduct =
    R"(kernel "product" (%0: ptr "a" divisibility 16, %1: ptr "b" divisibility 16, %2: ptr "out" divisibility 16, %3: i32 "steps") {
  %4: i32[2048] = iota [0]
  %5: i32[64x32] = reshape %4
  %6: i32[32x64] = reshape %4
  %7: ptr[64x32] = broadcast %0
  %8: ptr[32x64] = broadcast %1
  %9: ptr[64x32] = addptr %7, %5 [2]
  %10: ptr[32x64] = addptr %8, %6 [2]
  %11: i1[64x32] = const [1]
  %12: i1[32x64] = const [1]
  %13: f16[64x32] = const [0]
  %14: f16[32x64] = const [0]
  %15: f32[64x64] = const [0]
  %16: i32 = const [0]
  %17: i32 = const [1]
  %18: f32[64x64] = for %16, %3, %17, %15 [up, 0, 0] (%19: i32, %20: f32[64x64]) {
    %21: i32[64x32] = broadcast %19
    %22: i32[32x64] = broadcast %19
    %23: ptr[64x32] = addptr %9, %21 [4096]
    %24: ptr[32x64] = addptr %10, %22 [4096]
    %25: f16[64x32] = load %23, %11, %13 [none, normal, plain]
    %26: f16[32x64] = load %24, %12, %14 [none, normal, plain]
    %27: f32[64x64] = dot %25, %26, %20 [ieee, 0]
    yield %27
  }
  %28: f32[64] = reduce %18 [1] (%29: f32, %30: f32) {
    %31: f32 = fadd %29, %30
    yield %31
  }
  %32: i32[64] = iota [0]
  %33: ptr[64] = broadcast %2
  %34: ptr[64] = addptr %33, %32 [4]
  %35: i1[64] = const [1]
  store %34, %35, %28 [none, normal]
  yield
}
)";

constexpr int kRows = 64;
constexpr int kDepth = 32;
constexpr int kSteps = 5;
constexpr uint16_t kHalfOne = 0x3c00;

class OnDevice : public testing::TestWithParam<const char*> {};

TEST_P(OnDevice, SumsTheRowsOfAProduct) {
  if (const std::string reason = unavailable_reason(GetParam()); !reason.empty()) {
    GTEST_SKIP() << reason;
  }
  // Every step's tile of a has as many ones in a row as the row's number, modulo the depth.
  std::vector<uint16_t> a(size_t{kSteps} * kRows * kDepth);
  for (size_t i = 0; i < a.size(); ++i) a[i] = i % kDepth < i / kDepth % kDepth ? kHalfOne : 0;
  const std::vector<uint16_t> b(a.size(), kHalfOne);
  std::vector<float> sums(kRows);

  const CompiledKernel kernel(ir::parse(kProduct), GetParam());
  kernel.launch({1, 1, 1}, {a.data(), b.data(), sums.data(), kSteps});
  for (int row = 0; row < kRows; ++row) EXPECT_EQ(sums[row], row % kDepth * kSteps * kRows) << row;
}

INSTANTIATE_TEST_SUITE_P(Compiler, OnDevice,
                         testing::Values("interpreter", "cpu", "sm_80", "sm_90", "gfx90a"));

TEST(Compiler, RefusesDevicesThatItCannotLaunchOn) {
  for (const char* name : {"", "tpu", "cuda:", "cuda:-1", "sm_90x", "opencl"}) {
    EXPECT_THROW(unavailable_reason(name), Error) << name;
  }
}

TEST(Compiler, WritesPtxForKernelsWithDotsAndWithControlFlow) {
  for (const std::string_view text : {kProduct, test::kSamples[1], test::kSamples[2]}) {
    for (const int capability : {80, 90}) {
      const Ptx ptx = compile_to_ptx(ir::parse(text), capability);
      EXPECT_NE(ptx.text.find(".entry " + ptx.entry), std::string::npos);
    }
  }
}

}  // namespace
}  // namespace despina
