#pragma once

// The functions of libdevice that the C library lacks, in double precision.

namespace despina::ir::special {

double sinpi(double x);
double cospi(double x);
/// exp(x * x) * erfc(x)
double erfcx(double x);
double erfinv(double x);
double erfcinv(double x);
double normcdf(double x);
double normcdfinv(double x);
/// The modified Bessel function of the first kind, of order 0 or 1.
double bessel_i(int order, double x);

}  // namespace despina::ir::special
