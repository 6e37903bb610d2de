"""Kernels that releases of ptxas get wrong when they are written as the plainest PTX."""

import re

import numpy as np
import pytest

import despina
import despina.language as tl


def test_a_clamped_index_is_compared_with_the_index(device):
    @despina.jit
    def is_inside(x, out, last):
        index = tl.load(x + tl.arange(0, 128))
        last, first = last.to(index.dtype), tl.zeros([], index.dtype)
        tl.store(out + tl.arange(0, 128), tl.maximum(tl.minimum(index, last), first) == index)

    for dtype in (np.int16, np.int32):
        x, out = np.arange(-64, 64, dtype=dtype), np.zeros(128, np.bool_)
        kernel = is_inside[(1,)](x, out, 20)
        np.testing.assert_array_equal(out, (x >= 0) & (x <= 20))
        assert kernel.target.backend != "cuda" or "setp.eq" not in kernel.asm["ptx"]


def test_the_first_largest_may_be_a_masked_zero(device):
    @despina.jit
    def largest(x, out):
        rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 128)
        tile = tl.load(x + rows * 128 + columns, rows < 1, 0)
        tl.store(out + columns, tl.argmax(tile, 0))

    x, out = np.arange(-64, 64, dtype=np.int32), np.zeros(128, np.int32)
    largest[(1,)](x, out)
    np.testing.assert_array_equal(out, x < 0)


@pytest.mark.parametrize("way", ["while", "for", "if", "return"])
def test_sums_keep_their_value_around_a_dot_that_is_never_reached(device, way):
    @despina.jit
    def never(a, out, n, WAY: tl.constexpr):
        square = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        total = tl.full([64, 64], 3.0, tl.float32)
        zero = n * 2 & 1
        if WAY == "while":
            while zero > 0:
                total = tl.dot(tl.load(a + square), tl.load(a + square), total)
                zero -= 1
        elif WAY == "for":
            for _ in tl.range(zero, num_stages=1):
                total = tl.dot(tl.load(a + square), tl.load(a + square), total)
        elif WAY == "if":
            if zero > 0:
                total = tl.dot(tl.load(a + square), tl.load(a + square), total)
        elif n > 10:
            if zero == 0:
                return
            total = tl.dot(tl.load(a + square), tl.load(a + square), total)
        tl.store(out + square, total)

    out = np.zeros((64, 64), np.float32)
    kernel = never[(1,)](np.ones((64, 64), np.float16), out, 7, way)
    np.testing.assert_array_equal(out, 3)
    if kernel.target.backend == "cuda" and kernel.target.arch == 90:
        guards = re.findall("setp.eq.xor", kernel.asm["ptx"])
        assert len(guards) == (2 if way == "return" else 1)
