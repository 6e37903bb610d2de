"""Results of pipelined loops that TMA stores."""

import numpy as np
import pytest
from gpu_support import UNTOUCHED, assert_tma, product, untouched, whole_numbers

import despina
import despina.language as tl


@despina.jit
def clipped_product(a, b, out, m, n, k, out_row, ACCUMULATES: tl.constexpr = False):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)
    columns = tl.program_id(1) * 64 + tl.arange(0, 64)
    total = tl.zeros([64, 64], tl.float32)
    for start in range(0, k, 32):
        depth = start + tl.arange(0, 32)
        left = tl.load(a + rows[:, None] * k + depth[None, :])
        total = tl.dot(left, tl.load(b + depth[:, None] * 128 + columns[None, :]), total)
    results = out + rows[:, None] * out_row + columns[None, :]
    inside = (rows[:, None] < m) & (columns[None, :] < n)
    if ACCUMULATES:
        total += tl.load(results, inside)
    tl.store(results, total, inside)


def check_clipped_product(m, n, dtype=np.float16, accumulates=False):
    a, b, out = whole_numbers(128, 64), whole_numbers(64, 128), untouched(128, 144, dtype=dtype)
    expected = out.copy()
    expected[:m, :n] = product(a, b)[:m, :n] + (out[:m, :n] if accumulates else 0)
    kernel = clipped_product[(2, 2)](a, b, out, m, n, 64, 144, accumulates)
    np.testing.assert_array_equal(out, expected)
    return kernel


@pytest.mark.parametrize(("m", "n"), [(128, 128), (77, 80), (13, 16), (0, 80)])
def test_ragged_edges_are_clipped(device, m, n):
    assert_tma(check_clipped_product(m, n), loads=2, stores=1)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_rows_that_end_within_16_bytes_leave_their_neighbours_alone(device, dtype):
    assert_tma(check_clipped_product(77, 83, dtype), loads=2, stores=0)


def test_a_result_that_the_kernel_also_reads(device):
    assert_tma(check_clipped_product(77, 80, accumulates=True), loads=2, stores=1)


@pytest.mark.parametrize(("step", "stores"), [(64, 1), (16, 0)])
@pytest.mark.parametrize("start", [-1, 0, 2])
def test_a_block_that_may_start_before_the_first_row(device, step, stores, start):
    @despina.jit
    def shifted(a, b, out, start, k, STEP: tl.constexpr):
        side = tl.arange(0, 64)
        total = tl.zeros([64, 64], tl.float32)
        for first in range(0, k, 64):
            left = tl.load(a + side[:, None] * k + first + side)
            total = tl.dot(left, tl.load(b + (first + side[:, None]) * 64 + side), total)
        row = (start - tl.program_id(0)) * STEP
        block = tl.make_block_ptr(out + 4096, (144, 64), (64, 1), (row, 0), (64, 64), (1, 0))
        tl.store(block, total, boundary_check=(0,))

    a, b, out = whole_numbers(64, 128), whole_numbers(128, 64), untouched(256, 64)
    expected = out.copy()
    expected[64 + start * step :][:64] = product(a, b)
    expected[:64] = expected[208:] = UNTOUCHED
    assert_tma(shifted[(1,)](a, b, out, start, 128, step), loads=2, stores=stores)
    np.testing.assert_array_equal(out, expected)
