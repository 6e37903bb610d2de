"""The functions of libdevice that the host computes by Despina's own code."""

import math
import statistics

import numpy as np
import pytest
from tile_expressions import check, evaluate

pytestmark = pytest.mark.parametrize("device", ["interpreter", "cpu", "cuda"], indirect=True)


def each(function):
    return np.vectorize(function, otypes=[np.float64])


def bessel_i(order):
    """By its integral over a period, for which equal steps converge at once."""
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    return each(lambda x: np.mean(np.exp(x * np.cos(angles)) * np.cos(order * angles)))


@pytest.mark.parametrize(
    ("expression", "low", "high", "reference"),
    [
        ("libdevice.erf(libdevice.erfinv(a))", -0.999, 0.999, lambda a: a),
        ("libdevice.erfcinv(libdevice.erfc(a))", 0.1, 26, lambda a: a),
        ("libdevice.erfcx(a)", -5, 25, each(lambda x: math.exp(x * x) * math.erfc(x))),
        ("libdevice.normcdf(a)", -30, 5, each(lambda x: math.erfc(-x / 2**0.5) / 2)),
        ("libdevice.normcdfinv(a)", 1e-9, 0.999, each(statistics.NormalDist().inv_cdf)),
        ("libdevice.sinpi(a)", -7.9, 7.9, lambda a: np.sin(np.pi * a)),
        ("libdevice.cospi(a)", -7.9, 7.9, lambda a: np.cos(np.pi * a)),
        ("libdevice.cyl_bessel_i0(a)", -30, 30, bessel_i(0)),
        ("libdevice.cyl_bessel_i1(a)", -30, 30, bessel_i(1)),
        ("libdevice.rnorm3d(a, a, a)", 1, 9, lambda a: 1 / (3**0.5 * a)),
    ],
)
def test_special_functions(device, expression, low, high, reference):
    a = np.linspace(low, high, 64)
    np.testing.assert_allclose(evaluate([expression], [a], a=a)[0], reference(a), rtol=1e-12)


def test_special_values(device):
    a = np.array([0, 1, -1, 2.0])
    expected = {
        "libdevice.erfinv(a)": [0, np.inf, -np.inf, np.nan],
        "libdevice.erfcinv(a)": [np.inf, 0, np.nan, -np.inf],
        "libdevice.sinpi(a)": [0.0, 0, 0, 0],
        "libdevice.cospi(a + 0.5)": [0.0, 0, 0, 0],
    }
    check(expected, a=a)


def test_directed_rounding(device):
    a = np.float32([1, -1])
    tiny, above, below = a * np.float32(2**-30), 1 + 2**-23, 1 - 2**-24
    expected = {
        "libdevice.add_ru(a, tiny)": np.float32([above, -1]),
        "libdevice.add_rd(a, tiny)": np.float32([1, -above]),
        "libdevice.sub_rz(a, tiny)": np.float32([below, -below]),
        "libdevice.fma_ru(tiny, tiny, a)": np.float32([above, -below]),
        "libdevice.float2int_rd(tiny)": np.int32([0, -1]),
        "libdevice.float2int_ru(tiny)": np.int32([1, 0]),
        "libdevice.ll2float_ru(n)": np.float32([2.0**62 * above, -(2.0**62)]),
        "a + tiny": a,
    }
    check(expected, a=a, tiny=tiny, n=np.int64([2**62 + 1, -(2**62) - 1]))


def test_integer_functions(device):
    expected = {
        "libdevice.clz(a)": [32, 31, 0, 3],
        "libdevice.popc(a)": [0, 1, 32, 13],
        "libdevice.ffs(a)": [0, 1, 1, 4],
        "libdevice.brev(a)": [0, -(2**31), -1, 0x1E6A2C48],
        "libdevice.byte_perm(a, a, 0x0123)": [0, 1 << 24, -1, 0x78563412],
        "libdevice.mulhi(a, 16)": [0, 0, -1, 1],
        "libdevice.hadd(a, 2)": [1, 1, 0, 0x091A2B3D],
    }
    check(
        {text: np.int32(row) for text, row in expected.items()}, a=np.int32([0, 1, -1, 0x12345678])
    )
