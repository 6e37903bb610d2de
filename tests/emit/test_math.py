"""The error bounds and special values that docs/math.md states, on every device."""

import math

import numpy as np
import pytest

import despina
import despina.language as tl
from despina.language.extra import libdevice

TINY = 2.0**-126
INF, NAN = np.inf, np.nan


@despina.jit
def apply(x, y, FUNCTION: tl.constexpr):
    offsets = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(y + offsets, FUNCTION(tl.load(x + offsets)))


@despina.jit
def tanh(x):
    return libdevice.tanh(x)


@despina.jit
def seven_over(x):
    return 7.0 / x


# The function, its exact twin, the bound in units in the last place, and the range that matters.
FUNCTIONS = {
    "exp": (tl.exp, np.exp, lambda x: 2.5 + 1.25 * np.abs(x.astype(np.float64)), 88),
    "exp2": (tl.exp2, np.exp2, 2.5, 127),
    "log": (tl.log, np.log, 1, 4),
    "log2": (tl.log2, np.log2, 1, 4),
    "sin": (tl.sin, np.sin, 2, 2e5),
    "cos": (tl.cos, np.cos, 2, 2e5),
    "erf": (tl.erf, np.vectorize(math.erf), 1.5, 5),
    "tanh": (tanh, np.tanh, 2, 10),
    "sqrt": (tl.sqrt, np.sqrt, 2, 4),
    "sqrt_rn": (tl.sqrt_rn, np.sqrt, 0.5, 4),
    "rsqrt": (tl.rsqrt, lambda x: 1 / np.sqrt(x), 2.5, 4),
    "division": (seven_over, lambda x: 7 / x, 2.5, 4),
}
FLUSH_OPERANDS = {"sqrt", "rsqrt"}
FLUSH_RESULTS = {"exp2"}


def computed(name, x):
    padded = np.resize(x, -(-len(x) // 256) * 256)
    y = np.empty_like(padded)
    apply[(len(y) // 256,)](padded, y, FUNCTIONS[name][0])
    return y[: len(x)]


def operands(count, reach):
    """Any bits, the range that matters, and the floats around 1 and around multiples of pi/2."""
    rng = np.random.default_rng(0)
    anything = rng.integers(0, 2**32, count, dtype=np.uint32).view(np.float32)
    common = rng.uniform(-reach, reach, count)
    near_zero = rng.uniform(-2, 2, count)
    near_one = 1 + np.arange(-500, 500) * 2.0**-24
    quarter_turns = np.pi / 2 * rng.integers(1, 2**17, 2000)
    # Of all floats, the nearest to a multiple of pi/2.
    hardest = [16367173 * 2.0**72]
    ordinary = np.concatenate([common, near_zero, near_one, quarter_turns, hardest])
    return np.concatenate([anything[np.isfinite(anything)], ordinary.astype(np.float32)])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_error_bound(name, device):
    _, exact, bound, reach = FUNCTIONS[name]
    x = operands(1 << (18 if device in ("cpu", "cuda") else 13), reach)
    if name in FLUSH_OPERANDS:
        x = x[np.abs(x) >= TINY]
    y = computed(name, x).astype(np.float64)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64))
    assert (np.isnan(y) == np.isnan(expected)).all()

    # An infinity counts as the number that would follow the largest float.
    y, expected = (np.clip(np.nan_to_num(v), -(2.0**128), 2.0**128) for v in (y, expected))
    last_place = 2.0 ** (np.frexp(np.maximum(np.abs(expected), TINY))[1] - 24.0)
    excess = np.abs(y - expected) / last_place - (bound(x) if callable(bound) else bound)
    if name in FLUSH_RESULTS:
        excess[(y == 0) & (expected < TINY * 1.0001)] = 0
    assert excess.max() <= 0, f"at {x[excess.argmax()]!r}"


SPECIAL = np.array([0.0, -0.0, INF, -INF, NAN], np.float32)
AT_SPECIAL = {
    "exp": [1, 1, INF, 0.0, NAN],
    "exp2": [1, 1, INF, 0.0, NAN],
    "log": [-INF, -INF, INF, NAN, NAN],
    "log2": [-INF, -INF, INF, NAN, NAN],
    "sin": [0.0, -0.0, NAN, NAN, NAN],
    "cos": [1, 1, NAN, NAN, NAN],
    "erf": [0.0, -0.0, 1, -1, NAN],
    "tanh": [0.0, -0.0, 1, -1, NAN],
    "sqrt": [0.0, -0.0, INF, NAN, NAN],
    "sqrt_rn": [0.0, -0.0, INF, NAN, NAN],
    "rsqrt": [INF, -INF, 0.0, NAN, NAN],
    "division": [INF, -INF, 0.0, -0.0, NAN],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(name, device):
    # The text tells the two zeros apart, and takes any NaN for another.
    assert str(computed(name, SPECIAL).tolist()) == str([float(y) for y in AT_SPECIAL[name]])


def test_sigmoid(device):
    x = np.linspace(-80, 80, 256, dtype=np.float32)
    x[:3] = -INF, INF, NAN
    y = np.empty_like(x)
    apply[(1,)](x, y, tl.sigmoid)
    np.testing.assert_allclose(y, 1 / (1 + np.exp(-x.astype(np.float64))), rtol=1.3e-5)


@pytest.mark.parametrize("device", ["sm_80"], indirect=True)
def test_a_gpu_branches_around_the_reduction_of_huge_angles(device):
    x = np.zeros(256, np.float32)
    threads = apply[(1,)](x, x, tl.sin, adjust_warps=False).asm["threads"]
    assert threads.count(" = if ") == 2
    assert all(line.startswith("    ") for line in threads.splitlines() if "mulhi" in line)


@pytest.mark.sized_for_a_card
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_the_exact_root_of_every_f32_is_the_instructions(device):
    @despina.jit
    def count_differences(count):
        x = (tl.program_id(0).to(tl.uint32) << 10 | tl.arange(0, 1024)).to(tl.float32, bitcast=True)
        wanted = tl.inline_asm_elementwise("sqrt.rn.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
        got = tl.sqrt_rn(x)
        is_same = got.to(tl.int32, bitcast=True) == wanted.to(tl.int32, bitcast=True)
        is_nan = (got != got) & (wanted != wanted)  # noqa: PLR0124
        tl.atomic_add(count, tl.sum((~(is_same | is_nan)).to(tl.int64)), sem="relaxed")

    count = np.zeros(1, np.int64)
    count_differences[(1 << 22,)](count)
    assert count[0] == 0


def test_log2_of_a_power_of_two_is_exact(device):
    exponents = np.arange(-149, 128)
    assert (computed("log2", (2.0**exponents).astype(np.float32)) == exponents).all()


@pytest.mark.parametrize("name", ["exp", "exp2", "log", "log2", "sin", "cos", "erf", "tanh"])
def test_f64_keeps_its_precision(name, device):
    x = np.random.default_rng(0).uniform(0.01, 20, 256)
    np.testing.assert_allclose(computed(name, x), FUNCTIONS[name][1](x), rtol=1e-15)
