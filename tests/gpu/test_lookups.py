"""Chains of selections on a short code."""

import numpy as np
import pytest
from gpu_support import operations, untouched

import despina
import despina.language as tl


@despina.jit
def decode(packed, out, bias, MASK: tl.constexpr, KIND: tl.constexpr):
    i = tl.arange(0, 4096)
    byte = tl.load(packed + i)
    code = byte & MASK
    value = tl.full([4096], -1.5, out.dtype.element_ty)
    for entry in tl.static_range(1, 6):
        picked = (byte >> 4 if KIND == "two codes" and entry == 3 else code) == entry * 3
        value = tl.where(picked, entry * 0.25, value)
        if KIND == "argument" and entry == 2:
            value += bias
    tl.store(out + i, tl.where(code // 3 % 2 == 1, -value, value))


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("mask", "kind"), [(15, ""), (31, ""), (127, ""), (15, "two codes"), (15, "argument")]
)
def test_every_code_is_decoded(device, mask, kind, dtype):
    packed, out = (np.arange(4096) * 7).astype(np.uint8), untouched(4096, dtype=dtype)
    decode[(1,)](packed, out, 2, mask, kind)
    code, expected = packed & mask, np.full(4096, -1.5)
    for entry in range(1, 6):
        expected[(packed >> 4 if (kind, entry) == ("two codes", 3) else code) == entry * 3] = (
            entry / 4
        )
        expected += 2 * ((kind, entry) == ("argument", 2))
    np.testing.assert_array_equal(out, np.where(code // 3 % 2 == 1, -expected, expected))


@pytest.mark.parametrize("device", ["sm_90", "cuda"], indirect=True)
def test_an_element_takes_one_shuffle(device):
    kernel = decode[(1,)](np.zeros(4096, np.uint8), untouched(4096), 2, 15, "")
    assert len(operations(kernel, "shuffle")) == 4096 // (32 * kernel.metadata.num_warps)
    assert len(operations(kernel, "select")) <= 6
