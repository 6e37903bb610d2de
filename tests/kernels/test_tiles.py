"""Operations across the elements of a tile, on tiles smaller and larger than a program."""

import numpy as np
import pytest
from tile_expressions import BF16, E4M3, E5M2, check, evaluate, name_of, whole_numbers

SHAPES = [(1,), (8,), (1024,), (1, 16), (4, 4), (64, 2), (32, 64), (2, 8, 16)]


@pytest.mark.parametrize("shape", SHAPES, ids=name_of)
def test_reductions(device, warps, shape):
    a = whole_numbers(shape, np.float32, bound=50)
    b = whole_numbers(shape[::-1], np.int64, seed=1, bound=2**40).T
    expected = {"tl.sum(a)": a.sum(), "tl.min(b)": b.min()}
    for axis in range(len(shape)):
        expected[f"tl.sum(b, {axis})"] = b.sum(axis)
        expected[f"a - tl.max(a, {axis}, keep_dims=True)"] = a - a.max(axis, keepdims=True)
        expected[f"tl.argmax(a, {axis})"] = a.argmax(axis).astype(np.int32)
    check(expected, warps, a=a, b=b)


def composed(factors, terms, axis):
    factors, states = np.moveaxis(factors, axis, 0), np.moveaxis(terms, axis, 0).copy()
    for step in range(1, len(states)):
        states[step : step + 1] += factors[step : step + 1] * states[step - 1 : step]
    return np.moveaxis(states, 0, axis)


@pytest.mark.parametrize("shape", SHAPES, ids=name_of)
def test_scans(device, warps, shape):
    a = whole_numbers(shape[::-1], np.float32).T
    f, x = whole_numbers(shape, np.int32, seed=1) | 1, whole_numbers(shape, np.int32, seed=2)
    expected = {}
    for axis in range(len(shape)):
        backward = np.flip(composed(np.flip(f, axis), np.flip(x, axis), axis), axis)
        expected[f"tl.cumsum(a, {axis})"] = a.cumsum(axis)
        expected[f"tl.associative_scan((f, x), {axis}, compose)[1]"] = composed(f, x, axis)
        expected[f"tl.associative_scan((f, x), {axis}, compose, reverse=True)[1]"] = backward
    check(expected, warps, a=a, f=f, x=x)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 2), np.float64), ((4, 8), np.int8), ((64, 32), np.float16), ((8, 128), np.int32)],
    ids=name_of,
)
def test_rearrangements(device, warps, shape, dtype):
    m, n = shape
    a, b = whole_numbers(shape, dtype, bound=100), whole_numbers((n, m), dtype, 1, bound=100).T
    expected = {
        "tl.trans(a)": a.T,
        "tl.trans(a > b)": (a > b).T,
        f"tl.reshape(b, {n, m})": b.reshape(n, m),
        f"tl.permute(a.reshape({m // 2, 2, n}), 2, 0, 1)": a.reshape(-1, 2, n).transpose(2, 0, 1),
        "tl.join(a, b)": np.stack([a, b], axis=-1),
        f"tl.split(a.reshape({m, n // 2, 2}))[1]": a[:, 1::2],
        f"tl.broadcast_to(b[:, None, :], {m, 2, n})": np.stack([b, b], axis=1),
        "tl.flip(a, 0)": a[::-1],
    }
    check(expected, warps, a=a, b=b)


@pytest.mark.parametrize("shape", [(2, 4), (16, 64)], ids=name_of)
def test_gathers_histograms_and_sorting(device, warps, shape):
    m, n = shape
    a = whole_numbers(shape, np.float16, bound=1000)
    rows = np.random.default_rng(1).integers(0, m, (8, n), np.int32)
    columns = np.random.default_rng(2).integers(0, n, (m, 2), np.int32)
    counts = np.bincount(rows[rows != 1], minlength=m).astype(np.int32)
    expected = {
        "tl.gather(a, rows, 0)": np.take_along_axis(a, rows, 0),
        "tl.gather(a, columns, 1)": np.take_along_axis(a, columns, 1),
        f"tl.histogram(rows.ravel(), {m}, mask=rows.ravel() != 1)": counts,
        "tl.sort(columns)": np.sort(columns),
    }
    check(expected, warps, a=a, rows=rows, columns=columns)


def operands(m, n, k, dtype):
    return whole_numbers((m, k), dtype), whole_numbers((k, n), dtype, seed=1)


def product(a, b, dtype=np.float32):
    return (a.astype(np.float64) @ b.astype(np.float64)).astype(dtype)


@pytest.mark.parametrize("sizes", [(1, 1, 16), (16, 8, 16), (4, 32, 2), (64, 64, 32)], ids=name_of)
def test_dot_shapes(device, warps, sizes):
    a, b = operands(*sizes, np.float16)
    c = whole_numbers(sizes[:2], np.float32, seed=2)
    expected = {
        "tl.dot(a, b, c)": product(a, b) + c,
        "tl.sum(tl.dot(b.T, a.T), 1)": product(a, b).sum(0),
        "tl.dot(a, b, out_dtype=tl.float16)": product(a, b, np.float16),
    }
    check(expected, warps, a=a, b=b, c=c)


@pytest.mark.parametrize("order", ["CC", "CF", "FC"])
@pytest.mark.parametrize("dtype", [np.int8, E4M3, E5M2, BF16, np.float32, np.float64], ids=name_of)
def test_dot_types_in_each_order(device, dtype, order):
    a, b = (np.asarray(x, order=o) for x, o in zip(operands(64, 32, 32, dtype), order, strict=True))
    result = {np.int8: np.int32, np.float64: np.float64}.get(dtype, np.float32)
    check({"tl.dot(a, b)": product(a, b, result)}, a=a, b=b)


@pytest.mark.parametrize("order", ["C", "F"])
def test_small_dots_of_8_bit_floats(device, warps, order):
    a, b = whole_numbers((16, 64), E4M3), whole_numbers((64, 32), E5M2, seed=1)
    check({"tl.dot(a, b)": product(a, b)}, warps, a=a, b=np.asarray(b, order=order))


def test_chained_and_batched_dots(device, warps):
    a, b = operands(64, 32, 16, np.float16)
    c = whole_numbers((32, 16), np.float16, seed=2)
    x, y = whole_numbers((2, 16, 16), np.float16, 3), whole_numbers((2, 16, 8), np.float16, 4)
    expected = {
        "tl.dot(tl.dot(a, b).to(tl.float16), c)": product(product(a, b), c),
        "tl.dot(x, y)": product(x, y),
    }
    check(expected, warps, a=a, b=b, c=c, x=x, y=y)


@pytest.mark.parametrize("sizes", [(1, 2, 8), (16, 8, 4), (32, 32, 8), (64, 32, 32)], ids=name_of)
def test_dots_of_f64(device, warps, sizes):
    a, b = operands(*sizes, np.float64)
    a += 2**-30  # Lost in f32, and exact in every sum here.
    c = whole_numbers((sizes[1], 16), np.float64, seed=2)
    expected = {
        "tl.dot(b.T, a.T)": (a @ b).T,
        "tl.dot(tl.dot(a, b), c)": a @ b @ c,
    }
    check(expected, warps, a=a, b=b, c=c)


def test_an_ieee_dot_keeps_every_bit(device, warps):
    a = np.random.default_rng(0).standard_normal((16, 16)).astype(np.float32)
    (result,) = evaluate(
        ["tl.dot(a, b, input_precision='ieee')"], [a], warps, a=a, b=np.eye(16, dtype="f4")
    )
    np.testing.assert_array_equal(result, a)
