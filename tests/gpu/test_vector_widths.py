"""Global memory is accessed 16 bytes at a time exactly where that is known to be safe."""

import re

import numpy as np
import pytest
from gpu_support import UNTOUCHED, untouched, whole_numbers

import despina
import despina.language as tl


@despina.jit
def shifted_copy(x, out, n, shift):
    index = tl.arange(0, 1024)
    tl.store(out + index, tl.load(x + shift + index, index < n), index < n)


def widths(kernel, instruction):
    """The sizes in bytes of the kernel's global loads ("ld") or stores ("st")."""
    pattern = rf"\b{instruction}\.global\S*?(?:\.v(\d))?\.[bfsu](\d+)\s"
    found = re.findall(pattern, kernel.asm["ptx"])
    return {int(count or 1) * int(bits) // 8 for count, bits in found}


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("skipped", "shift", "n", "loads_vectors", "stores_vectors"),
    [(0, 16, 992, True, True), (0, 3, 992, False, True), (3, 16, 992, False, True)],
)
def test_widths_follow_alignment(device, dtype, skipped, shift, n, loads_vectors, stores_vectors):
    x, out = whole_numbers(1100, dtype=dtype)[skipped:], untouched(1024, dtype=dtype)
    expected = np.concatenate([x[shift : shift + n], out[n:]])
    kernel = shifted_copy[(1,)](x, out, n, shift)
    np.testing.assert_array_equal(out, expected)
    if kernel.target.backend == "cuda":
        assert widths(kernel, "ld") == {16 if loads_vectors else x.itemsize}
        assert widths(kernel, "st") == {16 if stores_vectors else x.itemsize}


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
@pytest.mark.parametrize(("first", "n"), [(0, 3991), (16, 4095), (32, 35), (16, 3), (5, 999)])
def test_ragged_ends_are_not_overrun_and_the_rest_is_wide(device, dtype, first, n):
    @despina.jit
    def inner_copy(x, out, padded, first, n):
        index = tl.arange(0, 4096)
        inside = (index >= first) & (index < n)
        value = tl.load(x + index, inside, -7)
        tl.store(out + index, value, inside)
        tl.store(padded + index, value)

    x = whole_numbers(n, dtype=dtype)
    out, padded = untouched(4096, dtype=dtype), untouched(4096, dtype=dtype)
    kernel = inner_copy[(1,)](x, out, padded, first, n)
    for result, rest in ((out, UNTOUCHED), (padded, -7)):
        expected = np.full(4096, rest, dtype)
        expected[first:n] = x[first:]
        np.testing.assert_array_equal(result, expected)
    if kernel.target.backend == "cuda":
        assert widths(kernel, "ld") == ({x.itemsize} if first % 16 else {16, x.itemsize})


def test_one_unaligned_row_keeps_the_ragged_ones_narrow(device):
    x, out = whole_numbers(994), untouched(1024, dtype=np.float16)
    expected = np.concatenate([x[3:], out[991:]])
    kernel = shifted_copy[(1,)](x, out, 991, 3)
    np.testing.assert_array_equal(out, expected)
    assert kernel.target.backend != "cuda" or widths(kernel, "st") == {2}
