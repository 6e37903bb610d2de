"""Tiles whose dimensions are no powers of two. They behave as NumPy's arrays of that shape do."""

import dataclasses
import re

import numpy as np
import pytest
from test_benchmark_kernels import check as check_case
from test_tiles import composed
from tile_expressions import BF16, E4M3, check, kernel_of, name_of, whole_numbers

import despina
import despina.language as tl
from benchmarks.cases import CASES
from benchmarks.loading import load_kernel
from despina.tools.tensor_descriptor import TensorDescriptor

SHAPES = [(3,), (1000,), (1537,), (5, 7), (64, 80), (33, 3), (3, 6, 20)]


@pytest.mark.parametrize("shape", SHAPES, ids=name_of)
def test_reductions(device, warps, shape):
    a = -1 - abs(whole_numbers(shape, np.float32, bound=50))
    b = 1 + abs(whole_numbers(shape[::-1], np.int64, seed=1, bound=2**40).T)
    expected = {"tl.sum(a + 1)": (a + 1).sum(), "tl.min(b)": b.min()}
    for axis in range(len(shape)):
        expected[f"tl.sum(b + 1, {axis})"] = (b + 1).sum(axis)
        expected[f"a - tl.max(a, {axis}, keep_dims=True)"] = a - a.max(axis, keepdims=True)
        expected[f"tl.argmax(a, {axis})"] = a.argmax(axis).astype(np.int32)
    check(expected, warps, a=a, b=b)


def test_padding_is_not_seen_among_special_floats(device):
    a = np.array([[np.nan] * 3, [-0.0] * 3, [-np.inf] * 3], np.float32)
    expected = {
        "tl.max(a, 1)": a[:, 0],
        "tl.argmax(a, 1)": np.zeros(3, np.int32),
        "tl.sum(a, 1).to(tl.int32, bitcast=True)[1]": np.int32(-(2**31)),
    }
    check(expected, a=a)


@pytest.mark.parametrize("shape", SHAPES, ids=name_of)
def test_scans(device, warps, shape):
    a = whole_numbers(shape[::-1], np.float32).T
    f, x = whole_numbers(shape, np.int32, seed=1) | 1, whole_numbers(shape, np.int32, seed=2)
    expected = {}
    for axis in range(len(shape)):
        backward = np.flip(composed(np.flip(f, axis), np.flip(x + 1, axis), axis), axis)
        expected[f"tl.cumsum(a + 1, {axis}, reverse=True)"] = np.flip(
            np.flip(a + 1, axis).cumsum(axis), axis
        )
        expected[f"tl.associative_scan((f, x), {axis}, compose)[1]"] = composed(f, x, axis)
        expected[f"tl.associative_scan((f, x + 1), {axis}, compose, reverse=True)[1]"] = backward
    check(expected, warps, a=a, f=f, x=x)


@despina.jit
def divisor(a, b):
    """It never ends on a zero, which padding would hold."""
    while a != b:
        a, b = tl.minimum(a, b), tl.abs(a - b)
    return a


@despina.jit
def by_a_loop(out, x, N: tl.constexpr):
    places = tl.arange(0, N)
    tl.store(out + places, tl.map_elementwise(divisor, tl.load(x + places), 12))


def test_a_loop_over_elements_does_not_wait_for_padding(device):
    x, out = np.arange(1, 12, dtype=np.int32), np.zeros(11, np.int32)
    by_a_loop[(1,)](out, x, 11)
    np.testing.assert_array_equal(out, np.gcd(x, 12))


@despina.jit
def common_divisors(out, x):
    tile = tl.load(x + tl.arange(0, 21).reshape(3, 7))
    tl.store(out + tl.arange(0, 3), tl.reduce(tile, 1, divisor))
    tl.store(x + tl.arange(0, 21).reshape(3, 7), tl.associative_scan(tile, 1, divisor))


def test_nor_does_a_combining_function_that_loops(device):
    x = (np.arange(21, 0, -1, dtype=np.int32) * 6).reshape(3, 7) * np.int32([[1], [5], [7]])
    expected, out = np.gcd.accumulate(x, 1), np.zeros(3, np.int32)
    common_divisors[(1,)](out, x)
    np.testing.assert_array_equal(x, expected)
    np.testing.assert_array_equal(out, expected[:, -1])


@pytest.mark.parametrize(
    ("shape", "targets"),
    [
        ((24, 80), [(1920,), (24, 40, 2), (24, 2, 40), (80, 24), (3, 640), (1, 6, 4, 1, 80)]),
        ((3, 5), [(15,), (5, 3)]),
        ((192,), [(3, 64), (64, 3), (2, 96)]),
    ],
    ids=name_of,
)
def test_reshapes(device, warps, shape, targets):
    a = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    check({f"a.reshape({target})": a.reshape(target) for target in targets}, warps, a=a)


