"""Numbers below 2^-126 are kept wherever Triton keeps them, and the checkers follow the card."""

import re

import ml_dtypes
import numpy as np
import pytest

import despina
import despina.language as tl
from despina.language.extra import libdevice

LEAST = 2.0**-149
LIKE_A_CARD = ["interpreter", "sm_90", "cuda"]


@despina.jit
def apply(x, y, FUNCTION: tl.constexpr):
    offsets = tl.arange(0, 256)
    tl.store(y + offsets, FUNCTION(tl.load(x + offsets)))


def launched(function, x, dtype=np.float32, **options):
    y = np.empty(256, dtype)
    kernel = apply[(1,)](np.resize(np.float32(x), 256), y, function, **options)
    return y.astype(np.float64), kernel


@despina.jit
def log_of_exp(x):
    return tl.log(tl.exp(x))


@despina.jit
def sum_of_exp(x):
    return tl.sum(tl.exp(x))


@despina.jit
def magnified_exp(x):
    return tl.exp(x) * 2.0**125


@despina.jit
def exp_and_little(x):
    return tl.exp(x) + 2.0**-126


@despina.jit
def magnified_sigmoid(x):
    return tl.sigmoid(x) * 2.0**125


@despina.jit
def tanh(x):
    return libdevice.tanh(x)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# The function, its exact twin, the type that is stored, and the operands' lower end.
KEEPING = {
    "exp": (tl.exp, np.exp, np.float32, -110),
    "exp to bf16": (tl.exp, np.exp, ml_dtypes.bfloat16, -110),
    "log of exp": (log_of_exp, lambda x: x, np.float32, -92),
    "sum of exp": (sum_of_exp, lambda x: np.exp(x).sum(), np.float32, -92),
    "scaled to f16": (magnified_exp, lambda x: np.exp(x) * 2.0**125, np.float16, -92),
    "small sum": (exp_and_little, lambda x: np.exp(x) + 2.0**-126, np.float32, -92),
    "sigmoid": (tl.sigmoid, sigmoid, np.float32, -88.7),
    "sigmoid to f16": (magnified_sigmoid, lambda x: sigmoid(x) * 2.0**125, np.float16, -88.7),
}


@pytest.mark.parametrize("name", KEEPING)
def test_subnormal_results_are_kept(name, device):
    function, exact, dtype, lowest = KEEPING[name]
    x = np.linspace(lowest, -87.4, 256, dtype=np.float32)
    y, _ = launched(function, x, dtype)
    limits = ml_dtypes.finfo(dtype)
    # The exponent's rounding alone is worth 88 * 1.25 units in the last place.
    relative = max(float(limits.eps), 115 * 2.0**-23)
    expected = np.broadcast_to(exact(x.astype(np.float64)), 256)
    np.testing.assert_allclose(y, expected, rtol=relative, atol=float(limits.smallest_subnormal))


@pytest.mark.parametrize("device", LIKE_A_CARD, indirect=True)
def test_the_fast_functions_flush_as_in_triton(device):
    assert launched(tl.exp2, [-126, -127])[0][:2].tolist() == [2.0**-126, 0]
    assert str(launched(tl.sqrt, [LEAST, -LEAST])[0][:2].tolist()) == "[0.0, -0.0]"
    assert launched(tl.rsqrt, [LEAST, -LEAST])[0][:2].tolist() == [np.inf, -np.inf]
    assert launched(tl.sqrt_rn, [2 * LEAST])[0][0] == 2.0**-74


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_a_cpu_takes_the_root_of_a_subnormal(device):
    assert launched(tl.sqrt, [2 * LEAST])[0][0] == 2.0**-74


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (tl.exp2, [-140, 3, -np.inf], [2.0**-140, 8, 0]),
        (tl.sqrt, [2.0**-140, 4, -LEAST], [2.0**-70, 2, np.nan]),
        (tl.rsqrt, [2.0**-140, 4, -LEAST, -0.0], [2.0**70, 0.5, np.nan, -np.inf]),
    ],
)
def test_an_option_keeps_subnormals(device, function, x, expected):
    launched(function, x)
    y, _ = launched(function, x, enable_reflect_ftz=False)
    np.testing.assert_allclose(y[: len(x)], expected, rtol=2.5 * 2.0**-23)


def test_functions_of_constants_keep_subnormals(device):
    @despina.jit
    def constants(out):
        exponent, tiny = -127.0, tl.full([], 2.0**-140, tl.float32)
        tl.store(out, tl.exp2(exponent))
        tl.store(out + 1, tl.sqrt(tiny))
        tl.store(out + 2, tl.rsqrt(tiny))

    out = np.zeros(3, np.float32)
    constants[(1,)](out)
    assert out.tolist() == [2.0**-127, 2.0**-70, 2.0**70]


@pytest.mark.parametrize("device", LIKE_A_CARD, indirect=True)
@pytest.mark.parametrize("count", [4, 1024])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_only_the_atomic_sum_of_f32_flushes(device, dtype, count):
    @despina.jit
    def add(total, term, COUNT: tl.constexpr):
        offsets = tl.arange(0, COUNT)
        tl.atomic_add(total + offsets, tl.load(term + offsets))

    normal = np.finfo(dtype).smallest_normal
    total = np.resize(np.array([0.5, 1, 1.5, 1], dtype), count) * normal
    term = np.resize(np.array([1, 0.5, -1, 1], dtype), count) * normal
    add[(1,)](total, term, count)
    expected = [1, 1, 0, 2] if dtype == np.float32 else [1.5, 1.5, 0.5, 2]
    np.testing.assert_array_equal(total / normal, np.resize(expected, count))


@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
@pytest.mark.parametrize(
    ("function", "dtype", "instructions"),
    [
        (tl.exp, np.float32, "mul ex2.approx"),
        (tl.exp, np.float16, "mul ex2.approx.ftz"),
        (tl.exp, ml_dtypes.bfloat16, "mul ex2.approx.ftz mul"),
        (tl.exp2, np.float32, "ex2.approx.ftz"),
        (tl.sigmoid, np.float16, "mul ex2.approx.ftz rcp.approx.ftz"),
        (tl.sigmoid, np.float32, "mul ex2.approx.ftz rcp.approx.ftz mul"),
    ],
)
def test_subnormals_cost_only_where_they_show(device, function, dtype, instructions):
    ptx = launched(function, [0], dtype)[1].asm["ptx"]
    found = re.findall(r"^((?:mul|div|ex2|rcp)\S*)\.f32", ptx, re.MULTILINE)
    # Each thread has four elements.
    assert found[::4] == instructions.split()


@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
def test_tanh_divides_by_one_instruction(device):
    assert "div." not in launched(tanh, [0])[1].asm["ptx"]
