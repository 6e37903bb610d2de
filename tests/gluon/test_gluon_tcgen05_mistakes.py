"""Planted mistakes around tensor memory. The simulator names the lines that are marked for each."""

import numpy as np
import pytest
from gluon_support import ROWS, marks_named_in, new_mbarrier, numbers, places

from despina.errors import KernelFault
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia import blackwell as bw
from despina.experimental.gluon.language.nvidia.blackwell import mbarrier

pytestmark = pytest.mark.parametrize("device", ["sm_100"], indirect=True)

STEPS = gl.constexpr(3)
SWIZZLED = gl.constexpr(gl.NVMMASharedLayout(64, 16))
IN_LANES = gl.constexpr(bw.TensorMemoryLayout((128, 32), 1))


@gluon.jit
def identity():
    at = places(32, 32, ROWS)
    tile = (at // 32 == at % 32).to(gl.float16)
    return gl.allocate_shared_memory(gl.float16, [32, 32], SWIZZLED, tile)


@gluon.jit
def step_of(x, step, held: gl.constexpr):
    return x + step * 4096 + places(128, 32, held)


@gluon.jit
def multiplying(out, x, BUG: gl.constexpr):
    left, right = gl.allocate_shared_memory(gl.float16, [128, 32], SWIZZLED), identity()
    sums = bw.allocate_tensor_memory(gl.float32, [128, 32], IN_LANES)
    done = new_mbarrier()
    for step in range(STEPS):
        left.store(gl.load(step_of(x, step, ROWS)))
        if BUG == "early commit":
            bw.tcgen05_commit(done)
        bw.tcgen05_mma(left, right, sums, use_acc=BUG == "no first sums")  # multiply
        if BUG != "no commit" and BUG != "early commit":
            bw.tcgen05_commit(done)  # commit
        if BUG == "early overwrite":
            left.store(gl.zeros([128, 32], gl.float16, ROWS))  # overwrite
        phase = 0 if BUG == "stuck phase" else step + (BUG == "wrong phase") & 1
        if BUG != "no wait":
            mbarrier.wait(done, phase)  # wait
        gl.store(step_of(out, step, sums.get_reg_layout()), sums.load().to(gl.float16))  # read sums


@gluon.jit
def copying(out, x, BUG: gl.constexpr):
    source = gl.allocate_shared_memory(gl.float16, [128, 32], SWIZZLED)
    target = bw.allocate_tensor_memory(gl.float16, [128, 32], IN_LANES)
    done = new_mbarrier()
    for step in range(STEPS):
        source.store(gl.load(step_of(x, step, ROWS)))
        bw.tcgen05_copy(source, target)  # copy
        bw.tcgen05_commit(done)  # commit copy
        if BUG == "early overwrite":
            source.store(gl.zeros([128, 32], gl.float16, ROWS))  # overwrite source
        if BUG != "no wait":
            mbarrier.wait(done, step & 1)
        gl.store(step_of(out, step, target.get_reg_layout()), target.load())  # read copy


@gluon.jit
def produce(x, left, right, sums, full, empty, BUG: gl.constexpr):
    for step in range(STEPS):
        if BUG != "no wait for room":
            mbarrier.wait(empty, step + 1 & 1)  # await room
        left.store(gl.load(step_of(x, step, ROWS)))  # fill
        bw.tcgen05_mma(left, right, sums, use_acc=False)  # produce
        if BUG == "arrival for commit":
            mbarrier.arrive(full)
        else:
            bw.tcgen05_commit(full)
        if BUG == "no wait for room":
            mbarrier.wait(full, step & 1)


@gluon.jit
def consume(out, sums, full, empty, BUG: gl.constexpr):
    for step in range(STEPS):
        mbarrier.wait(full, step & 1)  # await sums
        if BUG == "early release":
            mbarrier.arrive(empty)
        tile = sums.load()  # consume
        if BUG != "early release" and BUG != "no release":
            mbarrier.arrive(empty)
        gl.store(step_of(out, step, tile.type.layout), tile.to(gl.float16))


@gluon.jit
def passing(out, x, BUG: gl.constexpr):
    left, right = gl.allocate_shared_memory(gl.float16, [128, 32], SWIZZLED), identity()
    sums = bw.allocate_tensor_memory(gl.float32, [128, 32], IN_LANES)
    full, empty = new_mbarrier(), new_mbarrier()
    bw.fence_async_shared()
    consumer = consume, (out, sums, full, empty, BUG)
    gl.warp_specialize([consumer, (produce, (x, left, right, sums, full, empty, BUG))], [4])


@gluon.jit
def hand_over(out, x, left, sums, full, done, BUG: gl.constexpr):
    for step in range(STEPS):
        if BUG == "early arrival":
            mbarrier.arrive(full)
        held: gl.constexpr = left.get_reg_layout() if "lanes" in BUG or "early" in BUG else ROWS
        left.store(gl.load(step_of(x, step, held)))  # hand over
        if BUG != "no fence":
            bw.fence_async_shared()
        if BUG != "early arrival":
            mbarrier.arrive(full)
        mbarrier.wait(done, step & 1)
        gl.store(step_of(out, step, sums.get_reg_layout()), sums.load().to(gl.float16))


@gluon.jit
def take(left, right, sums, full, done):
    for step in range(STEPS):
        mbarrier.wait(full, step & 1)
        bw.tcgen05_mma(left, right, sums, use_acc=False, mbarriers=[done])  # take


@gluon.jit
def feeding(out, x, BUG: gl.constexpr):
    if "lanes" in BUG or "early" in BUG:
        left = bw.allocate_tensor_memory(gl.float16, [128, 32], IN_LANES)
    else:
        left = gl.allocate_shared_memory(gl.float16, [128, 32], SWIZZLED)
    right, sums = identity(), bw.allocate_tensor_memory(gl.float32, [128, 32], IN_LANES)
    full, done = new_mbarrier(), new_mbarrier()
    bw.fence_async_shared()
    giver = hand_over, (out, x, left, sums, full, done, BUG)
    gl.warp_specialize([giver, (take, (left, right, sums, full, done))], [1])


def launch(kernel, bug):
    x = numbers(3, 128, 32, dtype="f2")
    out = np.zeros_like(x)
    kernel[(1,)](out, x, bug)
    return (out == x).all()


@pytest.mark.parametrize("kernel", [multiplying, copying, passing, feeding])
def test_the_kernels_are_right_without_a_mistake(device, kernel):
    assert launch(kernel, "none")
    assert kernel is not feeding or launch(kernel, "none, in lanes")


@pytest.mark.parametrize(
    ("kernel", "bug", "fault", "marks"),
    [
        (multiplying, "no commit", "deadlock", {"multiply", "wait"}),
        (multiplying, "early commit", "race.*no commit follows", {"multiply", "read sums"}),
        (multiplying, "no wait", "race", {"multiply", "commit", "read sums"}),
        (multiplying, "wrong phase", "race|parity", {"commit", "wait"}),
        (multiplying, "stuck phase", "race|parity", {"commit", "wait"}),
        (multiplying, "early overwrite", "race", {"multiply", "overwrite"}),
        (multiplying, "no first sums", "written", {"multiply"}),
        (copying, "no wait", "race", {"copy", "commit copy", "read copy"}),
        (copying, "early overwrite", "race", {"copy", "overwrite source"}),
        (passing, "arrival for commit", "race.*no commit follows", {"produce", "consume"}),
        (passing, "early release", "race", {"produce", "consume"}),
        (passing, "no wait for room", "race", {"produce", "consume"}),
        (passing, "no release", "deadlock", {"await room", "await sums"}),
        (feeding, "no fence", "missing proxy fence", {"hand over", "take"}),
        (feeding, "early arrival", "race", {"hand over", "take"}),
    ],
)
def test_a_mistake_is_traced_to_its_lines(device, kernel, bug, fault, marks):
    with pytest.raises(KernelFault, match=f"(?s){fault}") as caught:
        launch(kernel, bug)
    assert marks <= marks_named_in(str(caught.value), __file__), caught.value
