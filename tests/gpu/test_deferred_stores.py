"""Stores in a loop over tiles, which leave in parts and may wait for the next tile's main loop."""

import re

import numpy as np
import pytest
from gpu_support import assert_tma, is_hopper, operations, product, untouched, whole_numbers

import despina
import despina.language as tl


def assert_postponed(kernel, expected=True):
    """Then the kernel sends from between a dot and the wait for its end."""
    if is_hopper(kernel):
        assert operations(kernel, "tensor.store")
        loop = re.search(r"wgmma.mma_async.*?wait_group.sync.aligned 0", kernel.asm["ptx"], re.S)
        assert ("global.shared::cta.bulk_group" in loop[0]) == expected


@despina.jit
def sums(a, b, tile, m, n, k, start, stop, step, M: tl.constexpr, N: tl.constexpr):
    rows = tile // tl.cdiv(n, N) * M + tl.arange(0, M)
    columns = tile % tl.cdiv(n, N) * N + tl.arange(0, N)
    total = tl.zeros([M, N], tl.float32)
    for block in range(start, stop, step):
        inner = block * 32 + tl.arange(0, 32)
        left = tl.load(a + rows[:, None] * k + inner, rows[:, None] < m, 0)
        total = tl.dot(left, tl.load(b + inner[:, None] * n + columns, columns < n, 0), total)
    return total, rows[:, None], columns[None, :]


