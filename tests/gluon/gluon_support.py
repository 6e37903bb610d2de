"""Small pieces that the tests' kernels share."""

import re
from pathlib import Path

import numpy as np
import pytest

from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from despina.experimental.gluon.nvidia.hopper import TensorDescriptor

ON_BLACKWELL = [
    pytest.mark.parametrize("device", ["sm_100", "cuda"], indirect=True),
    pytest.mark.usefixtures("blackwell"),
]

ROWS = gl.constexpr(gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0]))
COLUMNS = gl.constexpr(gl.BlockedLayout([4, 1], [8, 4], [1, 4], [0, 1]))
PLAIN = gl.constexpr(gl.SwizzledSharedLayout(1, 1, 1, [1, 0]))


@gluon.jit
def places(M: gl.constexpr, N: gl.constexpr, layout: gl.constexpr):
    """Of a dense matrix's elements."""
    rows = gl.arange(0, M, gl.SliceLayout(1, layout))
    columns = gl.arange(0, N, gl.SliceLayout(0, layout))
    return rows[:, None] * N + columns[None, :]


@gluon.jit
def fetched(source, corner):
    block = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    mbarrier.expect(landed, source.block_type.nbytes)
    tma.async_load(source, corner, landed, block)
    mbarrier.wait(landed, 0)
    mbarrier.invalidate(landed)
    return block


@gluon.jit
def new_mbarrier():
    barrier = mbarrier.allocate_mbarrier()
    mbarrier.init(barrier, 1)
    return barrier


def marks_named_in(message, file):
    """The comments on the lines of `file` that the message names."""
    lines = Path(file).read_text().splitlines()
    named = re.findall(rf"{Path(file).name}:(\d+)", message)
    return {lines[int(number) - 1].partition("  # ")[2] for number in named}


def numbers(*shape, dtype="f4", seed=0):
    """Small and whole, so that sums of products are exact."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(dtype)


def counting(*shape, dtype="i4"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def described(array, block, swizzle=None, **choices):
    bits = 8 * array.itemsize
    swizzle = min(128, block[-1] * array.itemsize) if swizzle is None else swizzle
    layout = gl.NVMMASharedLayout(swizzle, bits, len(block))
    return TensorDescriptor.from_tensor(array, block, layout, **choices)
