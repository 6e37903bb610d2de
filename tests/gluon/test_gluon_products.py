"""Products by each instruction, on whole numbers, so that they must be exact."""

import re

import ml_dtypes
import numpy as np
import pytest
from gluon_support import ROWS, described, numbers, places

from despina.errors import CompilationError
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia.ampere import mma_v2
from despina.experimental.gluon.language.nvidia.hopper import (
    mbarrier,
    tma,
    warpgroup_mma,
    warpgroup_mma_wait,
)

MMA = gl.NVMMADistributedLayout([2, 0], [2, 2], [16, 8])


def factors(m, n, k, dtype):
    a, b = numbers(m, k, dtype=dtype), numbers(k, n, dtype=dtype, seed=1)
    wide = "i4" if dtype == "i1" else "f4"
    return a, b, a.astype(wide) @ b.astype(wide)


@gluon.jit
def from_registers(c, a, b, layout: gl.constexpr, WIDTH: gl.constexpr):
    left = gl.load(a + places(32, 64, gl.DotOperandLayout(0, layout, WIDTH)))
    right = gl.load(b + places(64, 32, gl.DotOperandLayout(1, layout, WIDTH)))
    ones = gl.full([32, 32], 1, c.dtype.element_ty, layout)
    sums = mma_v2(left, right, ones) if WIDTH else gl.dot_fma(left, right, ones)
    gl.store(c + places(32, 32, layout), sums)


@pytest.mark.parametrize(
    ("dtype", "width"), [("f2", 2), ("f2", 8), (ml_dtypes.bfloat16, 4), ("f4", 1), ("i1", 4)]
)
def test_mma_v2(ampere, dtype, width):
    a, b, expected = factors(32, 32, 64, dtype)
    c = np.zeros_like(expected)
    kernel = from_registers[(1,)](c, a, b, MMA, width)
    assert (c == expected + 1).all()
    assert "mma.sync" in kernel.asm["ptx"] and kernel.metadata.shared == 0


def test_dot_fma(ampere):
    a, b, expected = factors(32, 32, 64, "f4")
    c = np.zeros_like(expected)
    from_registers[(1,)](c, a, b, ROWS, 0)
    assert (c == expected + 1).all()


@gluon.jit
def staged(pointer, M: gl.constexpr, N: gl.constexpr, SWIZZLE: gl.constexpr, FLIP: gl.constexpr):
    rows: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [gl.num_warps(), 1], [1, 0])
    tile = gl.load(pointer + places(M, N, rows))
    layout: gl.constexpr = gl.NVMMASharedLayout(SWIZZLE, tile.dtype.primitive_bitwidth, 2, FLIP)
    return gl.allocate_shared_memory(tile.dtype, [M, N], layout, tile)


