"""Loops shaped like attention: scaled maxima, warp groups in ping-pong, a steady operand."""

import re

import numpy as np
import pytest
from gpu_support import assert_tma, is_hopper, operations, product, untouched, whole_numbers

import despina
import despina.language as tl


@despina.jit
def tile_at(base, first_row, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = first_row + tl.arange(0, ROWS)
    return base + rows[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("scale", [0.5, -0.5, 0.0, np.inf])
def test_the_maximum_of_scaled_scores(device, scale, is_constant):
    @despina.jit
    def scaled_maximum(q, k, out, scale, KNOWN: tl.constexpr):
        scores = tl.dot(tl.load(tile_at(q, 0, 64, 16)), tl.load(tile_at(k, 0, 16, 16)))
        factor = scale if KNOWN is None else KNOWN
        tl.store(out + tl.arange(0, 64), tl.max(scores * factor, 1))

    q, k, out = whole_numbers(64, 16), whole_numbers(16, 16), untouched(64)
    # This row's largest score is zero, which an infinite scale turns into a NaN to be skipped.
    q[0], k[0] = np.eye(16)[0], -(np.arange(16) % 2)
    scaled_maximum[(1,)](q, k, out, scale, scale if is_constant else None)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(out, np.fmax.reduce(product(q, k) * scale, axis=1))


@despina.jit
def attend(q, k, v, out, length, MIXES_WARPS: tl.constexpr):
    queries = tl.load(tile_at(q, 0, 128, 64))
    total = tl.zeros([128, 64], tl.float32)
    for start in range(0, length, 64):
        scores = tl.dot(queries, tl.load(tile_at(k, start, 64, 64)).T)
        scores -= tl.max(scores, 0)[None, :] if MIXES_WARPS else tl.max(scores, 1)[:, None]
        total = tl.dot(scores.to(tl.float16), tl.load(tile_at(v, start, 64, 64)), total * -1)
    tl.store(tile_at(out, 0, 128, 64), total)


def check_attend(iterations, mixes_warps=False):
    q, k, v = whole_numbers(128, 64), whole_numbers(448, 64), whole_numbers(448, 64, seed=1)
    out = untouched(128, 64)
    kernel = attend[(1,)](q, k, v, out, 64 * iterations, mixes_warps, num_warps=8, num_stages=3)
    expected = np.zeros_like(out)
    for start in range(0, 64 * iterations, 64):
        scores = product(q, k[start : start + 64].T)
        scores -= scores.max(0 if mixes_warps else 1, keepdims=True)
        expected = product(scores, v[start : start + 64]) - expected
    np.testing.assert_array_equal(out, expected)
    return kernel


def has_ping_pong(kernel):
    """Only the mbarriers of turns count the four warps of one group."""
    return any(arrivals == "4" for _, _, arrivals in operations(kernel, "mbar.init"))


@pytest.mark.parametrize("iterations", [0, 1, 2, 7])
def test_warp_groups_ping_pong(device, iterations):
    kernel = check_attend(iterations)
    assert not is_hopper(kernel) or has_ping_pong(kernel)


def test_no_ping_pong_around_a_barrier(device):
    kernel = check_attend(3, mixes_warps=True)
    assert not is_hopper(kernel) or not has_ping_pong(kernel)


def register_operands_are_made_in_their_loop(kernel):
    """The assembler mishandles a wgmma's left operand if the loop does not change its registers."""
    text = kernel.asm["threads"]
    products = re.findall(r"^( +).* = wgmma ((?:%\d+, ){4}).* \[-1,", text, re.MULTILINE)
    assert products
    return all(
        re.search(rf"^{indent}(?:%.*)?{word}: .*= ", text, re.MULTILINE)
        for indent, words in products
        for word in re.findall(r"%\d+", words)
    )


def test_a_left_operand_in_registers_that_is_partly_steady(device):
    @despina.jit
    def half_steady(q, k, v, out, length):
        steady = tl.load(tile_at(q, 0, 64, 16))
        total = tl.zeros([64, 32], tl.float32)
        for start in range(0, length, 32):
            changing = steady + (start // 32).to(tl.float16)
            left = tl.join(steady, changing).permute(0, 2, 1).reshape(64, 32)
            scores = tl.dot(left, tl.load(tile_at(k, start, 32, 32)))
            total = tl.dot(scores.to(tl.float16), tl.load(tile_at(v, start, 32, 32)), total)
        tl.store(tile_at(out, 0, 64, 32), total)

    q, k, v = whole_numbers(64, 16), whole_numbers(4, 32, 32), whole_numbers(4, 32, 32, seed=1)
    out = untouched(64, 32)
    kernel = half_steady[(1,)](q, k, v, out, 128)
    expected = sum(product(product(np.hstack([q, q + i]), k[i]), v[i]) for i in range(4))
    np.testing.assert_array_equal(out, expected)
    assert not is_hopper(kernel) or register_operands_are_made_in_their_loop(kernel)


@despina.jit
def add_pairs(left_unused, left, right_unused, right):
    return left_unused + right_unused, left + right


def test_operands_that_are_staged_for_a_product_that_nothing_needs(device):
    @despina.jit
    def discards(a, b, out, length):
        total = tl.zeros([64, 1], tl.float32)
        for start in range(0, length, 16):
            right = tl.load(tile_at(b + 1, start, 16, 1))
            total = tl.dot(tl.load(tile_at(a, 0, 64, 16)), right, total)
        counts = tl.load(tile_at(a, 0, 1, 64)).to(tl.float32)
        sums = tl.associative_scan((total.T, counts), 0, add_pairs)[1]
        tl.store(tile_at(out, 0, 1, 64), sums)

    a, out = whole_numbers(64, 16), untouched(64)
    discards[(1,)](a, whole_numbers(65), out, 64, num_warps=8, num_stages=1)
    np.testing.assert_array_equal(out, a.ravel()[:64])


@pytest.mark.parametrize("transposes", [False, True])
def test_ieee_dots_loop_over_their_depth(device, warps, transposes):
    @despina.jit
    def twice(a, b, out, TRANSPOSES: tl.constexpr):
        right = tl.load(tile_at(b, 0, 64, 64))
        first = tl.dot(
            tl.load(tile_at(a, 0, 32, 64)), right.T if TRANSPOSES else right, input_precision="ieee"
        )
        tl.store(tile_at(out, 0, 32, 64), tl.dot(first, right, input_precision="ieee"))

    a, b = whole_numbers(32, 64, dtype=np.float32), whole_numbers(64, 64, dtype=np.float32)
    out = untouched(32, 64)
    kernel = twice[(1,)](a, b, out, transposes, num_warps=warps)
    np.testing.assert_array_equal(out, a @ (b.T if transposes else b) @ b)
    if kernel.target.backend == "cuda":
        unrolled = 2 * out.size * 64 // (32 * warps)
        assert len(operations(kernel, "fma")) == unrolled // 4


@pytest.mark.parametrize("options", [{}, {"maxnreg": 128}, {"num_warps": 16}], ids=str)
def test_each_product_fits_the_registers_that_threads_start_with(device, options):
    @despina.jit
    def wide_heads(q, k, v, out, length, ROWS: tl.constexpr):
        queries = tl.load(tile_at(q, 0, ROWS, 256))
        total = tl.zeros([ROWS, 256], tl.float32)
        for start in range(0, length, 32):
            scores = tl.dot(queries, tl.load(tile_at(k, start, 32, 256)).T)
            total = tl.dot(scores.to(tl.float16), tl.load(tile_at(v, start, 32, 256)), total * -1)
        tl.store(tile_at(out, 0, ROWS, 256), total)

    rows = 16 * options.get("num_warps", 4)
    q, k, v = (
        whole_numbers(rows, 256),
        whole_numbers(64, 256, seed=1),
        whole_numbers(64, 256, seed=2),
    )
    out = untouched(rows, 256)
    kernel = wide_heads[(1,)](q, k, v, out, 64, rows, num_stages=2, **options)
    first, second = (product(product(q, k[s : s + 32].T), v[s : s + 32]) for s in (0, 32))
    np.testing.assert_array_equal(out, second - first)
    if is_hopper(kernel):
        assert set(re.findall(r"\.m64n(\d+)k", kernel.asm["ptx"])) == {"32", "128"}


def test_tiny_tiles_are_copied_by_threads(device):
    @despina.jit
    def accumulate(a, b, out, length, SIZE: tl.constexpr):
        total = tl.zeros([SIZE, SIZE], tl.float32)
        for start in range(0, length, SIZE):
            left = tl.load(tile_at(a, start, SIZE, SIZE))
            total = tl.dot(left.T, tl.load(tile_at(b, start, SIZE, SIZE)), total)
        tl.store(tile_at(out, 0, SIZE, SIZE), total)

    for size, by_tma in ((32, 0), (64, 2)):
        a, b, out = (
            whole_numbers(192, size),
            whole_numbers(192, size, seed=1),
            untouched(size, size),
        )
        kernel = accumulate[(1,)](a, b, out, 192, size)
        np.testing.assert_array_equal(out, product(a.T, b))
        assert_tma(kernel, loads=by_tma)


@pytest.mark.parametrize(("size", "depth", "steps"), [(64, 64, 16), (128, 64, 8), (128, 256, 3)])
def test_an_unrolled_loop_reuses_its_shared_memory(device, size, depth, steps):
    @despina.jit
    def unrolled(a, b, out, SIZE: tl.constexpr, DEPTH: tl.constexpr, STEPS: tl.constexpr):
        total = tl.zeros([SIZE, SIZE], tl.float32)
        for step in tl.static_range(STEPS):
            left = tl.load(tile_at(a, step * SIZE, SIZE, DEPTH))
            total = tl.dot(left, tl.load(tile_at(b, step * DEPTH, DEPTH, SIZE)), total)
        tl.store(tile_at(out, 0, SIZE, SIZE), total)

    if depth > 128 and device.startswith(("gfx", "opencl")):
        pytest.skip("these tiles need more shared memory than the device has")
    a, b = whole_numbers(steps, size, depth), whole_numbers(steps, depth, size, seed=1)
    out = untouched(size, size)
    unrolled[(1,)](a, b, out, size, depth, steps)
    np.testing.assert_array_equal(out, product(a, b).sum(0))


@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize("size", [16, 32])
def test_tf32_sums_are_the_next_operand_where_they_lie(device, warps, size, transposes):
    @despina.jit
    def chain(a, b, c, out, SIZE: tl.constexpr, TRANSPOSES: tl.constexpr):
        i = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
        last = tl.load(c + i)
        first = tl.dot(tl.load(a + i), tl.load(b + i))
        tl.store(out + i, tl.dot(first, last.T if TRANSPOSES else last))

    a, b, c = (whole_numbers(size, size, dtype=np.float32, seed=seed) for seed in range(3))
    out = untouched(size, size)
    kernel = chain[(1,)](a, b, c, out, size, transposes, num_warps=warps)
    np.testing.assert_array_equal(out, a @ b @ (c.T if transposes else c))
    if kernel.target.backend == "cuda" and warps == 1:
        assert kernel.asm["scheduled"].count("= convert") <= 1


def test_an_operand_from_a_branch_is_staged_as_it_was_loaded(device):
    @despina.jit
    def maybe_product(a, b, out, is_wanted):
        i = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        right = tl.load(b + i.T) if is_wanted else tl.zeros((32, 32), tl.float16)
        tl.store(out + i, tl.dot(tl.load(a + i), right))

    a, b, out = whole_numbers(32, 32), whole_numbers(32, 32, seed=1), untouched(32, 32)
    kernel = maybe_product[(1,)](a, b, out, 2, num_warps=2)
    np.testing.assert_array_equal(out, product(a, b.T))
    assert kernel.target.backend != "cuda" or "f16[32x32] inner 0" in kernel.asm["scheduled"]


@pytest.mark.parametrize("device", ["sm_90", "cuda"], indirect=True)
@pytest.mark.parametrize(
    ("columns", "depth", "own", "is_piped"),
    [(256, 64, None, True), (256, 64, 1, False), (128, 64, None, False), (256, 256, None, False)],
)
def test_a_program_that_is_alone_gets_a_second_stage(device, columns, depth, own, is_piped):
    @despina.jit
    def multiply(a, b, out, steps, N: tl.constexpr, K: tl.constexpr, OWN: tl.constexpr):
        total = tl.zeros((128, N), tl.float32)
        for step in tl.range(steps, num_stages=OWN):
            left = tl.load(tile_at(a, step * 128, 128, K))
            total += tl.dot(left, tl.load(tile_at(b, step * K, K, N)))
        tl.store(tile_at(out, 0, 128, N), total)

    a, b = whole_numbers(3, 128, depth), whole_numbers(3, depth, columns)
    out = untouched(128, columns)
    kernel = multiply[(1,)](a, b, out, 3, columns, depth, own, num_warps=8, num_stages=1)
    np.testing.assert_array_equal(out, product(a, b).sum(0))
    assert not is_hopper(kernel) or ("pipe.create" in kernel.asm["scheduled"]) == is_piped


@despina.jit
def sums_before_and_after(a, b, out, k):
    rows, edge = tl.arange(0, 128), tl.arange(0, 64)
    total = tl.zeros([128, 64], tl.float32)
    halfway = total
    for start in range(0, k, 64):
        left = tl.load(a + rows[:, None] * k + start + edge)
        right = tl.load(b + (start + edge)[:, None] * 64 + edge)
        halfway = tl.dot(left, right, total)
        total = tl.dot(left, right, halfway)
    tl.store(out + rows[:, None] * 64 + edge, total)
    tl.store(out + (128 + rows[:, None]) * 64 + edge, halfway)


@pytest.mark.parametrize("device", ["sm_90", "sm_100", "cuda"], indirect=True)
def test_sums_that_are_still_wanted_after_the_next_product(device):
    a, b, out = whole_numbers(128, 192), whole_numbers(192, 64), untouched(2, 128, 64)
    sums_before_and_after[(1,)](a, b, out, 192)
    np.testing.assert_array_equal(out[0], 2 * product(a, b))
    np.testing.assert_array_equal(out[1], 2 * product(a, b) - product(a[:, 128:], b[128:]))
