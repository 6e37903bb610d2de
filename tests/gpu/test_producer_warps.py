"""Threads that only fetch, and programs that stay to do the work of later ones."""

import re

import numpy as np
import pytest
from gpu_support import assert_tma, is_hopper, product, untouched, whole_numbers

import despina
import despina.language as tl


def assert_persistent(kernel, expected=True):
    assert not is_hopper(kernel) or (" persistent (" in kernel.asm["threads"]) == expected


def assert_producers(kernel, expected=True):
    assert not is_hopper(kernel) or (" producers " in kernel.asm["threads"]) == expected


@despina.jit
def tile_product(a, b, tile_m, tile_n, m, n, k, depth, M: tl.constexpr, N: tl.constexpr):
    rows = tile_m * M + tl.arange(0, M)
    columns = tile_n * N + tl.arange(0, N)
    total = tl.zeros([M, N], tl.float32)
    for start in range(0, depth, 64):
        inner = start + tl.arange(0, 64)
        left = tl.load(a + rows[:, None] * k + inner, (rows[:, None] < m) & (inner < depth), 0)
        right_mask = (inner[:, None] < depth) & (columns < n)
        total = tl.dot(left, tl.load(b + inner[:, None] * n + columns, right_mask, 0), total)
    return total, rows[:, None] * n + columns, (rows[:, None] < m) & (columns < n)


@despina.jit
def batched(a, b, out, m, n, k, M: tl.constexpr = 64, N: tl.constexpr = 64):
    batch = tl.program_id(2)
    total, offsets, inside = tile_product(
        a + batch * m * k, b, tl.program_id(0), tl.program_id(1), m, n, k, k, M, N
    )
    tl.store(out + batch * m * n + offsets, total, inside)


def check_batched(batches, m, n, k, M=64, N=64, **options):
    a, b = whole_numbers(batches, m, k), whole_numbers(k, n)
    out = untouched(batches, m, n, dtype=np.float16)
    grid = (despina.cdiv(m, M), despina.cdiv(n, N), batches)
    kernel = batched[grid](a, b, out, m, n, k, M, N, split_programs=False, **options)
    np.testing.assert_array_equal(out, product(a, b))
    return kernel


@pytest.mark.parametrize("k", [16, 144, 400])
@pytest.mark.parametrize("stages", [2, 4])
def test_every_program_of_a_grid_is_run_once(device, k, stages):
    kernel = check_batched(3, 150, 80, k, num_stages=stages, persistent=True)
    assert_persistent(kernel)
    assert_tma(kernel, loads=2, stores=1)


def test_more_programs_than_a_gpu_holds(device, is_card):
    check_batched(3000 if is_card else 5, 64, 64, 80, persistent=True)


def test_fewer_programs_than_multiprocessors(device):
    assert_persistent(check_batched(1, 48, 64, 80, persistent=True))


def test_only_programs_that_fill_a_multiprocessor_stay_unasked(device):
    kernel = check_batched(2, 208, 272, 80, 128, 256, num_warps=8)
    assert_persistent(kernel)
    assert_tma(kernel, loads=2, stores=1)
    assert_persistent(
        check_batched(1, 128, 256, 80, 128, 256, num_warps=8, persistent=False), False
    )
    assert_producers(check_batched(1, 128, 64, 80, few_programs=False), False)


def test_few_programs_get_a_producer_warp(device):
    kernel = check_batched(1, 128, 64, 80, few_programs=True)
    assert_producers(kernel)
    assert_persistent(kernel, False)


def test_the_grid_is_the_one_that_was_asked_for(device):
    @despina.jit
    def numbered(a, b, out, sizes, k):
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        number = (z * tl.num_programs(1) + y) * tl.num_programs(0) + x
        total, offsets, _ = tile_product(a, b, 0, 0, 64, 64, k, k, 64, 64)
        tl.store(out + number * 4096 + offsets, total + number)
        tl.store(sizes + number, tl.num_programs(2))

    a, b = whole_numbers(64, 80), whole_numbers(80, 64)
    out, sizes = untouched(30, 64, 64), untouched(30, dtype=np.int32)
    assert_persistent(numbered[2, 3, 5](a, b, out, sizes, 80, persistent=True))
    np.testing.assert_array_equal(out, product(a, b) + np.arange(30)[:, None, None])
    np.testing.assert_array_equal(sizes, 5)


def test_tiles_of_different_lengths_and_of_none(device):
    @despina.jit
    def prefixes(a, b, out, depths, k):
        depth = tl.load(depths + tl.program_id(0)) * 16
        total, offsets, _ = tile_product(a, b, 0, 0, 64, 64, k, depth, 64, 64)
        tl.store(out + tl.program_id(0) * 4096 + offsets, total)

    a, b, out = whole_numbers(64, 320), whole_numbers(320, 64), untouched(7, 64, 64)
    depths = np.array([0, 20, 1, 0, 0, 9, 4], np.int32)
    assert_persistent(prefixes[(7,)](a, b, out, depths, 320, persistent=True))
    np.testing.assert_array_equal(out, [product(a[:, :d], b[:d]) for d in depths * 16])