@pytest.mark.parametrize(("m", "n"), [(3, 5), (48, 80), (16, 100)])
def test_rearrangements(device, warps, m, n):
    a, b = whole_numbers((m, n), np.float16, bound=99), whole_numbers((m, 16), np.float16, 1, 99)
    i = whole_numbers((m, 7), np.int32, bound=n - 1)
    expected = {
        "a.T": a.T,
        "tl.join(a, -a)": np.stack([a, -a], -1),
        "tl.split(tl.join(a, -a) * 2)[1]": -2 * a,
        "tl.interleave(a, -a)": np.stack([a, -a], -1).reshape(m, -1),
        "tl.cat(a, b, dim=1)": np.concatenate([a, b], 1),
        "tl.cat(b, a, dim=1)": np.concatenate([b, a], 1),
        "tl.cat(a, -a)": np.concatenate([a, -a]),
        "tl.flip(a, 0)": a[::-1],
        "tl.gather(a, i, 1)": np.take_along_axis(a, i, 1),
        f"tl.histogram(i.ravel(), {n})": np.bincount(i[i >= 0], minlength=n).astype(np.int32),
    }
    check(expected, warps, a=a, b=b, i=i)


@pytest.mark.parametrize("shape", [(3,), (100,), (3, 8), (5, 24)], ids=name_of)
@pytest.mark.parametrize("dtype", [np.float32, np.int8], ids=name_of)
def test_sorting(device, shape, dtype):
    a = whole_numbers(shape, dtype, bound=127)
    a[..., 0], a[..., 1] = (np.nan, -np.inf) if dtype is np.float32 else (127, -128)
    rising = np.sort(a)
    expected = {
        "tl.sort(a)": rising,
        "tl.sort(a, descending=True)": rising[..., ::-1].copy(),
        "tl.topk(a, 3)": rising[..., :-4:-1].copy(),
        "tl.topk(a, 2, descending=False)": rising[..., :2].copy(),
    }
    check(expected, a=a)


@pytest.mark.parametrize(
    ("m", "n", "k"), [(3, 5, 7), (64, 80, 80), (96, 24, 72), (128, 192, 48), (17, 112, 100)]
)
@pytest.mark.parametrize("dtype", [np.float16, BF16, np.float32, np.int8, E4M3], ids=name_of)
def test_products(device, m, n, k, dtype):
    a, b = whole_numbers((m, k), dtype, bound=2), whole_numbers((n, k), dtype, 1, bound=2).T
    result = np.int32 if dtype is np.int8 else np.float32
    check({"tl.dot(a, b)": a.astype(result) @ b.astype(result)}, a=a, b=b)


def test_other_kinds_of_product(device):
    a, b = (
        whole_numbers((3, 20, 96), np.float16, bound=2),
        whole_numbers((3, 96, 40), np.float16, 1, 2),
    )
    product = a.astype(np.float32) @ b
    scales = "tl.full(({}, 3), 128, tl.uint8)"
    expected = {
        "tl.dot(a, b, out_dtype=tl.float16)": product.astype(np.float16),
        "tl.dot(a[0, :5].to(tl.float64), b[0, :, :3].to(tl.float64))": product[0, :5, :3].astype(
            np.float64
        ),
        "tl.dot(a[1].to(tl.float32), b[1].to(tl.float32), input_precision='tf32x3')": product[1],
        "tl.dot(a[1].to(tl.float32), b[1].to(tl.float32), input_precision='ieee')": product[1],
        f"tl.dot_scaled(a[2], {scales.format(20)}, 'fp16', b[2], {scales.format(40)}, 'fp16')": 4
        * product[2],
    }
    for expression, value in expected.items():
        check({expression: value}, a=a, b=b)


def test_many_axes_give_few_pieces(device):
    a = whole_numbers((7, 5, 7, 5, 3), np.int32)
    check(
        {"tl.sum(a, 2).permute(3, 0, 2, 1)": a.sum(2).transpose(3, 0, 2, 1).astype(np.int32)}, a=a
    )


def test_padding_along_k_adds_nothing_even_if_it_is_no_number(device):
    a, b = np.ones((16, 20), np.float16), np.ones((20, 16), np.float16)
    expected = {
        "tl.dot((a / a).to(tl.float16), b)": np.full((16, 16), 20, np.float32),
        "tl.dot(a[:, :19], b[:19])": np.full((16, 16), 19, np.float32),
    }
    check(expected, a=a, b=b)


@despina.jit
def touch(x, copy, counts, N: tl.constexpr):
    places = tl.arange(0, N)
    tl.store(copy + places, tl.load(x + places))
    tl.atomic_add(counts + places, 1)
    tl.atomic_add(counts + N + places * 0, 1)
    tl.atomic_cas(counts + places, 1, 5)
    tl.device_assert(places < N)