@despina.jit
def tiled(a, b, out, m, n, k, M: tl.constexpr, N: tl.constexpr, TURNED: tl.constexpr = False):
    total, rows, columns = sums(a, b, tl.program_id(0), m, n, k, 0, k // 32, 1, M, N)
    offsets = columns * m + rows if TURNED else rows * n + columns
    tl.store(out + offsets, total, (rows < m) & (columns < n))


def check_tiled(M, N, warps, k=160, dtype=np.float16, turned=False):
    m, n = 2 * M + 16, N + 48
    a, b = whole_numbers(m, k), whole_numbers(k, n)
    out = untouched(*((n, m) if turned else (m, n)), dtype=dtype)
    kernel = tiled[(6,)](a, b, out, m, n, k, M, N, turned, num_warps=warps, persistent=True)
    np.testing.assert_array_equal(out.T if turned else out, product(a, b))
    assert_tma(kernel, loads=2, stores=1)
    return kernel


@pytest.mark.parametrize("k", [32, 96, 128, 288])
def test_parts_all_leave_however_short_the_next_loop_is(device, k):
    assert_postponed(check_tiled(128, 256, 8, k))


@pytest.mark.parametrize(("M", "N", "count"), [(256, 128, 8), (128, 128, 4), (64, 256, 8)])
@pytest.mark.parametrize("turned", [False, True])
def test_parts_may_lie_in_registers_or_in_warps(device, M, N, count, turned):
    assert_postponed(check_tiled(M, N, count, turned=turned))


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_elements_of_any_size_wait(device, dtype):
    assert_postponed(check_tiled(128, 128, 8, 32, dtype))


def test_a_tile_that_registers_cannot_hold_leaves_at_once(device):
    assert_postponed(check_tiled(128, 256, 8, dtype=np.float32), False)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_each_round_may_have_bounds_of_its_own(device, dtype):
    @despina.jit
    def ranges(a, b, out, bounds, k):
        tile = tl.program_id(0)
        own = bounds + 3 * tile
        start, stop, step = tl.load(own), tl.load(own + 1), tl.load(own + 2)
        tl.assume(step > 0)
        total, rows, columns = sums(a, b, tile, 1024, 256, k, start, stop, step, 128, 256)
        tl.store(out + rows * 256 + columns, total)

    bounds = [(0, 9, 1), (3, 3, 1), (5, 2, 1), (1, 12, 2), (2, 3, 7), (0, 0, 1), (1, 12, 3)]
    a, b = whole_numbers(1024, 384), whole_numbers(384, 256)
    out = untouched(len(bounds), 128, 256, dtype=np.float16)
    ranges[(len(bounds),)](a, b, out, np.array(bounds, dtype), 384, num_warps=8, persistent=True)
    for tile, own in enumerate(bounds):
        taken = np.isin(np.arange(384) // 32, range(*own))
        np.testing.assert_array_equal(out[tile], product(a[128 * tile :][:128, taken], b[taken]))


def test_the_last_round_to_store_in_one_place_wins(device):
    @despina.jit
    def overwrite(a, b, out, tiles, k):
        for tile in range(tiles):
            total, rows, columns = sums(a, b, tile, 640, 256, k, 0, k // 32, 1, 128, 256)
            tl.store(out + (rows - tile * 96) * 256 + columns, total)

    a, b = whole_numbers(640, 160), whole_numbers(160, 256)
    out = untouched(288, 256, dtype=np.float16)
    expected = out.copy()
    for tile in range(5):
        expected[32 * tile :][:128] = product(a[128 * tile :][:128], b)
    overwrite[(1,)](a, b, out, 5, 160, num_warps=8)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("in_branch", [False, True])
def test_two_stores_share_the_room(device, in_branch):
    @despina.jit
    def both(a, b, first, second, k, IN_BRANCH: tl.constexpr):
        total, rows, columns = sums(a, b, tl.program_id(0), 640, 256, k, 0, k // 32, 1, 128, 256)
        tl.store(first + rows * 256 + columns, total)
        if not IN_BRANCH or tl.program_id(0) != 2:
            tl.store(second + rows * 512 + columns, -total)

    a, b = whole_numbers(640, 160), whole_numbers(160, 256)
    first, second = (untouched(640, n, dtype=np.float16)[:, :256] for n in (256, 512))
    expected = -product(a, b)
    if in_branch:
        expected[256:384] = second[256:384]
    kernel = both[(5,)](a, b, first, second, 160, in_branch, num_warps=8, persistent=True)
    np.testing.assert_array_equal(first, product(a, b))
    np.testing.assert_array_equal(second, expected)
    assert_tma(kernel, loads=2, stores=2)
    assert_postponed(kernel)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_residual_is_sent_for_early_and_leaves_room_for_rounds(device, dtype):
    @despina.jit
    def added(a, b, residual, out, m, n, k):
        total, rows, columns = sums(a, b, tl.program_id(0), m, n, k, 0, k // 32, 1, 128, 256)
        offsets, inside = rows * n + columns, (rows < m) & (columns < n)
        tl.store(out + offsets, total + tl.load(residual + offsets, inside), inside)

    a, b = whole_numbers(272, 96), whole_numbers(96, 304)
    residual, out = whole_numbers(272, 304, dtype=dtype), untouched(272, 304, dtype=np.float16)
    kernel = added[(6,)](a, b, residual, out, 272, 304, 96, num_warps=8, split_programs=False)
    np.testing.assert_array_equal(out, product(a, b) + residual)
    assert_postponed(kernel)
    assert not is_hopper(kernel) or operations(kernel, "tensor.prefetch")


def test_a_bias_that_is_loaded_first_needs_the_registers(device):
    @despina.jit
    def biased(a, b, bias, out, k):
        shift = tl.load(bias + tl.arange(0, 256))
        total, rows, columns = sums(a, b, tl.program_id(0), 384, 256, k, 0, k // 32, 1, 128, 256)
        tl.store(out + rows * 256 + columns, total + shift)

    a, b, bias = whole_numbers(384, 96), whole_numbers(96, 256), whole_numbers(256, dtype="f4")
    out = untouched(384, 256, dtype=np.float16)
    kernel = biased[(3,)](a, b, bias, out, 96, num_warps=8, split_programs=False)
    assert_postponed(kernel, False)
    np.testing.assert_array_equal(out, product(a, b) + bias)
