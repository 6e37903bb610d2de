"""float8e4b8 and float8e5b16, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import despina
import despina.language as tl
from despina.errors import CompilationError
from tests.kernels.tile_expressions import BF16, evaluate, name_of

FNUZ = [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz]
for_both = pytest.mark.parametrize("narrow", FNUZ, ids=name_of)
pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")


@pytest.fixture
def not_nvidia(device):
    if despina.devices.current_target().backend == "cuda":
        pytest.skip("NVIDIA's GPUs lack AMD's 8-bit floats")


@despina.jit
def convert(source, out, ROUNDING: tl.constexpr):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + i, tl.load(source + i).to(out.dtype.element_ty, ROUNDING))


def converted(values, dtype, rounding=None):
    out = np.zeros(values.shape, dtype)
    convert[(values.size // 256,)](values, out, rounding, num_warps=1)
    return out


def every(dtype):
    width = np.dtype(dtype).itemsize
    return np.arange(256**width, dtype=f"u{width}").view(dtype)


def assert_same(actual, expected):
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


def around_every_tie(narrow, wide):
    """Each number and each point halfway to the next, with their neighbours; and the extremes."""
    numbers = np.sort(every(narrow).astype(wide))
    numbers = numbers[np.isfinite(numbers)]
    points = np.concatenate([numbers, (numbers[1:] + numbers[:-1]) / 2, numbers[[0, -1]] * 1.5])
    extremes = [np.inf, np.nan, np.finfo(wide).max, np.finfo(wide).smallest_subnormal, 0]
    parts = [points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)]
    return np.resize(np.concatenate([*parts, extremes, np.negative(extremes)]).astype(wide), 2048)


def inputs_of(wide, narrow):
    return every(wide) if np.dtype(wide).itemsize == 2 else around_every_tie(narrow, wide)


def saturated(values, narrow):
    """As Triton has it, an infinity becomes a NaN where the type has no -0."""
    top, values = float(ml_dtypes.finfo(narrow).max), values.astype(np.float64)
    stays = np.isinf(values) & (narrow in FNUZ)
    return np.where(stays, values, np.clip(values, -top, top))


def check_widening(narrow, wide):
    assert_same(converted(every(narrow), wide), every(narrow))


def check_narrowing(narrow, wide):
    values = inputs_of(wide, narrow)
    exact = saturated(values, narrow)
    # ml_dtypes would round a double twice. An odd last bit says that a float is inexact.
    single = exact.astype(np.float32)
    towards = np.nextafter(single, np.where(exact > single, np.inf, -np.inf).astype(np.float32))
    single = np.where((single != exact) & (single.view(np.uint32) % 2 == 0), towards, single)
    assert_same(converted(values, narrow), single.astype(narrow))


@pytest.mark.usefixtures("not_nvidia")
@pytest.mark.parametrize("wide", [np.float16, BF16, np.float32, np.float64], ids=name_of)
@for_both
def test_conversions(narrow, wide):
    check_widening(narrow, wide)
    check_narrowing(narrow, wide)


@pytest.mark.usefixtures("not_nvidia")
@pytest.mark.parametrize("wide", [np.float16, np.float32], ids=name_of)
@for_both
def test_narrowing_towards_zero(narrow, wide):
    values = inputs_of(wide, narrow)
    sizes = every(narrow)[:128].astype(np.float64)
    size = sizes[np.searchsorted(sizes, np.abs(values.astype(np.float64)), "right") - 1]
    expected = np.where(np.isfinite(values), np.copysign(size, values), np.nan)
    assert_same(converted(values, narrow, "rtz"), expected.astype(narrow))


@pytest.mark.usefixtures("not_nvidia")
@for_both
def test_the_bits_of_minus_zero_are_a_nan(narrow):
    x = every(narrow)
    wide = x.astype(np.float32)
    expressions = ["-x", "tl.abs(x)", "tl.full([256], -0.0, x.dtype)", "x * x", "x < 1.5"]
    expected = [-wide, np.abs(wide), np.zeros(256), saturated(wide * wide, narrow)]
    expected = [*(each.astype(narrow) for each in expected), wide < 1.5]
    for actual, wanted in zip(evaluate(expressions, expected, x=x), expected, strict=True):
        assert_same(actual, wanted)


@pytest.mark.usefixtures("not_nvidia")
@pytest.mark.parametrize("other", [*FNUZ, ml_dtypes.float8_e4m3fn], ids=name_of)
@pytest.mark.parametrize("depth", [8, 16, 64])
@for_both
def test_a_dot_takes_every_number(narrow, other, depth):
    a = np.zeros((256, depth), narrow)
    a[np.arange(256), np.arange(256) % depth] = every(narrow)
    b = np.random.default_rng(0).integers(-7, 8, (depth, 32)).astype(other)
    expected = a.astype(np.float32) @ b.astype(np.float32)
    np.testing.assert_array_equal(evaluate(["tl.dot(a, b)"], [expected], a=a, b=b)[0], expected)


@for_both
def test_nvidia_refuses_them(narrow):
    with (
        despina.use_device("sm_90"),
        pytest.raises(CompilationError, match="(?s)tl.load.*not supported in this"),
    ):
        converted(every(narrow), np.float32)
