"""Loops that only accumulate are unrolled or load ahead, and run the same iterations in order."""

import numpy as np
import pytest
from gpu_support import operations, product, untouched, whole_numbers

import despina
import despina.language as tl

MOST = 2**31 - 1


@despina.jit
def fold_rows(x, out, start, stop, WIDTH: tl.constexpr, FACTOR: tl.constexpr = None):
    columns = tl.arange(0, WIDTH)
    total = tl.zeros([WIDTH], tl.int32)
    for index in tl.range(start, stop, 3, loop_unroll_factor=FACTOR):
        total = (total * 5 + tl.load(x + (index - start) * WIDTH + columns)) & 0xFFFF
    tl.store(out + columns, total)


def check_rows(start, stop, width, factor=None):
    x, out = (
        whole_numbers(max(stop - start, 1), width, dtype=np.int32),
        untouched(width, dtype=np.int32),
    )
    kernel = fold_rows[(1,)](x, out, start, stop, width, factor)
    expected = np.zeros(width, np.int32)
    for row in x[: max(stop - start, 0) : 3]:
        expected = (expected * 5 + row) & 0xFFFF
    np.testing.assert_array_equal(out, expected)
    return kernel


@pytest.mark.parametrize("start", [0, -20, MOST - 64, -MOST - 1 + 9])
@pytest.mark.parametrize("width", [128, 4096])
def test_any_number_of_iterations(device, start, width):
    for length in (-9, 0, 2, 22, 24, 25, 47, 64):
        check_rows(start, start + length, width)


@pytest.mark.parametrize(
    ("width", "factor", "loops"), [(128, None, 2), (128, 1, 1), (4096, None, 1)]
)
def test_only_thin_loops_are_unrolled(device, width, factor, loops):
    kernel = check_rows(0, 50, width, factor)
    assert kernel.target.backend != "cuda" or len(operations(kernel, "for")) == loops


@pytest.mark.parametrize(("width", "loads"), [(4096, 2 * 8), (8192, 16)])
def test_thick_loops_load_ahead_if_registers_allow(device, width, loads):
    kernel = check_rows(0, 50, width)
    assert kernel.target.backend != "cuda" or len(operations(kernel, "load.global")) == loads


@pytest.mark.parametrize(("start", "step"), [(MOST - 100, 32), (-MOST + 99, -32)])
@pytest.mark.parametrize("stages", [2, 4])
def test_a_pipeline_fetches_nothing_past_the_greatest_index(device, start, step, stages):
    @despina.jit
    def sum_squares(x, out, start, stop, STEP: tl.constexpr):
        square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        total = tl.zeros([64, 64], tl.float32)
        for index in range(start, stop, STEP):
            tile = tl.load(x + (index - start) // STEP * 4096 + square)
            total = tl.dot(tile, tile, total)
        tl.store(out + square, total)

    x, out = whole_numbers(4, 64, 64), untouched(64, 64)
    sum_squares[(1,)](x, out, start, start + 100 * step // 32, step, num_stages=stages)
    np.testing.assert_array_equal(out, sum(product(tile, tile) for tile in x))
