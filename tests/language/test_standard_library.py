"""Shapes, reductions, sorting, random numbers and matrix products, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from language_support import compute, result_of

import despina
import despina.language as tl

X = np.random.default_rng(0).integers(-20, 20, (4, 16)).astype(np.int32)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("x.T", X.T),
        ("x.reshape(2, 2, 16).permute(2, 0, 1)", X.reshape(2, 2, 16).transpose(2, 0, 1)),
        (
            "tl.expand_dims(x, (0, -1)).broadcast_to(2, 4, 16, 2)",
            np.tile(X[None, ..., None], (2, 1, 1, 2)),
        ),
        ("tl.interleave(x, -x)", np.stack([X, -X], -1).reshape(4, 32)),
        ("x.reshape(32, 2).split()[1]", X.ravel()[1::2]),
        ("tl.cat(x.sum(0), x.max(0), can_reorder=True)", np.concatenate([X.sum(0), X.max(0)])),
        ("tl.gather(x, x & 3, 0)", np.take_along_axis(X, X & 3, 0)),
        ("tl.flip(x, 0)", X[::-1]),
        ("tl.flip(x)", X[:, ::-1]),
        ("x.sum(-1, keep_dims=True)", X.sum(-1, keepdims=True)),
        ("x.min(keep_dims=True)", X.min(keepdims=True)),
        ("x.xor_sum(0)", np.bitwise_xor.reduce(X, 0)),
        ("(x >> 3).argmax(1)", (X >> 3).argmax(1)),
        ("(x >> 3).argmin(None, keep_dims=True)", (X >> 3).argmin(keepdims=True)),
        ("x.cumsum(1, reverse=True)", X[:, ::-1].cumsum(1)[:, ::-1]),
        ("x.cumprod(0)", X.cumprod(0)),
        ("x.ravel().histogram(8)", np.bincount(X[(X >= 0) & (X < 8)], minlength=8)),
        ("x.sort()", np.sort(X)),
        ("x.to(tl.uint8).sort(descending=True).to(tl.int32)", np.sort(X.astype(np.uint8))[:, ::-1]),
        ("tl.topk(x, 4)", np.sort(X)[:, :-5:-1]),
        ("tl.topk(x, 1)", X.max(1, keepdims=True)),
        (
            "tl.bitonic_merge(tl.cat(x.sum(0).sort(), x.max(0).sort(descending=True)))",
            np.sort(np.concatenate([X.sum(0), X.max(0)])),
        ),
    ],
)
def test_integer_tile(device, expression, expected):
    np.testing.assert_array_equal(compute(expression, expected.shape, np.int32, x=X), expected)


def test_sorting_floats_loses_no_nan_or_zero(device):
    x = np.array([np.nan, 0.0, -np.inf, -0.0, 2, -np.nan, np.inf, -1], np.float16)
    ordered = compute("x.sort()", (8,), np.float16, x=x)
    np.testing.assert_array_equal(ordered, [-np.inf, -1, 0, 0, 2, np.inf, np.nan, np.nan])
    assert list(np.signbit(ordered[2:4])) == [True, False]


def test_argmax_skips_nan_in_any_order(device):
    x = np.array([[np.nan, np.inf], [np.inf, np.nan], [np.nan, np.nan], [1, 1]], np.float32)
    assert list(compute("x.argmax(1)", (4,), np.int32, x=x)) == [1, 0, 0, 0]


def test_softmax_along_the_rows_of_a_square(device):
    x = X.reshape(8, 8).astype(np.float32) / 4
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(
        compute("x.softmax(1)", (8, 8), np.float32, x=x), expected, rtol=1e-5
    )


@despina.jit
def larger_magnitude(a, b):
    if tl.abs(a) > tl.abs(b) or (tl.abs(a) == tl.abs(b) and a > b):
        return a
    return b


def test_a_combining_function_may_branch(device, warps):
    @despina.jit
    def kernel(out, x):
        tl.store(out, tl.reduce(tl.load(x + tl.arange(0, 64)), 0, larger_magnitude))

    assert result_of(kernel, X, num_warps=warps)[0] == max(X.flat, key=lambda v: (abs(v), v))


@despina.jit
def sums_and_differences(a0, a1, b0, b1):
    return a0 + b0, a1 + b1, a0 - b0, a1 - b1


def test_map_elementwise_in_packs(device):
    @despina.jit
    def kernel(out, x):
        at = tl.arange(0, 64)
        total, difference = tl.map_elementwise(sums_and_differences, tl.load(x + at), at, pack=2)
        tl.store(out + at, total * 1000 + difference)

    x, at = X.ravel(), np.arange(64)
    np.testing.assert_array_equal(result_of(kernel, X, count=64), (x + at) * 1000 + x - at)


def philox(key, counter):
    """Philox 4x32-10 in Python's integers."""
    (k0, k1), (c0, c1, c2, c3) = key, counter
    for _ in range(10):
        (high0, low0), (high1, low1) = (
            divmod(0xD2511F53 * c0, 2**32),
            divmod(0xCD9E8D57 * c2, 2**32),
        )
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def test_random_numbers_bit_for_bit(device):
    # The known answer that Random123 publishes for a zero key and counter.
    assert philox((0, 0), (0, 0, 0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    offsets = np.arange(32, dtype=np.int64) * 0x1234_5678_9
    words = np.array(
        [philox((2**32 - 5, 2**32 - 1), (int(o) % 2**32, int(o) >> 32, 0, 0)) for o in offsets],
        np.uint32,
    )
    np.testing.assert_array_equal(
        compute("tl.randint4x(-5, x)[3]", (32,), np.uint32, x=offsets), words[:, 3]
    )
    signed = words.view(np.int32)
    uniform = np.where(signed < 0, ~signed, signed).astype(np.float32) * np.float32(
        4.6566127342e-10
    )
    np.testing.assert_array_equal(
        compute("tl.rand(-5, x)", (32,), np.float32, x=offsets), uniform[:, 0]
    )
    normal = np.sqrt(-2 * np.log(uniform[:, 0])) * np.cos(np.float32(2 * np.pi) * uniform[:, 1])
    np.testing.assert_allclose(
        compute("tl.randn(-5, x)", (32,), np.float32, x=offsets), normal, atol=2e-6
    )


@pytest.mark.parametrize(("left", "right"), [((4, 2), (2, 8)), ((2, 2, 16, 16), (2, 2, 16, 8))])
def test_dot_of_any_depth_and_rank(device, left, right):
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-4, 4, shape).astype(np.float16) for shape in (left, right))
    expected = a @ b
    np.testing.assert_array_equal(
        compute("tl.dot(a, b)", expected.shape, np.float32, a=a, b=b), expected
    )