@gluon.jit
def by_warpgroups(
    c, a, b, n, WARPS: gl.constexpr, SWIZZLE: gl.constexpr, FLIPS: gl.constexpr, HELD: gl.constexpr
):
    bits: gl.constexpr = a.dtype.element_ty.primitive_bitwidth
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], WARPS, [16, 32, 256 // bits])
    left, right = staged(a, 128, 128, SWIZZLE, FLIPS[0]), staged(b, 128, 64, SWIZZLE, FLIPS[1])
    if HELD:
        left = left.load(gl.DotOperandLayout(0, layout, 32 // bits))
    sums = gl.full([128, 64], 7, c.dtype.element_ty, layout)
    for step in range(n):
        sums = warpgroup_mma(left, right, sums, use_acc=step > 0, is_async=True)
        sums = warpgroup_mma_wait(1, (sums,))
    gl.store(c + places(128, 64, layout), warpgroup_mma_wait(0, (sums,)))


@pytest.mark.parametrize(
    ("dtype", "warps_along", "swizzle", "flips", "held"),
    [
        *(("f2", (4, 1), swizzle, (False, False), False) for swizzle in (32, 64, 128)),
        *(("f2", (4, 2), swizzle, (True, True), False) for swizzle in (32, 64, 128)),
        (ml_dtypes.bfloat16, (8, 1), 128, (False, False), True),
        ("f4", (8, 1), 128, (False, True), False),
        ("i1", (4, 1), 64, (False, True), True),
        (ml_dtypes.float8_e4m3fn, (4, 1), 128, (False, True), False),
    ],
)
def test_warpgroup_mma(hopper, dtype, warps_along, swizzle, flips, held):
    a, b, expected = factors(128, 64, 128, dtype)
    c = np.zeros_like(expected)
    count = int(np.prod(warps_along))
    by_warpgroups[(1,)](c, a, b, 2, warps_along, swizzle, flips, held, num_warps=count)
    assert (c == 2 * expected).all()


@pytest.mark.parametrize(
    ("device", "dtype", "message"),
    [("sm_80", "f2", "needs NVIDIA's sm_90"), ("sm_90", "f4", "with K contiguous")],
    indirect=["device"],
)
def test_what_tensor_cores_cannot_do_is_refused(device, dtype, message):
    a, b, c = factors(128, 64, 128, dtype)
    with pytest.raises(CompilationError, match=message):
        by_warpgroups[(1,)](c, a, b, 2, (4, 1), 128, (False, False), False)


@gluon.jit
def refilled(c, a, b, rounds, STAGES: gl.constexpr, RUNNING: gl.constexpr):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [8, 1], [16, 64, 16])
    left = gl.allocate_shared_memory(gl.float16, [STAGES, 128, 64], a.layout)
    right = gl.allocate_shared_memory(gl.float16, [STAGES, 64, 64], b.layout)
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    sums = gl.zeros([128, 64], gl.float32, layout)
    for turn in range(rounds):
        for stage in gl.static_range(STAGES):
            step = turn * STAGES + stage
            mbarrier.expect(landed, a.block_type.nbytes + b.block_type.nbytes)
            tma.async_load(a, [0, 64 * step], landed, left.index(stage))
            tma.async_load(b, [64 * step, 0], landed, right.index(stage))
            mbarrier.wait(landed, step & 1)
            sums = warpgroup_mma_wait(RUNNING, (sums,))
            sums = warpgroup_mma(left.index(stage), right.index(stage), sums, is_async=True)
    gl.store(c + places(128, 64, layout), warpgroup_mma_wait(0, (sums,)))


@pytest.mark.parametrize(
    ("stages", "running", "waits"), [(1, 0, "0 0 0"), (2, 0, "0 0 0"), (2, 1, "1 1 1 1 0")]
)
def test_a_load_waits_for_the_product_that_reads_its_tile(hopper, stages, running, waits):
    a, b, expected = factors(128, 64, 256, "f2")
    c, sources = np.zeros_like(expected), (described(a, [128, 64]), described(b, [64, 64]))
    kernel = refilled[(1,)](c, *sources, 4 // stages, stages, running, num_warps=8)
    assert (c == expected).all()
    assert re.findall(r"wgmma.wait_group.sync.aligned (\d)", kernel.asm["ptx"]) == waits.split()


@gluon.jit
def chain_coarse_products(out, x):
    shared: gl.constexpr = gl.NVMMASharedLayout(64, 8)
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 32])
    a = gl.allocate_shared_memory(
        gl.float8e4nv, [64, 64], shared, gl.load(x + places(64, 64, ROWS))
    )
    sums = gl.zeros([64, 64], gl.float32, layout)
    for _ in gl.static_range(2):
        sums = warpgroup_mma(a, a.permute((1, 0)), sums, max_num_imprecise_acc=32, is_async=True)
    gl.store(out + places(64, 64, layout), warpgroup_mma_wait(0, (sums,)))


def test_products_with_a_limit_on_rough_sums_can_be_chained(hopper):
    x, out = numbers(64, 64), np.zeros((64, 64), "f4")
    chain_coarse_products[(1,)](out, x.astype(ml_dtypes.float8_e4m3fn))
    assert (out == 2 * x @ x.T).all()
