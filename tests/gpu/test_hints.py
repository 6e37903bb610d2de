"""A hint that stands alone as a statement counts for what follows it, and for nothing else."""

import numpy as np
import pytest
from gpu_support import operations, product, untouched, whole_numbers, widths

import despina
import despina.language as tl


def test_hints_on_a_scalar_and_a_tile(device):
    @despina.jit
    def copy_rows(x, places, out):
        start = tl.load(places)
        tl.multiple_of(start, 16)
        index = tl.load(places + 4 + tl.arange(0, 1024))
        tl.max_contiguous(tl.multiple_of(index, 1024), 1024)
        tl.store(out + index, tl.load(x + start + tl.arange(0, 1024)))

    x, out = whole_numbers(1100, dtype=np.float32), untouched(1024)
    kernel = copy_rows[(1,)](x, np.array([32, 0, 0, 0, *range(1024)], np.int32), out)
    np.testing.assert_array_equal(out, x[32:1056])
    if kernel.target.backend == "cuda":
        assert (widths(kernel, "ld"), widths(kernel, "st")) == ({4, 16}, {16})


@pytest.mark.parametrize("start", [16, 3])
def test_a_hint_ends_with_its_branch(device, start):
    @despina.jit
    def copy_twice(x, place, out):
        index = tl.arange(0, 1024)
        start = tl.load(place)
        if start % 16 == 0:
            tl.multiple_of(start, 16)
            tl.store(out + index, tl.load(x + start + index))
        tl.store(out + 1024 + index, tl.load(x + start + index))

    x, out = whole_numbers(1100), untouched(2, 1024, dtype=np.float16)
    kernel = copy_twice[(1,)](x, np.array([start], np.int32), out)
    np.testing.assert_array_equal(out[start % 16 != 0 :], [x[start:][:1024]] * (1 + (start == 16)))
    assert kernel.target.backend != "cuda" or widths(kernel, "ld") == {2, 4, 16}


def test_hints_on_advancing_pointers_let_a_loop_fetch_ahead(device):
    @despina.jit
    def loaded_stride(a, b, sizes, out):
        k = tl.load(sizes)
        edge, depth = tl.arange(0, 64), tl.arange(0, 32)
        lefts = a + edge[:, None] * k + depth[None, :]
        rights = b + depth[:, None] * 64 + edge[None, :]
        total = tl.zeros([64, 64], tl.float32)
        for _ in range(k // 32):
            tl.multiple_of(lefts, [16, 16])
            total = tl.dot(tl.load(lefts), tl.load(rights), total)
            lefts += 32
            rights += 32 * 64
        tl.store(out + edge[:, None] * 64 + edge[None, :], total)

    a, b, out = whole_numbers(64, 160), whole_numbers(160, 64), untouched(64, 64)
    kernel = loaded_stride[(1,)](a, b, np.array([160], np.int32), out)
    np.testing.assert_array_equal(out, product(a, b))
    if kernel.target.backend == "cuda":
        assert widths(kernel, "ld") == {4}
        assert {attributes[-1] for attributes in operations(kernel, "cp.async")} == {"16"}


@pytest.mark.parametrize("device", ["cpu", "sm_90", "cuda"], indirect=True)
def test_a_hint_on_a_carried_value_speaks_of_its_first(device):
    @despina.jit
    def sum_windows(x, place, out, count):
        start, total = tl.load(place), tl.zeros([1024], tl.float32)
        for _ in range(count):
            tl.multiple_of(start, 16)
            total += tl.load(x + start + tl.arange(0, 1024))
            start += 1
        tl.store(out + tl.arange(0, 1024), total)

    x, out = whole_numbers(1100, dtype=np.float32), untouched(1024)
    sum_windows[(1,)](x, np.array([16], np.int32), out, 3)
    np.testing.assert_array_equal(out, sum(x[start:][:1024] for start in (16, 17, 18)))
