"""Planted mistakes of synchronisation. The simulator names the lines that are marked for each."""

from pathlib import Path

import numpy as np
import pytest
from gluon_support import COLUMNS, PLAIN, ROWS, described, marks_named_in, numbers, places

from despina.errors import KernelFault
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia import hopper
from despina.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma
from tests.runtime.runtime_support import python

pytestmark = pytest.mark.parametrize("device", ["sm_90"], indirect=True)

STEPS = gl.constexpr(4)
SUMS = gl.constexpr(gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))


@gluon.jit
def copying(out, x, BUG: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], PLAIN)
    for step in range(STEPS):
        at = step * 4096 + places(64, 64, ROWS)
        async_copy.async_load(tile, x + at)  # copy
        if BUG != "no commit":
            async_copy.commit_group()
        if BUG != "no wait":
            async_copy.wait_group(1 if BUG == "short wait" else 0)
        value = tile.load(COLUMNS)  # read copy
        gl.store(out + step * 4096 + places(64, 64, COLUMNS), value)


@gluon.jit
def loading(out, x, BUG: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], x.layout)
    result = gl.allocate_shared_memory(gl.float16, [64, 64], out.layout)
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 2 if BUG == "high count" else 1)  # init
    size: gl.constexpr = 4096 if BUG == "few bytes" else 16384 if BUG == "many bytes" else 8192
    for step in range(STEPS):
        if BUG != "no expect":
            mbarrier.expect(landed, size)  # expect
        tma.async_load(x, [step * 64, 0], landed, tile)  # load
        phase = 0 if BUG == "stuck phase" else step + (BUG == "wrong phase") & 1
        if BUG != "no wait":
            mbarrier.wait(landed, phase)  # wait
        value = tile.load(ROWS)  # read load
        if BUG != "no store wait":
            tma.store_wait(1 if BUG == "short store wait" else 0)
        result.store(value)  # write result
        tma.async_store(out, [step * 64, 0], result)  # store
    if BUG == "stray load":
        mbarrier.expect(landed, 2 * size)  # last expect
        tma.async_load(x, [0, 0], landed, tile)  # last load
    tma.store_wait(0)


@gluon.jit
def multiplying(out, x, BUG: gl.constexpr):
    layout: gl.constexpr = gl.NVMMASharedLayout(128, 16)
    at = places(64, 64, ROWS)
    identity = (at // 64 == at % 64).to(gl.float16)
    right = gl.allocate_shared_memory(gl.float16, [64, 64], layout, identity)
    left = gl.allocate_shared_memory(gl.float16, [64, 64], layout)
    for step in range(STEPS):
        left.store(gl.load(x + step * 4096 + at))
        sums = gl.zeros([64, 64], gl.float32, SUMS)
        sums = hopper.warpgroup_mma(left, right, sums, is_async=True)  # multiply
        if BUG == "early overwrite":
            left.store(identity)  # overwrite
        sums = hopper.warpgroup_mma_wait(1 if BUG == "short wait" else 0, (sums,))
        gl.store(out + step * 4096 + places(64, 64, SUMS), sums.to(gl.float16))  # use sums


@gluon.jit
def fill(x, tile, full, empty, BUG: gl.constexpr):
    for step in range(STEPS):
        if BUG != "no wait for room":
            mbarrier.wait(empty, step + (BUG != "wrong first phase") & 1)  # await room
        tile.store(gl.load(x + step * 4096 + places(64, 64, ROWS)))  # fill
        if BUG != "no fence":
            hopper.fence_async_shared()
        mbarrier.arrive(full)


@gluon.jit
def drain(out, tile, full, empty, BUG: gl.constexpr):
    for step in range(STEPS):
        if BUG != "no wait for data":
            mbarrier.wait(full, step & 1)  # await data
        tma.async_store(out, [step * 64, 0], tile)  # drain
        if BUG == "early release":
            mbarrier.arrive(empty)
        tma.store_wait(0)
        if BUG != "early release" and BUG != "no release":
            mbarrier.arrive(empty)


@gluon.jit
def passing(out, x, BUG: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.float16, [64, 64], out.layout)
    full, empty = mbarrier.allocate_mbarrier(), mbarrier.allocate_mbarrier()
    mbarrier.init(full, 1)
    mbarrier.init(empty, 1)
    roles = [(fill, (x, tile, full, empty, BUG)), (drain, (out, tile, full, empty, BUG))]
    gl.warp_specialize(roles, [1])


def launch(kernel, bug):
    x = numbers(256, 64, dtype="f2")
    out = np.zeros_like(x)
    source = described(x, [64, 64]) if kernel is loading else x
    kernel[(1,)](described(out, [64, 64]) if kernel in (loading, passing) else out, source, bug)
    return (out == x).all()


@pytest.mark.parametrize("kernel", [copying, loading, multiplying, passing])
def test_the_kernels_are_right_without_a_mistake(device, kernel):
    assert launch(kernel, "none")


@pytest.mark.parametrize(
    ("kernel", "bug", "fault", "marks"),
    [
        (copying, "no commit", "race", {"copy", "read copy"}),
        (copying, "no wait", "race", {"copy", "read copy"}),
        (copying, "short wait", "race", {"copy", "read copy"}),
        (loading, "no wait", "race", {"load", "read load"}),
        (loading, "wrong phase", "parity 1", {"expect", "wait"}),
        (loading, "stuck phase", "parity 0", {"expect", "wait"}),
        (loading, "few bytes", "expects 4096 bytes.*bring 8192", {"expect", "load"}),
        (loading, "many bytes", "expects 16384 bytes.*bring 8192", {"expect", "load"}),
        (loading, "no expect", "expects 0 bytes", {"load", "wait"}),
        (loading, "high count", "1 of 2 arrivals", {"init", "wait"}),
        (loading, "no store wait", "race", {"store", "write result"}),
        (loading, "short store wait", "race", {"store", "write result"}),
        (loading, "stray load", "missing 'mbar.wait'", {"last load", "last expect"}),
        (multiplying, "early overwrite", "race", {"multiply", "overwrite"}),
        (multiplying, "short wait", "missing 'wgmma.wait'", {"multiply", "use sums"}),
        (passing, "no fence", "missing proxy fence", {"fill", "drain"}),
        (passing, "no wait for room", "race|deadlock", {"fill", "drain"}),
        (passing, "no wait for data", "race", {"fill", "drain"}),
        (passing, "early release", "race", {"fill", "drain"}),
        (passing, "no release", "deadlock", {"await room", "await data"}),
        (passing, "wrong first phase", "deadlock", {"await room", "await data"}),
    ],
)
def test_a_mistake_is_traced_to_its_lines(device, kernel, bug, fault, marks):
    with pytest.raises(KernelFault, match=fault) as caught:
        launch(kernel, bug)
    assert marks <= marks_named_in(str(caught.value), __file__), caught.value


@pytest.mark.parametrize("switch", [{"DESPINA_CHECK": "1"}, {"DESPINA_SIMULATE": "sm_90"}])
def test_either_switch_finds_a_mistake(device, switch):
    program = f"import sys; sys.path += ['tests/gluon']; from {__name__} import *; "
    program += "launch(loading, 'no wait')"
    done = python("-c", program, cwd=Path(__file__).parents[2], status=1, **switch)
    assert {"load", "read load"} <= marks_named_in(
        done.stderr.partition("KernelFault")[2], __file__
    )
