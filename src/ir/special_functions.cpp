#include "ir/special_functions.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace despina::ir::special {
namespace {

// The extra bits of long double absorb the rounding of intermediate steps.
using Wide = long double;

constexpr Wide kPi = std::numbers::pi_v<Wide>;
constexpr Wide kRootTwo = std::numbers::sqrt2_v<Wide>;
constexpr Wide kInverseRootPi = std::numbers::inv_sqrtpi_v<Wide>;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kNewtonSteps = 8;

Wide scaled_erfc(Wide x) {
  if (x < 20) return std::exp(x * x) * std::erfc(x);
  // The asymptotic series; from 20 on, its twelfth term is below any rounding.
  Wide term = 1;
  Wide sum = 1;
  for (int k = 1; k <= 12; ++k) {
    term *= -(2 * k - 1) / (2 * x * x);
    sum += term;
  }
  return sum * kInverseRootPi / x;
}

/// For |y| <= 1/2, by Newton's method.
Wide inverse_erf_near_zero(Wide y) {
  Wide x = y / (2 * kInverseRootPi);
  for (int step = 0; step < kNewtonSteps; ++step) {
    x -= (std::erf(x) - y) * std::exp(x * x) / (2 * kInverseRootPi);
  }
  return x;
}

/// For 0 < y <= 1/2, by Newton's method on the logarithm, which is concave and so cannot diverge.
Wide inverse_erfc_in_tail(Wide y) {
  const Wide target = std::log(y);
  Wide x = std::sqrt(-target);
  for (int step = 0; step < kNewtonSteps; ++step) {
    const Wide scaled = scaled_erfc(x);
    x += (std::log(scaled) - x * x - target) * scaled / (2 * kInverseRootPi);
  }
  return x;
}

Wide inverse_erfc(Wide y) {
  if (!(y >= 0 && y <= 2)) return kNan;
  if (y == 0 || y == 2) return y == 0 ? kInfinity : -kInfinity;
  if (y < 0.5) return inverse_erfc_in_tail(y);
  if (y > 1.5) return -inverse_erfc_in_tail(2 - y);
  return inverse_erf_near_zero(1 - y);
}

}  // namespace

double sinpi(double x) {
  // Both reductions are exact, so whole numbers give exact zeros.
  const double turn = std::remainder(x, 2.0);
  const double near_zero = std::fabs(turn) > 0.5 ? std::copysign(1.0, turn) - turn : turn;
  if (near_zero == 0) return std::copysign(0.0, x);
  return static_cast<double>(std::sin(kPi * near_zero));
}

double cospi(double x) {
  const Wide turn = std::fabs(std::remainder(x, 2.0));
  return static_cast<double>(std::sin(kPi * (0.5L - turn)));
}

double erfcx(double x) {
  return static_cast<double>(scaled_erfc(x));
}

double erfinv(double x) {
  if (x == 0) return x;
  if (std::fabs(x) <= 0.5) return static_cast<double>(inverse_erf_near_zero(x));
  if (!(std::fabs(x) <= 1)) return kNan;
  return std::copysign(static_cast<double>(inverse_erfc(1 - std::fabs(x))), x);
}

double erfcinv(double x) {
  return static_cast<double>(inverse_erfc(x));
}

double normcdf(double x) {
  return static_cast<double>(std::erfc(-x / kRootTwo) / 2);
}

double normcdfinv(double x) {
  return x == 0.5 ? 0 : static_cast<double>(-kRootTwo * inverse_erfc(2.0L * x));
}

double bessel_i(int order, double x) {
  if (std::isnan(x)) return x;
  if (std::fabs(x) > 720) return order == 0 ? kInfinity : std::copysign(kInfinity, x);
  // Every term of the power series has one sign, so it is accurate however long it is.
  const Wide half = x / 2.0L;
  Wide term = order == 0 ? 1 : half;
  Wide sum = term;
  for (int k = 1; std::fabs(term) > std::fabs(sum) * 1e-20L; ++k) {
    term *= half * half / (static_cast<Wide>(k) * (k + order));
    sum += term;
  }
  return static_cast<double>(sum);
}

}  // namespace despina::ir::special