@pytest.mark.parametrize(("precision", "bits"), [("tf32x3", 20), ("bf16x3", 15), ("bf16x6", 21)])
def test_split_precision(device, precision, bits):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 16, 16)).astype(np.float32)
    a[0, 0] = np.inf
    product = compute(
        f"tl.dot(a, b, input_precision='{precision}')", (16, 16), np.float32, a=a, b=b
    )
    np.testing.assert_allclose(product, a.astype(np.float64) @ b, rtol=2.0**-bits)


def test_dot_scaled(device):
    generator = np.random.default_rng(0)
    packed = generator.integers(0, 256, (16, 32), dtype=np.uint8)
    b = generator.integers(-3, 4, (64, 16)).astype(ml_dtypes.float8_e4m3fn)
    a_scale, b_scale = generator.integers(125, 130, (2, 16, 2), dtype=np.uint8)
    a = np.stack([packed & 15, packed >> 4], -1).reshape(16, 64).view(ml_dtypes.float4_e2m1fn)
    a_factors, b_factors = (np.repeat(2.0 ** (s - 127.0), 32, 1) for s in (a_scale, b_scale))
    expected = (a.astype(np.float64) * a_factors) @ (b.astype(np.float64) * b_factors.T)
    expression = "tl.dot_scaled(a, s, 'e2m1', b, t, 'e4m3')"
    product = compute(expression, (16, 16), np.float32, a=packed, s=a_scale, b=b, t=b_scale)
    np.testing.assert_array_equal(product, expected)