@pytest.mark.parametrize("n", [3, 100, 1023])
def test_padding_touches_no_memory(device, warps, n):
    x = np.arange(1, n + 1, dtype=np.int32)
    copy, counts = np.full(2 * n, -1, np.int32), np.zeros(2 * n + 1, np.int32)
    touch[(1,)](x, copy, counts, n, num_warps=warps, debug=True)
    assert copy.tolist() == [*x, *[-1] * n]
    assert counts.tolist() == [*[5] * n, n, *[0] * n]


@despina.jit
def through_blocks(x, y, out, rows, columns):
    block = tl.make_block_ptr(x, (rows, columns), (columns, 1), (0, 8), (12, 40), (1, 0))
    target = tl.make_tensor_descriptor(out, (rows, columns), (columns, 1), (12, 40))
    target.store((0, 8), tl.load(block, boundary_check=(0, 1)) + y.load((1, 0)))


def test_block_pointers_and_descriptors(device):
    x, y = (whole_numbers((11, 56), np.float32, seed) for seed in (0, 1))
    out = np.full_like(x, 99)
    through_blocks[(1,)](x, TensorDescriptor.from_tensor(y, [12, 40]), out, *x.shape)
    expected = np.full_like(x, 99)
    expected[:, 8:48] = x[:, 8:48] + np.pad(y[1:, :40], ((0, 1), (0, 0)))
    np.testing.assert_array_equal(out, expected)


@despina.jit
def show():
    tl.device_print("x", tl.arange(0, 15).reshape(3, 5) * 2)


@pytest.mark.parametrize("device", ["interpreter", "cpu", "sm_90"], indirect=True)
def test_printing_shows_each_element_once(device, capfd):
    show[(1,)]()
    lines = [f"pid (0, 0, 0) idx ({i // 5}, {i % 5}) x: {2 * i}" for i in range(15)]
    assert sorted(capfd.readouterr().out.splitlines()) == lines


def compiled(source, *arguments, target="sm_90", **options):
    with despina.use_device(target):
        return kernel_of(source).warmup(*arguments, grid=(1,), **options)


PRODUCT = """def kernel(a, b, c, steps, N: tl.constexpr, K: tl.constexpr):
    m, n, k = tl.arange(0, 64), tl.arange(0, N), tl.arange(0, K)
    total = tl.zeros((64, N), tl.float32)
    for step in range(steps):
        x = tl.load(a + (step * 64 + m[:, None]) * K + k[None, :])
        total = tl.dot(x, tl.load(b + (step * K + k[:, None]) * N + n[None, :]), total)
    tl.store(c + m[:, None] * N + n[None, :], total)
"""


@pytest.mark.parametrize(("n", "k"), [(80, 80), (160, 96), (192, 48), (112, 112)])
def test_a_product_issues_only_the_instructions_of_its_true_size(n, k):
    halves = np.zeros(16, np.float16)
    arguments = (halves, halves, np.zeros(16, np.float32), 5, n, k)
    hopper = compiled(PRODUCT, *arguments).asm["ptx"]
    assert sum(map(int, re.findall(r"wgmma.mma_async\S*m64n(\d+)k16", hopper))) == n * k // 16
    assert "ld.global" not in hopper
    ampere = compiled(PRODUCT, *arguments, target="sm_80").asm["ptx"]
    assert ampere.count("mma.sync") * 4 == 64 // 16 * n // 8 * k // 16


@pytest.mark.parametrize(
    ("dim", "rows", "keys", "count", "causal"),
    [
        (72, 128, 64, 8, True),
        (112, 128, 128, 8, True),
        (192, 128, 96, 8, False),
        (40, 96, 48, 4, True),
    ],
)
def test_attention(device, dim, rows, keys, count, causal):
    case = dataclasses.replace(CASES["heads_of_80"], small=(1, 384, dim, causal))
    check_case(case, {"BLOCK_M": rows, "BLOCK_N": keys, "num_warps": count, "num_stages": 2})


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("heads_of_80", ["ping-pong", "producer warps", "in flight into the next"]),
        ("tiles_of_192", ["persistent", "producer warps", "in flight into the next"]),
    ],
)
@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
def test_the_pieces_of_a_product_are_scheduled_as_one(device, name, choices):
    case = CASES[name]
    arguments = case.problem(*case.small).on_host() | case.configs[0]
    text = load_kernel(case.kernel, "despina").warmup(**arguments, grid=(1,)).explain()
    assert [choice for choice in choices if choice not in text] == []
    assert not re.search(r"store of f16\[128x(64|128)\]", text)


def test_assembly_that_may_reach_memory_gets_no_padding():
    source = """def kernel(x):
    at = x + tl.arange(0, 7)
    text: tl.constexpr = "st.global.b32 [$1], 1; mov.b32 $0, 0;"
    tl.inline_asm_elementwise(text, "=r,l", [at], tl.int32, False, 1)
"""
    tiles = compiled(source, np.zeros(7, np.int32)).asm["optimised"]
    assert re.findall(r"i32\[(\d+)\] = asm", tiles) == ["4", "2", "1"]