def test_a_program_that_may_return_early_is_left_alone(device):
    @despina.jit
    def some(a, b, out, k):
        if tl.program_id(0) == 1:
            return
        total, offsets, _ = tile_product(a, b, 0, 0, 64, 64, k, k, 64, 64)
        tl.store(out + tl.program_id(0) * 4096 + offsets, total)

    a, b, out = whole_numbers(64, 80), whole_numbers(80, 64), untouched(5, 64, 64)
    expected = out.copy()
    expected[[0, 2, 3, 4]] = product(a, b)
    some[(5,)](a, b, out, 80, persistent=True)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("tiles", [0, 1, 7])
def test_a_kernels_own_loop_over_tiles(device, tiles):
    @despina.jit
    def own_loop(a, b, out, counts, tiles, k):
        count = 0
        for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
            total, offsets, _ = tile_product(a, b, tile, 0, 448, 64, k, k, 64, 64)
            tl.store(out + offsets, total)
            count += 1
        tl.store(counts + tl.program_id(0), count)

    a, b, out = whole_numbers(448, 208), whole_numbers(208, 64), untouched(448, 64)
    counts = untouched(3, dtype=np.int32)
    expected = out.copy()
    expected[: tiles * 64] = product(a, b)[: tiles * 64]
    kernel = own_loop[(3,)](a, b, out, counts, tiles, 208)
    np.testing.assert_array_equal(out, expected)
    np.testing.assert_array_equal(counts, [len(range(i, tiles, 3)) for i in range(3)])
    assert_producers(kernel)


@despina.jit
def attend(queries, keys, values, total, steps):
    for _ in range(steps):
        scores = tl.dot(queries, tl.load(keys).T)
        total = tl.dot(scores.to(tl.float16), tl.load(values), total * -1)
        keys, values = keys + 64 * 128, values + 64 * 128
    return total, keys, values


@despina.jit
def two_loops(q, k, v, out, flags, first_steps, steps, ROWS: tl.constexpr, SUMS: tl.constexpr):
    if flags is not None:
        flags += tl.program_id(0) * 32
        if (tl.sum(tl.load(flags + tl.arange(0, 32))) if SUMS else tl.load(flags)) == 0:
            return
    rows = tl.arange(0, ROWS)[:, None] * 128 + tl.arange(0, 128)
    tile = tl.arange(0, 64)[:, None] * 128 + tl.arange(0, 128)
    queries, total = tl.load(q + rows), tl.zeros([ROWS, 128], tl.float32)
    total, keys, values = attend(queries, k + tile, v + tile, total, first_steps)
    total, keys, values = attend(queries, keys, values, total * 2, steps - first_steps)
    tl.store(out + tl.program_id(0) * ROWS * 128 + rows, total)


def check_two_loops(first_steps, warps, flags=None, sums=False, **options):
    q, k, v = whole_numbers(16 * warps, 128), whole_numbers(320, 128), whole_numbers(5, 64, 128)
    out = untouched(3, *q.shape)
    total = np.zeros(q.shape, np.float32)
    for step in range(5):
        total *= -2 if step == first_steps else -1
        total += product(product(q, k[64 * step :][:64].T), v[step])
    expected = out.copy()
    expected[slice(None) if flags is None else flags[::32] != 0] = total * (1 + (first_steps == 5))
    arguments = q, k, v, out, flags, first_steps, 5, len(q), sums
    kernel = two_loops[(3,)](*arguments, num_warps=warps, **options)
    np.testing.assert_array_equal(out, expected)
    return kernel


@pytest.mark.parametrize("first_steps", [0, 2, 5])
@pytest.mark.parametrize("count", [4, 8])
@pytest.mark.parametrize("persistent", [None, True])
def test_one_pipe_runs_through_two_loops(device, count, first_steps, persistent):
    kernel = check_two_loops(first_steps, count, persistent=persistent, num_stages=2)
    assert_producers(kernel)
    assert_tma(kernel, loads=2)


@pytest.mark.parametrize("sums", [False, True])
def test_producers_end_with_their_program_or_are_done_without(device, sums):
    flags = np.repeat(np.array([1, 0, 1], np.int32), 32)
    assert_producers(check_two_loops(2, 8, flags, sums), not sums)


