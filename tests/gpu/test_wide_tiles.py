"""Very wide rows that are mapped element by element go a part at a time."""

import numpy as np
import pytest
from gpu_support import whole_numbers

import despina
import despina.language as tl

WIDTH = 8192
pytestmark = pytest.mark.parametrize("device", ["sm_80", "sm_90", "cuda"], indirect=True)


@despina.jit
def update(x, y, out, n, KIND: tl.constexpr, WIDTH: tl.constexpr):
    i = tl.max_contiguous(tl.multiple_of(tl.arange(0, WIDTH), WIDTH), WIDTH)
    if tl.program_id(0) == 1:
        return
    if KIND == "periodic":
        i %= 1024
    sums = tl.load(x + i, i < n, 5) + tl.load(y + i) * tl.num_programs(0)
    if KIND == "shifted":
        sums += tl.load(x + (i + 7168) % WIDTH)
    if KIND == "first":
        sums += tl.load(x)
    tl.store(x + i, sums, i < n)
    if KIND == "return" and n > 0:
        return
    tl.store(out + i, sums + i)


@pytest.mark.parametrize("n", [WIDTH, 2500, 7])
@pytest.mark.parametrize("kind", ["plain", "periodic", "shifted", "first", "return"])
def test_no_part_sees_another_parts_stores(device, kind, n):
    x, y, out = (whole_numbers(WIDTH, dtype=np.float32, seed=seed) + 3 for seed in range(3))
    i = np.arange(WIDTH) % (1024 if kind == "periodic" else WIDTH)
    more = {"shifted": np.roll(x, 1024), "first": x[0]}.get(kind, 0)
    sums = np.where(i < n, x[i], 5) + 2 * y[i] + more
    expected, expected_out = x.copy(), out.copy()
    expected[i[i < n]] = sums[i < n]
    if kind != "return":
        expected_out[i] = sums + i
    kernel = update[(2,)](x, y, out, n, kind, WIDTH, few_programs=False)
    np.testing.assert_array_equal(x, expected)
    np.testing.assert_array_equal(out, expected_out)
    assert ("parts, to save registers" in kernel.explain()) == (kind == "plain")


def test_few_programs_keep_their_tiles_whole(device):
    x, y, out = (whole_numbers(WIDTH, dtype=np.float32) for _ in range(3))
    assert "save registers" not in update[(1,)](x, y, out, WIDTH, "plain", WIDTH).explain()


@despina.jit
def add_ramp(x, y, out, slope, WIDTH: tl.constexpr):
    i = tl.arange(0, WIDTH)
    tl.store(out + i, tl.load(x + i) + tl.load(y + i) + (i % 1024).to(tl.float32) * slope)


@pytest.mark.parametrize("few_programs", [False, True])
def test_a_multiply_add_rounds_once_on_any_grid(device, few_programs):
    x, y, out = (whole_numbers(WIDTH, dtype=np.float32, seed=seed) for seed in range(3))
    slope = float(np.float32(0.731))
    add_ramp[(1,)](x, y, out, slope, WIDTH, few_programs=few_programs)
    np.testing.assert_array_equal(out, (x + y + np.arange(WIDTH) % 1024 * slope).astype(np.float32))
