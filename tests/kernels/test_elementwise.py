"""Every element-wise operation, on the edges of every type, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from tile_expressions import BF16, E4M3, E5M2, check, evaluate, name_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]
FLOATS = [np.float16, BF16, np.float32, np.float64]
COMPARISONS = {
    "a < b": np.less,
    "a <= b": np.less_equal,
    "a > b": np.greater,
    "a >= b": np.greater_equal,
    "a == b": np.equal,
    "a != b": np.not_equal,
}


def tl_name(dtype):
    return {E4M3: "tl.float8e4nv", E5M2: "tl.float8e5"}.get(dtype, f"tl.{name_of(dtype)}")


def integer_edges(dtype):
    limits = np.iinfo(dtype)
    edges = [0, 1, 2, 7, 100, limits.max, limits.max - 1, limits.min, limits.max // 2 + 1]
    edges += [-1, -2, -7] if limits.min else [3, 4, 5]
    drawn = np.random.default_rng(0).integers(limits.min, limits.max, 20, dtype)
    return np.concatenate([np.array(edges, dtype), drawn])


def float_edges(dtype):
    limits = ml_dtypes.finfo(dtype)
    edges = [0, 0.5, 1, 1.5, 2.5, np.inf, limits.max, limits.tiny, limits.smallest_subnormal]
    edges = np.array(edges, np.float64)
    drawn = np.random.default_rng(0).standard_normal(13) * 10
    return np.concatenate([edges, -edges, [np.nan], drawn]).astype(dtype)


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_integer_arithmetic(device, dtype):
    a, b = all_pairs(integer_edges(dtype))
    count = b & dtype(np.iinfo(dtype).bits - 1)
    expected = {
        "a + b": a + b,
        "a - b": a - b,
        "a * b": a * b,
        "a & b": a & b,
        "a | b": a | b,
        "a ^ b": a ^ b,
        "~a": ~a,
        "a << count": a << count,
        "a >> count": a >> count,
        "tl.minimum(a, b)": np.minimum(a, b),
        "tl.maximum(a, b)": np.maximum(a, b),
        "tl.abs(a)": np.abs(a),
        "tl.where(a > b, a, count)": np.where(a > b, a, count),
    }
    check(
        expected | {text: rule(a, b) for text, rule in COMPARISONS.items()}, a=a, b=b, count=count
    )


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_division_truncates(device, dtype):
    a, b = all_pairs(integer_edges(dtype))
    b[(b == 0) | ((a == np.iinfo(dtype).min) & (b.astype(np.int64) == -1))] = 3
    expected = {}
    for text, divisor in {"b": b, "1": 1, "7": 7, "8": 8, "100": 100}.items():
        remainder = np.fmod(a, divisor)
        expected |= {f"a % {text}": remainder, f"a // {text}": (a - remainder) // divisor}
    check(expected, a=a, b=b)


@pytest.mark.parametrize("dtype", [np.uint32, np.uint64], ids=name_of)
def test_high_products(device, dtype):
    a, b = all_pairs(integer_edges(dtype))
    high = (a.astype(object) * b.astype(object)) >> np.iinfo(dtype).bits
    check({"tl.umulhi(a, b)": high.astype(dtype)}, a=a, b=b)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_float_arithmetic(device, dtype):
    a, b = all_pairs(float_edges(dtype))
    x, y = a.astype(np.float64), b.astype(np.float64)
    exact = {
        "a + b": x + y,
        "a - b": x - y,
        "a * b": x * y,
        "tl.abs(a)": np.abs(x),
        "tl.minimum(a, b)": np.fmin(x, y),
        "tl.maximum(a, b)": np.fmax(x, y),
        "tl.minimum(a, b, tl.PropagateNan.ALL)": np.minimum(x, y),
        "tl.maximum(a, b, tl.PropagateNan.ALL)": np.maximum(x, y),
    }
    expected = {text: value.astype(dtype) for text, value in exact.items()}
    check(expected | {text: rule(x, y) for text, rule in COMPARISONS.items()}, a=a, b=b)


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_fma_rounds_once(device, dtype):
    step = float(ml_dtypes.finfo(dtype).eps)
    a = np.full(64, 1 + step, dtype)
    c = np.full(64, -1 - 2 * step, dtype)
    check({"tl.fma(a, a, c)": np.full(64, step * step, dtype)}, a=a, c=c)


@pytest.mark.parametrize("dtype", [np.float32, np.float64], ids=name_of)
def test_exact_functions(device, dtype):
    a, b = all_pairs(float_edges(dtype))
    divide, root = (
        ("tl.div_rn(a, b)", "tl.sqrt_rn(a)") if dtype == np.float32 else ("a / b", "tl.sqrt(a)")
    )
    check(
        {divide: a / b, root: np.sqrt(a), "tl.floor(b)": np.floor(b), "tl.ceil(b)": np.ceil(b)},
        a=a,
        b=b,
    )


def test_approximate_functions_are_within_two_units(device):
    a, b = np.random.default_rng(0).uniform(0.01, 50, (2, 512)).astype(np.float32)
    x = a.astype(np.float64)
    expected = {"a / b": x / b, "tl.sqrt(a)": x**0.5, "tl.rsqrt(a)": x**-0.5, "tl.exp2(a)": 2**x}
    results = evaluate(expected, [a] * len(expected), a=a, b=b)
    for (text, wanted), actual in zip(expected.items(), results, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=2 * 2**-23, err_msg=text)


@pytest.mark.parametrize("source", INTEGERS, ids=name_of)
def test_conversions_from_integers(device, source):
    a = integer_edges(source)
    targets = [*INTEGERS, np.float16, np.float32, np.float64]
    expected = {f"a.to({tl_name(target)})": a.astype(target) for target in targets}
    check(expected | {"a.to(tl.int1)": a != 0}, a=a)


def test_an_integer_is_rounded_once_on_its_way_to_bfloat16(device):
    # Each lies just above a tie, onto which a first rounding to float32 would drop it.
    a = np.array([2**30 + 2**22 + 1, -(2**62 + 2**54 + 1)], np.int64)
    check({"a.to(tl.bfloat16)": np.array([2**30 + 2**23, -(2.0**62 + 2**55)]).astype(BF16)}, a=a)


@pytest.mark.parametrize("source", FLOATS, ids=name_of)
def test_conversions_to_integers(device, source):
    a = np.array([0, 0.4, 0.5, 0.99, 1, 1.5, 100.5, 127], source)
    whole = a.astype(np.float64).astype(np.int64)
    expected = {f"a.to({tl_name(target)})": whole.astype(target) for target in INTEGERS}
    expected |= {f"(-a).to({tl_name(target)})": -whole.astype(target) for target in INTEGERS[::2]}
    check(expected, a=a)


def every_value(dtype):
    width = np.dtype(dtype).itemsize
    return np.arange(256**width).astype(f"u{width}").view(dtype)


def rounded(values, dtype):
    largest = float(ml_dtypes.finfo(dtype).max)
    saturates = np.dtype(dtype).itemsize == 1
    return (np.clip(values, -largest, largest) if saturates else values).astype(dtype)


@pytest.mark.parametrize("source", [E4M3, E5M2], ids=name_of)
def test_every_8_bit_float_widens(device, source):
    a = every_value(source)
    check(
        {f"a.to({tl_name(target)})": a.astype(np.float32).astype(target) for target in FLOATS}, a=a
    )


@pytest.mark.parametrize("target", [E4M3, E5M2, np.float16, BF16], ids=name_of)
@pytest.mark.parametrize("source", [np.float16, BF16, np.float32], ids=name_of)
def test_narrowing_at_and_beside_ties(device, source, target):
    grid = np.sort(every_value(target).astype(np.float64))
    starts = np.linspace(0, len(grid) - 2, 256).astype(int)
    ties = ((grid[starts] + grid[starts + 1]) / 2).astype(source)
    bits = ties.view(f"u{ties.itemsize}")
    edges = np.resize(float_edges(source), 256)
    a = np.concatenate([ties, (bits + 1).view(source), (bits - 1).view(source), edges])
    check({f"a.to({tl_name(target)})": rounded(a.astype(np.float32), target)}, a=a)


def test_narrowing_toward_zero(device):
    a = np.array([1 + 2**-7 - 2**-20, -1 - 2**-7 + 2**-20, 1e6, -np.inf], np.float32)
    largest_below = 1 + 2**-7 - 2**-10
    expected = {
        "a.to(tl.float16, 'rtz')": np.array(
            [largest_below, -largest_below, 65504, -np.inf], np.float16
        ),
        "a.to(tl.bfloat16, 'rtz')": (a.view(np.uint32) >> 16).astype(np.uint16).view(BF16),
    }
    check(expected, a=a)


@pytest.mark.parametrize("dtype", [E5M2, *FLOATS], ids=name_of)
def test_bitcasts(device, dtype):
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}").type
    a = integer_edges(bits)
    magnitude = f"tl.abs(a.to({tl_name(dtype)}, bitcast=True)).to(a.dtype, bitcast=True)"
    a[np.isnan(a.view(dtype).astype(np.float64))] = 1
    check({magnitude: a << bits(1) >> bits(1)}, a=a)
