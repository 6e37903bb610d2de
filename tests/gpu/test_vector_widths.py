"""Global memory is accessed 16 bytes at a time exactly where that is known to be safe."""

import re

import numpy as np
import pytest
from gpu_support import untouched, whole_numbers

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


def test_a_ragged_end_is_not_overrun(device):
    x, out = whole_numbers(991), untouched(1024, dtype=np.float16)
    expected = np.concatenate([x, out[991:]])
    shifted_copy[(1,)](x, out, 991, 0)
    np.testing.assert_array_equal(out, expected)
