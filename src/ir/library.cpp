#include "ir/library.h"

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>
#include <string>

#include "despina/ir/builder.h"
#include "ir/evaluate.h"
#include "ir/special_functions.h"

namespace despina::ir {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

/// Computed in double precision, whatever the types of the call, and then rounded to the result.
struct RealEntry {
  std::string_view names;  ///< Separated by spaces; a name may also be called with an "f" added.
  size_t arity;
  LibraryCall::RealFunction function;
};

struct BitEntry {
  std::string_view names;
  size_t arity;
  LibraryCall::BitFunction function;
};

using Reals = const double*;
using Words = const uint64_t*;

int whole(double x) {
  return static_cast<int>(x);
}

double truth(bool holds) {
  return holds ? 1 : 0;
}

double norm3(Reals x) {
  return std::hypot(std::hypot(x[0], x[1]), x[2]);
}

double norm4(Reals x) {
  return std::hypot(norm3(x), x[3]);
}

double log_gamma(Reals x) {
  int sign = 0;  // Plain lgamma would write this to a global, from any thread.
  return lgamma_r(x[0], &sign);
}

/// The hardware's rough reciprocal reads and writes the high 32 bits alone.
double rough_reciprocal(Reals x) {
  const auto high_half = [](double value) {
    return std::bit_cast<double>(std::bit_cast<uint64_t>(value) >> 32 << 32);
  };
  return high_half(1 / high_half(x[0]));
}

constexpr RealEntry kRealFunctions[] = {
    {"fadd dadd", 2, [](Reals x) { return x[0] + x[1]; }},
    {"fsub dsub", 2, [](Reals x) { return x[0] - x[1]; }},
    {"fmul dmul", 2, [](Reals x) { return x[0] * x[1]; }},
    {"fdiv ddiv", 2, [](Reals x) { return x[0] / x[1]; }},
    // The instruction multiplies by a reciprocal, which is zero where it would be subnormal.
    {"fast_fdivide", 2,
     [](Reals x) { return x[0] / (std::abs(x[1]) > 0x1p126 ? x[1] * HUGE_VAL : x[1]); }},
    {"frcp drcp", 1, [](Reals x) { return 1 / x[0]; }},
    {"rcp64h", 1, rough_reciprocal},
    {"fma", 3, [](Reals x) { return std::fma(x[0], x[1], x[2]); }},
    {"sqrt fsqrt dsqrt", 1, [](Reals x) { return std::sqrt(x[0]); }},
    {"rsqrt frsqrt", 1, [](Reals x) { return 1 / std::sqrt(x[0]); }},
    {"cbrt", 1, [](Reals x) { return std::cbrt(x[0]); }},
    {"rcbrt", 1, [](Reals x) { return 1 / std::cbrt(x[0]); }},
    {"hypot", 2, [](Reals x) { return std::hypot(x[0], x[1]); }},
    {"rhypot", 2, [](Reals x) { return 1 / std::hypot(x[0], x[1]); }},
    {"norm3d", 3, norm3},
    {"rnorm3d", 3, [](Reals x) { return 1 / norm3(x); }},
    {"norm4d", 4, norm4},
    {"rnorm4d", 4, [](Reals x) { return 1 / norm4(x); }},

    {"fabs", 1, [](Reals x) { return std::fabs(x[0]); }},
    {"fmin", 2, [](Reals x) { return std::fmin(x[0], x[1]); }},
    {"fmax", 2, [](Reals x) { return std::fmax(x[0], x[1]); }},
    {"fdim", 2, [](Reals x) { return std::fdim(x[0], x[1]); }},
    {"saturate", 1, [](Reals x) { return x[0] > 0 ? std::min(x[0], 1.0) : 0; }},
    {"copysign", 2, [](Reals x) { return std::copysign(x[0], x[1]); }},
    {"nextafter", 2, [](Reals x) { return std::nextafter(x[0], x[1]); }},
    {"fmod", 2, [](Reals x) { return std::fmod(x[0], x[1]); }},
    {"remainder", 2, [](Reals x) { return std::remainder(x[0], x[1]); }},
    {"ldexp scalbn", 2, [](Reals x) { return std::ldexp(x[0], whole(x[1])); }},
    {"logb", 1, [](Reals x) { return std::logb(x[0]); }},
    {"ilogb", 1, [](Reals x) { return std::isnan(x[0]) ? INT32_MIN : std::logb(x[0]); }},
    {"isnan isnand", 1, [](Reals x) { return truth(std::isnan(x[0])); }},
    {"isinf isinfd", 1, [](Reals x) { return truth(std::isinf(x[0])); }},
    {"finite isfinited", 1, [](Reals x) { return truth(std::isfinite(x[0])); }},
    {"signbit signbitd", 1, [](Reals x) { return truth(std::signbit(x[0])); }},

    {"floor", 1, [](Reals x) { return std::floor(x[0]); }},
    {"ceil", 1, [](Reals x) { return std::ceil(x[0]); }},
    {"trunc", 1, [](Reals x) { return std::trunc(x[0]); }},
    {"round llround", 1, [](Reals x) { return std::round(x[0]); }},
    {"rint nearbyint llrint float2int float2uint float2ll float2ull double2int double2uint "
     "double2ll double2ull",
     1, [](Reals x) { return std::nearbyint(x[0]); }},
    {"double2float int2float int2double", 1, [](Reals x) { return x[0]; }},

    {"exp fast_exp", 1, [](Reals x) { return std::exp(x[0]); }},
    {"exp2", 1, [](Reals x) { return std::exp2(x[0]); }},
    {"exp10 fast_exp10", 1, [](Reals x) { return std::pow(10.0, x[0]); }},
    {"expm1", 1, [](Reals x) { return std::expm1(x[0]); }},
    {"log fast_log", 1, [](Reals x) { return std::log(x[0]); }},
    {"log2 fast_log2", 1, [](Reals x) { return std::log2(x[0]); }},
    {"log10 fast_log10", 1, [](Reals x) { return std::log10(x[0]); }},
    {"log1p", 1, [](Reals x) { return std::log1p(x[0]); }},
    {"pow powi", 2, [](Reals x) { return std::pow(x[0], x[1]); }},
    {"fast_pow", 2, [](Reals x) { return std::exp2(x[1] * std::log2(x[0])); }},

    {"sin fast_sin", 1, [](Reals x) { return std::sin(x[0]); }},
    {"cos fast_cos", 1, [](Reals x) { return std::cos(x[0]); }},
    {"tan fast_tan", 1, [](Reals x) { return std::tan(x[0]); }},
    {"sinpi", 1, [](Reals x) { return special::sinpi(x[0]); }},
    {"cospi", 1, [](Reals x) { return special::cospi(x[0]); }},
    {"asin", 1, [](Reals x) { return std::asin(x[0]); }},
    {"acos", 1, [](Reals x) { return std::acos(x[0]); }},
    {"atan", 1, [](Reals x) { return std::atan(x[0]); }},
    {"atan2", 2, [](Reals x) { return std::atan2(x[0], x[1]); }},
    {"sinh", 1, [](Reals x) { return std::sinh(x[0]); }},
    {"cosh", 1, [](Reals x) { return std::cosh(x[0]); }},
    {"tanh fast_tanh", 1, [](Reals x) { return std::tanh(x[0]); }},
    {"asinh", 1, [](Reals x) { return std::asinh(x[0]); }},
    {"acosh", 1, [](Reals x) { return std::acosh(x[0]); }},
    {"atanh", 1, [](Reals x) { return std::atanh(x[0]); }},

    {"erf", 1, [](Reals x) { return std::erf(x[0]); }},
    {"erfc", 1, [](Reals x) { return std::erfc(x[0]); }},
    {"erfcx", 1, [](Reals x) { return special::erfcx(x[0]); }},
    {"erfinv", 1, [](Reals x) { return special::erfinv(x[0]); }},
    {"erfcinv", 1, [](Reals x) { return special::erfcinv(x[0]); }},
    {"normcdf", 1, [](Reals x) { return special::normcdf(x[0]); }},
    {"normcdfinv", 1, [](Reals x) { return special::normcdfinv(x[0]); }},
    {"lgamma", 1, log_gamma},
    {"tgamma", 1, [](Reals x) { return std::tgamma(x[0]); }},
    {"j0", 1, [](Reals x) { return j0(x[0]); }},
    {"j1", 1, [](Reals x) { return j1(x[0]); }},
    {"jn", 2, [](Reals x) { return x[0] < 0 ? kNan : jn(whole(x[0]), x[1]); }},
    {"y0", 1, [](Reals x) { return y0(x[0]); }},
    {"y1", 1, [](Reals x) { return y1(x[0]); }},
    {"yn", 2, [](Reals x) { return x[0] < 0 ? kNan : yn(whole(x[0]), x[1]); }},
    {"cyl_bessel_i0", 1, [](Reals x) { return special::bessel_i(0, x[0]); }},
    {"cyl_bessel_i1", 1, [](Reals x) { return special::bessel_i(1, x[0]); }},
};

int64_t i32(uint64_t bits) {
  return static_cast<int32_t>(bits);
}

int64_t i64(uint64_t bits) {
  return static_cast<int64_t>(bits);
}

int64_t i24(uint64_t bits) {
  return i64(bits << 40) >> 40;
}

float f32(uint64_t bits) {
  return std::bit_cast<float>(static_cast<uint32_t>(bits));
}

uint64_t pattern_of(int64_t value) {
  return static_cast<uint64_t>(value);
}

uint64_t pattern_of(float value) {
  return std::bit_cast<uint32_t>(value);
}

uint64_t pattern_of(double value) {
  return std::bit_cast<uint64_t>(value);
}

uint64_t reversed(uint64_t bits) {
  uint64_t result = 0;
  for (int bit = 0; bit < 64; ++bit) result |= (bits >> bit & 1) << (63 - bit);
  return result;
}

uint64_t permute_bytes(Words x) {
  const uint64_t bytes = x[1] << 32 | x[0];
  uint64_t result = 0;
  for (int index = 0; index < 4; ++index) {
    const uint64_t chosen = x[2] >> (4 * index) & 7;
    result |= (bytes >> (8 * chosen) & 0xFF) << (8 * index);
  }
  return result;
}

uint64_t unsigned_high_product(Words x) {
  return evaluate({Opcode::MulHiU, Scalar::I64, Scalar::I64}, x[0], x[1]);
}

uint64_t signed_high_product(Words x) {
  return unsigned_high_product(x) - (i64(x[0]) < 0 ? x[1] : 0) - (i64(x[1]) < 0 ? x[0] : 0);
}

constexpr BitEntry kBitFunctions[] = {
    {"clz", 1, [](Words x) -> uint64_t { return std::countl_zero(x[0]) - 32; }},
    {"clzll", 1, [](Words x) -> uint64_t { return std::countl_zero(x[0]); }},
    {"popc popcll", 1, [](Words x) -> uint64_t { return std::popcount(x[0]); }},
    {"ffs ffsll", 1,
     [](Words x) -> uint64_t { return x[0] == 0 ? 0 : std::countr_zero(x[0]) + 1; }},
    {"brev", 1, [](Words x) { return reversed(x[0]) >> 32; }},
    {"brevll", 1, [](Words x) { return reversed(x[0]); }},
    {"byte_perm", 3, permute_bytes},
    {"abs", 1, [](Words x) { return i32(x[0]) < 0 ? 0 - x[0] : x[0]; }},
    {"llabs", 1, [](Words x) { return i64(x[0]) < 0 ? 0 - x[0] : x[0]; }},
    {"mulhi", 2, [](Words x) { return pattern_of(i32(x[0]) * i32(x[1]) >> 32); }},
    {"umulhi", 2, [](Words x) { return x[0] * x[1] >> 32; }},
    {"mul64hi", 2, signed_high_product},
    {"umul64hi", 2, unsigned_high_product},
    {"mul24", 2, [](Words x) { return pattern_of(i24(x[0]) * i24(x[1])); }},
    {"umul24", 2, [](Words x) { return (x[0] & 0xFFFFFF) * (x[1] & 0xFFFFFF); }},
    {"hadd", 2, [](Words x) { return pattern_of((i32(x[0]) + i32(x[1])) >> 1); }},
    {"rhadd", 2, [](Words x) { return pattern_of((i32(x[0]) + i32(x[1]) + 1) >> 1); }},
    {"uhadd", 2, [](Words x) { return (x[0] + x[1]) >> 1; }},
    {"urhadd", 2, [](Words x) { return (x[0] + x[1] + 1) >> 1; }},
    {"sad", 3, [](Words x) { return pattern_of(std::abs(i32(x[0]) - i32(x[1]))) + x[2]; }},
    {"usad", 3, [](Words x) { return pattern_of(std::abs(i64(x[0]) - i64(x[1]))) + x[2]; }},

    {"float_as_int float_as_uint int_as_float uint_as_float double_as_longlong "
     "longlong_as_double double2loint",
     1, [](Words x) { return x[0]; }},
    {"double2hiint", 1, [](Words x) { return x[0] >> 32; }},
    {"hiloint2double", 2, [](Words x) { return x[0] << 32 | x[1]; }},

    // These would round twice, or step by the wrong amount, if they went through a double.
    {"ll2float", 1, [](Words x) { return pattern_of(static_cast<float>(i64(x[0]))); }},
    {"ll2double", 1, [](Words x) { return pattern_of(static_cast<double>(i64(x[0]))); }},
    {"uint2float ull2float", 1, [](Words x) { return pattern_of(static_cast<float>(x[0])); }},
    {"uint2double ull2double", 1, [](Words x) { return pattern_of(static_cast<double>(x[0])); }},
    {"fmaf", 3, [](Words x) { return pattern_of(std::fma(f32(x[0]), f32(x[1]), f32(x[2]))); }},
    {"nextafterf", 2, [](Words x) { return pattern_of(std::nextafter(f32(x[0]), f32(x[1]))); }},
};

bool lists(std::string_view names, std::string_view name) {
  while (!names.empty()) {
    const std::string_view first = names.substr(0, names.find(' '));
    if (first == name) return true;
    names.remove_prefix(std::min(first.size() + 1, names.size()));
  }
  return false;
}

/// Takes a suffix such as "_rz" off the name, and returns the mode that it asks for.
int take_rounding_mode(std::string_view& name) {
  constexpr std::pair<std::string_view, int> modes[] = {
      {"_rn", FE_TONEAREST}, {"_rz", FE_TOWARDZERO}, {"_rd", FE_DOWNWARD}, {"_ru", FE_UPWARD}};
  for (const auto& [suffix, mode] : modes) {
    if (!name.ends_with(suffix)) continue;
    name.remove_suffix(suffix.size());
    return mode;
  }
  return FE_TONEAREST;
}

std::vector<Scalar> operand_scalars(const Function& function, const Op& op) {
  std::vector<Scalar> scalars;
  for (const Value operand : op.operands) scalars.push_back(function.scalar(operand));
  return scalars;
}

}  // namespace

