#pragma once

#include <array>
#include <string_view>

namespace despina::test {

/// Kernels in the IR's text, exactly as it is printed. Between them they use every form of line.
inline constexpr std::array<std::string_view, 6> kSamples = {
    R"(name "caf\c3\a9 \22one\22.py"
name "scale"
position @1 file 0 function 1 line 3 column 4
position @2 file 0 function 1 line 9 column 0 @1
kernel "scale" (%0: ptr "x" divisibility 16, %1: i32 "n" non_negative) {
  %2: i32[64] = iota [0] @1
  %3: i32[64] = broadcast %1
  %4: i1[64] = cmp %2, %3 [lt] @2
  %5: ptr[64] = broadcast %0
  %6: ptr[64] = addptr %5, %2 [4]
  %7: f32[64] = const [0xff800000]
  %8: f32[64] = load %6, %4, %7 [none, evict_first, plain]
  %9: f32[64] = const [-0.1]
  %10: f32[64] = fmul %8, %9
  %11: f32[64] = libcall %10 "tanhf"
  %12: bf16[64] = fconvert %11 [toward_zero]
  %13: i32[64] = ftos %12
  %14: i32[64] = rem.s %13, %3
  %15: i32[8] = histogram %14, %4
  %16: i32[64] = gather %15, %2 [0]
  store %6, %4, %16 [none, normal]
  yield
}
)",
    R"(kernel "products" (%0: ptr "x" divisibility 16, %1: i32 "n") {
  %2: i32[256] = iota [0]
  %3: i32[256] = hint %2 [max_contiguous, 16]
  %4: i32[16x16] = reshape %3
  %5: ptr[16x16] = broadcast %0
  %6: ptr[16x16] = addptr %5, %4 [2]
  %7: i1[16x16] = const [1]
  %8: f16[16x16] = const [0]
  %9: f32[16x16] = const [1]
  %10: i32 = const [0]
  %11: i32 = const [1]
  %12: f32[16x16] = for %10, %1, %11, %9 [up, 0, 0] (%13: i32, %14: f32[16x16]) {
    %15: f16[16x16] = load %6, %7, %8 [none, normal, plain]
    %16: f16[16x16] = permute %15 [1, 0]
    %17: f32[16x16] = dot %15, %16, %14 [ieee, 0]
    yield %17
  }
  %18: f32[16x16] = scan %12 [1, down] (%19: f32, %20: f32) {
    %21: f32 = fmax %19, %20
    yield %21
  }
  %22: f16[16x16] = fconvert %18 [nearest]
  store %6, %7, %22 [none, normal]
  yield
}
)",
    R"(kernel "control" (%0: ptr "x", %1: i32 "n") {
  %2: i1 = const [1]
  %3: i32 = program_id [0]
  %4: i32 = const [-1]
  %5: i32 = while %1 (%6: i32) {
    %7: i1 = cmp %6, %3 [gt]
    yield %7
  } (%8: i32) {
    %9: i32 = atomic %0, %2, %8 [add, acq_rel, device]
    %10: i32 = add %8, %4 [unsigned]
    yield %10
  }
  %11: i32[4x2] = broadcast %5
  %12: i32[4], %13: i32[4] = split %11
  %14: i32[4x2] = join %13, %12
  %15: i32[2] = reduce %14 [0] (%16: i32, %17: i32) {
    %18: i1 = cmp %16, %17 [lt.u]
    %19: i32 = if %18 {
      yield %16
    } {
      yield %17
    }
    yield %19
  }
  assert %2 "never\0a"
  print %15 [hex] " x: "
  yield
}
)",
    R"(buffer "an exchange" bytes 256 alignment 16 offset 0
kernel "threads" threads 32 (%0: ptr "x", %1: i32 "n") {
  %2: i32 = thread_id
  %3: i1 = const [1]
  %4: i32 = shared.base [0]
  store.shared %4, %3, %1, %1 [0, 8]
  barrier
  %5: i32, %6: i32 = load.shared %4 [0, 8]
  %7: i32 = shuffle %5, %2 [xor]
  %8: i64 = pack %7, %6
  store.global %0, %3, %8 [0, none, normal]
  yield
}
)",
    R"(map element 2 swizzle 128 base (parameter 1) box 64 extent (const 64) stride (const 2) box 64 extent (const 64) stride (const 128)
layout #1 registers (1 8 16 32 512) lanes (2 4 64 128 256) warps (1024 2048) fragment (512 8)
kernel "roles" warps 4 lanes 32 producers 32 anchor 1 occupancy 2 raster 64 (%0: i32 "n", %1: i64 "anchor") {
  %2: i32 = const [0]
  %3: i32 = const [1]
  %4: i1 = const [1]
  %5: shared<2 x f16[64x64] inner 1> = alloc [0]
  %6: mbarriers<4> = alloc [16384]
  mbarrier.init %6 [0, 2, 1]
  mbarrier.init %6 [2, 2, 4]
  fence.shared
  %7: pipe<2> = pipe.create %5, %6
  %8: cursor<2> = cursor.at %2
  specialise [0, 0] {
    %9: cursor<2> = for %2, %0, %3, %8 [up, 0, 0, pipelined, exact] (%10: i32, %11: cursor<2>) {
      pipe.acquire %7, %11
      %12: mbarriers<1> = pipe.expect %7, %11 [8192]
      tma.load %12, %5, %11, %2, %10 [0]
      %13: cursor<2> = cursor.next %11
      yield %13
    }
    yield
  } {
    %14: f32[64x64] #1 = const [0]
    %15: pending<f32[64x64] #1> = mma.begin %14
    %16: pending<f32[64x64] #1>, %17: cursor<2> = for %2, %0, %3, %15, %8 [up, 0, 0, pipelined, exact] (%18: i32, %19: pending<f32[64x64] #1>, %20: cursor<2>) {
      pipe.wait %7, %20
      %21: view<f16[64x64]> = stage %5, %20
      %22: pending<f32[64x64] #1> = mma.async %21, %21, %19 [wgmma, 0, stages_a, alone, b_across_k, crosses]
      mma.wait %5 [1]
      pipe.release %7, %20, %4
      %23: cursor<2> = cursor.next %20
      yield %22, %23
    }
    %24: f32[64x64] #1 = mma.wait %16, %5 [0]
    %25: scratch<i32[64]> = alloc [0] "totals"
    %26: f32[64x64] #1 = convert %24, %25
    sync.shared
    mbarrier.invalidate %6
    yield
  }
  yield
}
)",
    R"(kernel "sizes" (%0: ptr "x" divisibility 16, %1: i32 "n") {
  %2: i32[60] = iota [0]
  %3: i32[3x20] = reshape %2
  %4: i32[3x6] = slice %3 [1, 17, -3]
  %5: i32[3x26] = concat %3, %4 [1]
  %6: i32 = position %1 [26]
  %7: i32[3] = extract %5, %6 [1]
  %8: i32[3] = scan %7 [0, down] (%9: i32, %10: i32) {
    %11: i32 = sub %9, %10
    yield %11
  }
  %12: ptr[3] = broadcast %0
  %13: ptr[3] = addptr %12, %7 [4]
  %14: i1[3] = const [1]
  store %13, %14, %8 [none, normal]
  print %4 [signed] "part"
  %15: i32[16] = iota [0]
  print.as %15 [hex, 3, 5] "first"
  yield
}
)",
};

}  // namespace despina::test
