"""A product of halves that has other uses is still fused into a sum."""

import ml_dtypes
import numpy as np
import pytest

import despina
import despina.language as tl


@despina.jit
def fade(x, rest, taken):
    at = tl.arange(0, 256)
    value = tl.load(x + at)
    part = value * value
    tl.store(rest + at, value - part)
    tl.store(taken + at, part)


@pytest.mark.parametrize("fusion", [False, True])
def test_a_stored_product_is_fused_unless_that_is_forbidden(device, fusion):
    x = np.full(256, 129 / 128, ml_dtypes.bfloat16)
    rest, taken = np.zeros_like(x), np.zeros_like(x)
    kernel = fade[(1,)](x, rest, taken, enable_fp_fusion=fusion)
    assert (taken == 130 / 128).all()
    is_fused = fusion and kernel.target.backend in ("cuda", "hip")
    assert (rest.astype(np.float32) == (-129 / 128**2 if is_fused else -1 / 128)).all()