def test_libdevice(device):
    x = np.array([0.25, -1.5, np.inf, 2.5], np.float32)
    exact = compute(
        "tl.extra.libdevice.rint(x) + tl.extra.libdevice.isinf(x)", (4,), np.float32, x=x
    )
    assert list(exact) == [0, -2, np.inf, 2]
    np.testing.assert_allclose(
        compute("tl.extra.libdevice.atan(x)", (4,), np.float32, x=x), np.arctan(x), rtol=3e-7
    )
    assert len(dir(tl.extra.libdevice)) == 198


@pytest.mark.parametrize("dim", [0, 1, 2, -1, -3])
def test_cat_keeps_the_order_along_any_axis(device, dim):
    a, b = np.arange(128, dtype=np.int32).reshape(2, 2, 4, 8)
    expected = np.concatenate([a, b], dim)
    joined = compute(f"tl.cat(a, b, dim={dim})", expected.shape, np.int32, a=a, b=b)
    np.testing.assert_array_equal(joined, expected)


def test_axes_of_length_one_come_and_go(device):
    x = np.arange(8, dtype=np.int32).reshape(2, 1, 4)
    moved = compute("tl.unsqueeze(tl.squeeze(x, -2), -1)", (2, 4, 1), np.int32, x=x)
    np.testing.assert_array_equal(moved.ravel(), x.ravel())


@pytest.mark.parametrize("k", [1, 4, 32])
def test_topk_finds_the_smallest_too(device, k):
    x = np.random.default_rng(k).normal(size=(4, 32)).astype(np.float32)
    least = compute(f"tl.topk(x, {k}, descending=False)", (4, k), np.float32, x=x)
    np.testing.assert_array_equal(least, np.sort(x)[:, :k])


def test_integers_are_clamped(device):
    x = np.int8([-128, -3, 4, 127])
    assert list(compute("tl.clamp(x, -5, 100)", (4,), np.int8, x=x)) == [-5, -3, 4, 100]


def test_the_shape_of_the_scales_gives_their_group(device):
    ones = {"a": np.full((16, 64), 0x22, "u1"), "b": np.full((64, 16), 0x22, "u1")}
    scales = {"s": np.tile(np.arange(124, 132, dtype="u1"), (16, 1))}
    call = "tl.dot_scaled(a, s, 'e2m1', b, s, 'e2m1')"
    product = compute(call, (16, 16), "f4", **ones, **scales)
    assert (product == 16 * (4.0 ** np.arange(-3, 5)).sum()).all()


def test_running_sums_of_bf16_are_rounded_once(device):
    x = np.float32([256, *[1] * 63]).astype(ml_dtypes.bfloat16)
    sums = compute("tl.cumsum(x)", (64,), ml_dtypes.bfloat16, x=x)
    np.testing.assert_array_equal(sums, np.cumsum(x, dtype="f4").astype(ml_dtypes.bfloat16))


def test_umulhi_takes_a_number_that_only_the_unsigned_type_holds(device):
    high = compute("tl.umulhi(x, 0xD2511F53)", (1,), np.uint32, x=np.array([1000], np.int32))
    assert high == 1000 * 0xD2511F53 >> 32


@pytest.mark.parametrize(("k", "complaint"), [(0, "than 0"), (16, "exceed")])
def test_an_unfit_k_fails_as_an_assertion_which_tuning_passes_over(k, complaint):
    with pytest.raises(despina.errors.CompileTimeAssertionFailure, match=complaint):
        compute(f"tl.topk(x, {k})", (1,), np.float32, x=np.zeros(8, "f4"))


@pytest.mark.parametrize("dtype", ["i8", "u8", "f8"])
def test_keys_of_64_bits_are_sorted_by_both_halves(device, dtype):
    halves = np.random.default_rng(0).choice([0, 1, 2**30, 2**31, 2**31 + 2**30], (2, 256, 2))
    x = halves.astype("u4").view(dtype)[..., 0]
    assert (compute("tl.sort(x)", x.shape, dtype, x=x) == np.sort(x)).all()
    assert (compute("tl.topk(x, 8)", (2, 8), dtype, x=x) == np.sort(x)[:, :-9:-1]).all()