def test_a_dot_outside_the_loop_keeps_its_registers(device):
    @despina.jit
    def small_then_large(q, k, v, out, steps):
        tile = tl.arange(0, 64)[:, None] * 128 + tl.arange(0, 128)
        total = attend(
            tl.load(q + tile), k + tile, v + tile, tl.zeros([64, 128], tl.float32), steps
        )[0]
        wide = tl.arange(0, 64)[:, None] * 256 + tl.arange(0, 256)
        tall = tl.arange(0, 128)[:, None] * 64 + tl.arange(0, 64)
        results = out + tl.arange(0, 128)[:, None] * 256 + tl.arange(0, 256)
        tl.store(results, tl.dot(tl.load(k + tall), tl.load(v + wide)) + tl.sum(total))

    q, k, v = whole_numbers(64, 128), whole_numbers(128, 64), whole_numbers(64, 256)
    out = untouched(128, 256)
    assert_producers(small_then_large[(1,)](q, k, v, out, 0), False)
    np.testing.assert_array_equal(out, product(k, v))


def stages_of(kernel):
    return int(re.search(r"(\d+) stages", kernel.asm["threads"])[1])


def test_a_large_plain_product_takes_a_multiprocessor_and_a_deep_pipe(device):
    kernel = check_batched(1, 208, 272, 80, 128, 128, num_stages=3)
    assert_persistent(kernel)
    assert not is_hopper(kernel) or stages_of(kernel) == 6


def test_one_with_costly_work_after_its_loop_shares_the_multiprocessor(device):
    @despina.jit
    def divided(a, b, out, k):
        total, offsets, _ = tile_product(a, b, 0, 0, 128, 128, k, k, 128, 128)
        tl.store(out + offsets, tl.div_rn(total, total * total + 1))

    a, b, out = whole_numbers(128, 80), whole_numbers(80, 128), untouched(128, 128)
    assert_persistent(divided[(1,)](a, b, out, 80), False)
    np.testing.assert_array_equal(out, product(a, b) / (product(a, b) ** 2 + 1))


def test_a_deep_pipe_gives_way_to_other_tiles(device):
    @despina.jit
    def rotated(a, b, turn, out, tiles, k):
        square = tl.arange(0, 128)[:, None] * 128 + tl.arange(0, 128)
        for tile in range(tl.program_id(0), tiles):
            total, offsets, _ = tile_product(a, b, tile, 0, 384, 128, k, k, 128, 128)
            tl.store(out + offsets, tl.dot(total.to(tl.float16), tl.load(turn + square)))

    a, b, turn = whole_numbers(384, 80), whole_numbers(80, 128), whole_numbers(128, 128)
    out = untouched(384, 128, dtype=np.float16)
    assert_producers(rotated[(1,)](a, b, turn, out, 3, 80, num_warps=8))
    np.testing.assert_array_equal(out, product(product(a, b), turn))


def test_a_pipe_that_nothing_reads_keeps_its_memory(device):
    @despina.jit
    def unread(a, b, extra, out, k):
        rows, columns = tl.arange(0, 128)[:, None], tl.arange(0, 64)
        tile, square = rows * 64 + columns, columns[:, None] * 64 + columns
        total, last = tl.zeros([128, 64], tl.float32), tl.zeros([128, 64], tl.float16)
        for step in tl.range(k, num_stages=2):
            total = tl.dot(tl.load(a + tile), tl.load(b + square), total)
            last = tl.load(extra + step * 8192 + tile)
        # Only each thread's own code shows that this stores nothing.
        tl.store(out + tile, last, (rows - 256).to(tl.int64) >= 0)
        tl.store(out + tl.program_id(0) * 8192 + tile, tl.cumsum(total, 0))

    a, b, out = whole_numbers(128, 64), whole_numbers(64, 64), untouched(5, 128, 64)
    assert_producers(unread[(5,)](a, b, whole_numbers(3, 128, 64), out, 3, persistent=True))
    np.testing.assert_array_equal(out, [np.cumsum(3 * product(a, b), 0)] * 5)


def test_a_gather_takes_fewer_stages_rather_than_fail(device):
    @despina.jit
    def gathered(a, b, rows, out, depth):
        at = tl.arange(0, 128)
        total = tl.zeros([128, 128], tl.float32)
        for first in range(0, depth, 128):
            chosen = tl.load(rows + first + at)[:, None] * 128 + at
            total = tl.dot(tl.load(a + chosen).T, tl.load(b + chosen), total)
        tl.store(out + at[:, None] * 128 + at, total)

    a, b, out = whole_numbers(256, 128), whole_numbers(256, 128, seed=1), untouched(128, 128)
    rows = np.arange(256, dtype=np.int32) * 3 % 200
    gathered[(1,)](a, b, rows, out, 256, num_stages=5)
    np.testing.assert_array_equal(out, product(a[rows].T, b[rows]))