LibraryCall::LibraryCall(std::string_view name, std::span<const Scalar> operands, Scalar result)
    : arity_(operands.size()), result_(result) {
  std::string_view base = name;
  rounding_mode_ = take_rounding_mode(base);
  unsigned_result_ = base.ends_with("2uint") || base.ends_with("2ull");
  if (!resolve(base) && !(base.ends_with('f') && resolve(base.substr(0, base.size() - 1)))) {
    throw CompileError("libdevice has no function __nv_" + std::string(name) + " of " +
                       std::to_string(arity_) + " arguments");
  }
  std::ranges::copy(operands, operands_.begin());
}

LibraryCall::LibraryCall(const Function& function, const Op& op)
    : LibraryCall(op.text, operand_scalars(function, op), function.scalar(op.result())) {}

bool LibraryCall::resolve(std::string_view name) {
  for (const BitEntry& entry : kBitFunctions) {
    if (entry.arity == arity_ && lists(entry.names, name)) bits_ = entry.function;
  }
  for (const RealEntry& entry : kRealFunctions) {
    if (entry.arity == arity_ && lists(entry.names, name)) real_ = entry.function;
  }
  return bits_ != nullptr || real_ != nullptr;
}

uint64_t LibraryCall::operator()(const uint64_t* operands) const {
  if (rounding_mode_ == FE_TONEAREST) return call(operands);
  std::fesetround(rounding_mode_);
  // Being volatile keeps the arithmetic between the two changes of mode.
  const volatile uint64_t result = call(operands);
  std::fesetround(FE_TONEAREST);
  return result;
}

uint64_t LibraryCall::call(const uint64_t* operands) const {
  if (bits_ != nullptr) return truncated(bits_(operands), result_);

  std::array<double, kMaxOperands> reals{};
  for (size_t index = 0; index < arity_; ++index) {
    const Scalar scalar = operands_[index];
    reals[index] = is_float(scalar) ? float_value(operands[index], scalar)
                                    : static_cast<double>(sign_extended(operands[index], scalar));
  }
  const double result = real_(reals.data());
  if (result_ == Scalar::F32) return pattern_of(static_cast<float>(result));
  if (is_float(result_)) return float_bits(result, result_);
  return evaluate({unsigned_result_ ? Opcode::FToU : Opcode::FToS, result_, Scalar::F64},
                  pattern_of(result));
}

}  // namespace despina::ir
