// What each instruction gives one lane, as AMD's manuals of its instruction sets define it.

#include <algorithm>
#include <bit>
#include <cmath>

#include "check/simulator/assembly.h"
#include "despina/ir/builder.h"
#include "ir/evaluate.h"

namespace despina::check::simulator {
namespace by_lane {
namespace {

using ir::Opcode;
using ir::Predicate;
using ir::Scalar;
using Reach = Meaning::Reach;
using In = const LaneInputs&;

constexpr uint64_t kWord = 0xFFFFFFFF;
constexpr uint64_t kHalf = 0xFFFF;
constexpr std::array kE2m1 = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};

uint64_t first(In x) {
  return x.in[0] & kWord;
}

uint64_t second(In x) {
  return x.in[1] & kWord;
}

template <Opcode kCode, Scalar kType>
uint64_t plain(In x) {
  return ir::evaluate({kCode, kType, kType}, first(x), second(x), x.in[2] & kWord);
}

/// The distance comes first.
template <Opcode kCode>
uint64_t shifted(In x) {
  return ir::evaluate({kCode, Scalar::I32, Scalar::I32}, second(x), x.in[0] % 32);
}

template <Predicate kPredicate>
uint64_t compared(In x) {
  return ir::evaluate({Opcode::Cmp, Scalar::I1, Scalar::I32, ir::attribute(kPredicate)}, first(x),
                      second(x));
}

template <Opcode kCode>
uint64_t on_halves(In x) {
  const auto half = [&](int shift) {
    return ir::evaluate({kCode, Scalar::F16, Scalar::F16}, x.in[0] >> shift & kHalf,
                        x.in[1] >> shift & kHalf, x.in[2] >> shift & kHalf);
  };
  return half(0) | half(16) << 16;
}

uint64_t packed(In x) {
  const auto half = [&](int i) { return x.in.at(i) >> 16 * (x.op_sel >> i & 1) & kHalf; };
  return half(0) | half(1) << 16;
}

uint64_t lowest_set(uint64_t bits) {
  return bits == 0 ? kWord : std::countr_zero(bits);
}

/// Counts the bits of one half of a mask that belong to earlier lanes.
template <int kFirstLane>
uint64_t counted_below(In x) {
  const uint64_t earlier = ((uint64_t{1} << x.lane) - 1) >> kFirstLane;
  return std::popcount(first(x) & earlier) + second(x);
}

/// Each byte of the third input picks a byte of the others, a sign, zeros or ones.
uint64_t permuted(In x) {
  const uint64_t bytes = first(x) << 32 | second(x);
  uint64_t word = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    const uint64_t pick = x.in[2] >> shift & 0xFF;
    uint64_t byte = pick == 12 ? 0 : 0xFF;
    if (pick < 12) byte = pick < 8 ? bytes >> 8 * pick : 0 - (bytes >> (16 * (pick - 8) + 15) & 1);
    word |= (byte & 0xFF) << shift;
  }
  return word;
}

/// Only the exponent of the f32 counts.
double scale_of(uint64_t single) {
  const int exponent = static_cast<int>(single >> 23 & 0xFF);
  return exponent == 0xFF ? NAN : std::ldexp(1.0, exponent - 127);
}

/// From two 8-bit floats, or with I8 from two e2m1.
template <Scalar kFrom, Scalar kTo>
uint64_t scaled_up(In x) {
  const auto number = [&](int i) {
    if (kFrom != Scalar::I8) {
      return ir::float_value(x.in[0] >> (16 * (x.op_sel & 1) + 8 * i) & 0xFF, kFrom);
    }
    const uint64_t code = x.in[0] >> (8 * (x.op_sel & 3) + 4 * i);
    return (code & 8) != 0 ? -kE2m1.at(code & 7) : kE2m1.at(code & 7);
  };
  const auto bits = [&](int i) { return ir::float_bits(number(i) * scale_of(x.in[1]), kTo); };
  return bits(0) | bits(1) << ir::bit_width(kTo);
}

/// To nearest-even and saturated, into one byte of the destination.
uint64_t scaled_to_e2m1(In x) {
  const auto code_of = [&](uint64_t single) {
    const double size = std::abs(ir::float_value(single, Scalar::F32) / scale_of(x.in[2]));
    uint64_t code = 0;
    for (; code + 1 < kE2m1.size(); ++code) {
      const double middle = (kE2m1.at(code) + kE2m1.at(code + 1)) / 2;
      if (size < middle || (size == middle && code % 2 == 0)) break;
    }
    return code | (single >> 28 & 8);
  };
  const int shift = 8 * (x.op_sel >> 2 & 3);
  return (x.old & ~(uint64_t{0xFF} << shift)) | (code_of(first(x)) | code_of(second(x)) << 4)
                                                    << shift;
}

// clang-format off
constexpr Meaning kMeanings[] = {
    {"s_nop",               0, nullptr, Reach::Nothing},
    {"s_waitcnt",           0, nullptr, Reach::Nothing},
    {"s_setprio",           0, nullptr, Reach::Nothing},
    {"s_sleep",             0, nullptr, Reach::Nothing},
    {"s_trap",              0, nullptr, Reach::Trap},
    {"v_mov_b32",           1, first},
    {"v_readfirstlane_b32", 1, first, Reach::FirstLane},
    {"v_readlane_b32",      2, first, Reach::NamedLane},
    {"ds_bpermute_b32",     2, second, Reach::Permute},
    {"v_and_b32",           2, plain<Opcode::And, Scalar::I32>},
    {"v_or_b32",            2, plain<Opcode::Or, Scalar::I32>},
    {"v_xor_b32",           2, plain<Opcode::Xor, Scalar::I32>},
    {"v_add_u32",           2, plain<Opcode::Add, Scalar::I32>},
    {"v_sub_u32",           2, plain<Opcode::Sub, Scalar::I32>},
    {"v_lshlrev_b32",       2, shifted<Opcode::Shl>},
    {"v_lshrrev_b32",       2, shifted<Opcode::ShrU>},
    {"v_perm_b32",          3, permuted},
    {"v_ffbl_b32",          1, [](In x) { return lowest_set(first(x)); }},
    {"s_ff1_i32_b64",       1, [](In x) { return lowest_set(x.in[0]); }},
    {"v_bcnt_u32_b32",      2, [](In x) { return std::popcount(first(x)) + second(x); }},
    {"v_mbcnt_lo_u32_b32",  2, counted_below<0>},
    {"v_mbcnt_hi_u32_b32",  2, counted_below<32>},
    {"v_cmp_eq_u32",        2, compared<Predicate::Eq>, Reach::Ballot},
    {"v_cmp_ne_u32",        2, compared<Predicate::Ne>, Reach::Ballot},
    {"v_cmp_lt_u32",        2, compared<Predicate::LtU>, Reach::Ballot},
    {"v_cmp_gt_u32",        2, compared<Predicate::GtU>, Reach::Ballot},
    {"v_add_f32",           2, plain<Opcode::FAdd, Scalar::F32>},
    {"v_sub_f32",           2, plain<Opcode::FSub, Scalar::F32>},
    {"v_mul_f32",           2, plain<Opcode::FMul, Scalar::F32>},
    {"v_fma_f32",           3, plain<Opcode::Fma, Scalar::F32>},
    {"v_min_f32",           2, plain<Opcode::FMin, Scalar::F32>},
    {"v_max_f32",           2, plain<Opcode::FMax, Scalar::F32>},
    {"v_rcp_f32",           1, plain<Opcode::Reciprocal, Scalar::F32>},
    {"v_rsq_f32",           1, plain<Opcode::Rsqrt, Scalar::F32>},
    {"v_exp_f32",           1, plain<Opcode::Exp2, Scalar::F32>},
    {"v_pk_add_f16",        2, on_halves<Opcode::FAdd>},
    {"v_pk_mul_f16",        2, on_halves<Opcode::FMul>},
    {"v_pk_fma_f16",        3, on_halves<Opcode::Fma>},
    {"v_pack_b32_f16",      2, packed, Reach::Own, true},
    {"v_cvt_scalef32_pk_fp4_f32",  3, scaled_to_e2m1, Reach::Own, true},
    {"v_cvt_scalef32_pk_f16_fp4",  2, scaled_up<Scalar::I8, Scalar::F16>, Reach::Own, true},
    {"v_cvt_scalef32_pk_bf16_fp4", 2, scaled_up<Scalar::I8, Scalar::BF16>, Reach::Own, true},
    {"v_cvt_scalef32_pk_f16_fp8",  2, scaled_up<Scalar::F8E4, Scalar::F16>, Reach::Own, true},
    {"v_cvt_scalef32_pk_bf16_fp8", 2, scaled_up<Scalar::F8E4, Scalar::BF16>, Reach::Own, true},
};
// clang-format on

}  // namespace
}  // namespace by_lane

const Meaning* meaning_of(std::string_view mnemonic) {
  using by_lane::kMeanings;
  const auto* found = std::ranges::find(kMeanings, mnemonic, &Meaning::name);
  return found == std::end(kMeanings) ? nullptr : found;
}

}  // namespace despina::check::simulator
