"""Shapes, reductions, scans, dots and carried tiles, against the interpreter."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from processors import matches_interpreter

import despina as triton
import despina.language as tl


def small(shape, dtype=np.float32, seed=0):
    """Whole numbers, so that sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


@triton.jit
def grid_of(M: tl.constexpr, N: tl.constexpr):
    return tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]


@triton.jit
def store_flat(Out, tile):
    tl.store(Out + tl.arange(0, tile.numel), tl.reshape(tile, (tile.numel,)))


@triton.jit
def permutes(X, Out, SHAPE: tl.constexpr, ORDERS: tl.constexpr):
    size: tl.constexpr = SHAPE[0] * SHAPE[1] * SHAPE[2]
    x = tl.reshape(tl.load(X + tl.arange(0, size)), SHAPE)
    for i in tl.static_range(len(ORDERS)):
        store_flat(Out + i * size, tl.permute(x + 1, ORDERS[i]))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 32, 64), np.float32), ((8, 4, 2), np.int64), ((16, 1, 32), np.int8), ((4, 8, 8), "e")],
)
def test_permutations(target, shape, dtype):
    x = np.arange(np.prod(shape)).astype(dtype)
    orders = tuple(itertools.permutations(range(3)))
    out = np.zeros(6 * x.size, dtype)
    matches_interpreter(target, permutes, (1,), x, out, SHAPE=shape, ORDERS=orders)


@triton.jit
def rearranges(X, Out, M: tl.constexpr, N: tl.constexpr):
    x = tl.load(X + grid_of(M, N))
    even, odd = tl.split(tl.reshape(x, (M, N // 2, 2)))
    store_flat(Out, tl.join(odd * 2, even))
    store_flat(Out + M * N, tl.permute(tl.join(odd, even), (2, 0, 1)))
    store_flat(Out + 2 * M * N, tl.flip(x, 0) + tl.sort(x))
    store_flat(Out + 3 * M * N, tl.gather(x, x.to(tl.int32) & (M - 1), 0))
    store_flat(Out + 4 * M * N, tl.gather(x > 0, x.to(tl.int64) & (N - 1), 1))
    store_flat(Out + 5 * M * N, tl.histogram(tl.reshape(x, (M * N,)).to(tl.int32), 4))


@pytest.mark.parametrize(("m", "n"), [(8, 32), (2, 2)])
def test_splits_joins_gathers_and_histograms(target, m, n):
    out = np.zeros(6 * m * n, np.float32)
    matches_interpreter(target, rearranges, (1,), small((m, n)), out, M=m, N=n)


@triton.jit
def compose(gate_a, state_a, gate_b, state_b):
    return gate_a * gate_b, state_a * gate_b + state_b


@triton.jit
def larger(a, b):
    if a > b:
        return a
    return b


@triton.jit
def across(X, Out, stride_m, stride_n, M: tl.constexpr, N: tl.constexpr, AXIS: tl.constexpr):
    x = tl.load(X + tl.arange(0, M)[:, None] * stride_m + tl.arange(0, N)[None, :] * stride_n)
    size: tl.constexpr = M * N
    word = x.to(tl.uint32)
    store_flat(Out, tl.sum(x, AXIS))
    store_flat(Out + size, tl.argmax(x, AXIS) + tl.reduce(x, AXIS, larger))
    store_flat(Out + 2 * size, x - tl.min(x, AXIS, keep_dims=True) + tl.max(x))
    store_flat(Out + 3 * size, tl.cumsum(x, AXIS))
    store_flat(Out + 4 * size, tl.associative_scan((word | 1, word), AXIS, compose)[1] % 999)
    store_flat(Out + 5 * size, tl.associative_scan((word | 1, word), AXIS, compose, True)[1] % 999)


@triton.jit
def across_rows(
    X, Out, M: tl.constexpr, N: tl.constexpr, AXIS: tl.constexpr, FLIPPED: tl.constexpr
):
    across(X, Out, 1 if FLIPPED else N, M if FLIPPED else 1, M, N, AXIS)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("m", "n", "flipped"), [(4, 128, False), (64, 2, False), (1, 8, False), (64, 8, True)]
)
def test_reductions_and_scans(target, m, n, flipped, axis):
    out = np.zeros(6 * m * n, np.float32)
    constants = {"M": m, "N": n, "AXIS": axis, "FLIPPED": flipped}
    matches_interpreter(target, across_rows, (1,), small((m, n)), out, **constants)


@triton.jit
def extremes(X, Out):
    x = tl.load(X + grid_of(8, 64))
    store_flat(Out, tl.join(tl.max(x, 1), tl.min(x, 1)))


def test_extremes_skip_nans_and_order_zeros(target):
    x = small((8, 64))
    x[0] = np.nan
    x[1, 1:] = np.nan
    x[2] = np.where(x[2] > 0, 0.0, -0.0)
    x[3, 16:] = np.uint32(0x7F800001).view(np.float32)
    x[4] = -np.inf
    matches_interpreter(target, extremes, (1,), x, np.zeros(16, np.float32))


@triton.jit
def products(A, B, Out, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    a = tl.load(A + grid_of(M, K))
    b = tl.load(B + grid_of(K, N))
    result: tl.constexpr = Out.dtype.element_ty
    plain = tl.dot(a, b, out_dtype=result)
    a_by_columns = tl.load(A + tl.trans(grid_of(K, M)))
    b_turned = tl.trans(tl.load(B + grid_of(N, K)))
    store_flat(Out, plain)
    store_flat(Out + M * N, tl.dot(a_by_columns, b_turned, plain + 1, out_dtype=result))


@pytest.mark.parametrize(
    ("m", "n", "k", "dtype", "out_dtype"),
    [
        (32, 128, 16, np.float32, np.float32),
        (1, 1, 16, np.float32, np.float32),
        (16, 8, 32, np.float16, np.float16),
        (2, 64, 32, ml_dtypes.bfloat16, np.float32),
        (16, 16, 32, ml_dtypes.float8_e4m3fn, np.float32),
        (16, 32, 32, np.int8, np.int32),
        (8, 64, 16, np.float64, np.float64),
    ],
)
def test_dots(target, m, n, k, dtype, out_dtype):
    a, b = small((m, k), dtype), small((k, n), dtype, 1)
    out = np.zeros(2 * m * n, out_dtype)
    matches_interpreter(target, products, (1,), a, b, out, M=m, N=n, K=k)


@triton.jit
def batched(A, Out):
    a = tl.reshape(tl.load(A + tl.arange(0, 4 * 16 * 16)), (4, 16, 16))
    store_flat(Out, tl.dot(a, tl.permute(a, (0, 2, 1)), a))


def test_batched_dot(target):
    matches_interpreter(target, batched, (1,), small(1024), np.zeros(1024, np.float32))


@triton.jit
def carries(X, Out, rounds):
    a = tl.load(X + grid_of(16, 16))
    b = a + 1
    c = a * 2
    d = tl.trans(a)
    e = a
    for i in range(rounds, 0, -1):
        a, b = b, a
        c = tl.trans(c) + a
        stale = d - 1
        d = (d + tl.sum(d, 0)[None, :]) % 7
        if i % 2 == 0:
            e = tl.dot(e, e, e) % 5
        else:
            e += stale
    left = rounds
    while left > 0:
        a, b = a + b, a - b
        left -= 1
    store_flat(Out, tl.join(tl.join(a, b), tl.join(c, d + e)))


@pytest.mark.parametrize("rounds", [0, 2, 5])
def test_tiles_carried_through_loops(target, rounds):
    matches_interpreter(target, carries, (1,), small(256), np.zeros(1024, np.float32), rounds)


@triton.jit
def long_chain(X):
    x = tl.load(X + tl.arange(0, 32))
    for i in tl.static_range(400):
        x = x * 3 + i
    tl.store(X + tl.arange(0, 32), x)


def test_a_long_chain(target):
    matches_interpreter(target, long_chain, (1,), small(32, np.uint32))


@triton.jit
def sums_in_blocks(X, Out, width):
    total = tl.zeros((4, 32), tl.float32)
    peak = tl.full((4, 32), -9.0, tl.float32)
    rounds = 0
    for start in range(3, width, 32):
        columns = start + tl.arange(0, 32)[None, :]
        x = tl.load(X + tl.arange(0, 4)[:, None] * 100 + columns, mask=columns < width, other=0.0)
        total += x
        peak = tl.maximum(peak, x)
        rounds += 1
    store_flat(Out, tl.sum(total, 1) + rounds)
    store_flat(Out + 4, tl.max(peak, 0) + tl.sum(total, 0))


@pytest.mark.parametrize("width", [2, 3, 20, 35, 36, 99])
def test_loops_of_none_one_and_several_rounds(target, width):
    matches_interpreter(target, sums_in_blocks, (1,), small(400), np.zeros(36, np.float32), width)


@triton.jit
def euclid(a, b):
    tl.device_assert(a > 0)
    while b != 0:
        a, b = b, a % b
    return a


@triton.jit(debug=True)
def divisors(X, Out):
    x = tl.load(X + grid_of(4, 16))
    store_flat(Out, tl.reduce(x * 2, 1, euclid))
    store_flat(Out + 4, tl.associative_scan(x * 3, 0, euclid))


def test_a_combiner_with_a_loop_and_an_assertion(target):
    x = (small((4, 16), np.int32) + 5) * np.array([[6], [10], [14], [4]], np.int32)
    matches_interpreter(target, divisors, (1,), x, np.zeros(68, np.int32))
