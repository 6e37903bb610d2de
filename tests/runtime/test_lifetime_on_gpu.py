"""Unloading kernels and sparing others' memory, with NVIDIA's own driver."""

import ctypes
import gc
import threading
from ctypes import byref, c_size_t, c_void_p

import numpy as np
import pytest
from runtime_support import fresh_put, python

import despina
import despina.language as tl
from despina._native import runtime as native

pytestmark = pytest.mark.skipif(
    bool(despina.runtime.available_devices()["cuda"] or native.cuda.target(0).startswith("gfx")),
    reason="needs an NVIDIA GPU",
)
NON_BLOCKING, CAPTURE_GLOBALLY = 1, 0


def call(name, *arguments):
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments) == 0, name


def new_stream():
    stream = c_void_p()
    call("cuStreamCreate", byref(stream), NON_BLOCKING)
    return stream


@pytest.fixture(autouse=True)
def context():
    call("cuCtxPushCurrent_v2", c_void_p(native.cuda.current_context(0)))
    yield
    call("cuCtxPopCurrent_v2", byref(c_void_p()))


def launch_and_drop(out, stream, count=1, make=fresh_put):
    for _ in range(count):
        make().warmup(out, 2.0, grid=(1,))[(1,)](out, 2.0, stream=stream.value)
        gc.collect()


def long_kernel():
    @despina.jit
    def churn(out, value):
        for step in tl.static_range(500):
            value = tl.sin(value + step)
        tl.store(out, value)

    return churn


def free_bytes():
    free = c_size_t()
    call("cuMemGetInfo_v2", byref(free), byref(c_size_t()))
    return free.value


def test_the_gpus_memory_holds_steady():
    out, stream = despina.DeviceArray(1, "f4"), new_stream()
    launch_and_drop(out, stream, 10, long_kernel)
    before = free_bytes()
    launch_and_drop(out, stream, 150, long_kernel)
    assert before - free_bytes() <= 4 << 20


@pytest.mark.parametrize("on_another_thread", [False, True])
def test_a_graph_outlives_its_kernel_and_unloading_spares_its_capture(on_another_thread):
    out, other = despina.to_device(np.zeros(1, "f4")), despina.DeviceArray(1, "f4")
    stream, beside, graph, runnable = new_stream(), new_stream(), c_void_p(), c_void_p()
    launch_and_drop(other, beside, 3)
    call("cuStreamBeginCapture_v2", stream, CAPTURE_GLOBALLY)
    launch_and_drop(out, stream)
    if on_another_thread:
        thread = threading.Thread(target=launch_and_drop, args=(other, beside, 5))
        thread.start()
        thread.join()
    else:
        launch_and_drop(other, beside, 5)
    call("cuStreamEndCapture", stream, byref(graph))
    launch_and_drop(other, stream, 5)
    call("cuGraphInstantiateWithFlags", byref(runnable), graph, ctypes.c_uint64(0))
    launch_and_drop(other, stream, 5)
    assert out.numpy() == 0
    call("cuGraphLaunch", runnable, stream)
    assert out.numpy() == 2


def drop_kernels_while_one_waits():
    def fresh_wait():
        @despina.jit
        def wait(out, flag):
            while tl.load(flag, volatile=True) == 0:
                pass
            tl.store(out, 3.0)

        return wait

    out, other = despina.DeviceArray(1, "f4"), despina.DeviceArray(1, "f4")
    call("cuCtxPushCurrent_v2", c_void_p(native.cuda.current_context(0)))
    pinned, stream, beside = ctypes.POINTER(ctypes.c_int)(), new_stream(), new_stream()
    call("cuMemAllocHost_v2", byref(pinned), c_size_t(4))
    flag = np.ctypeslib.as_array(pinned, (1,))
    flag[0] = 0
    survivor, doomed = (fresh_put()[(1,)](other, 2.0) for _ in range(2))
    fresh_wait().warmup(out, flag, grid=(1,))[(1,)](out, flag, stream=stream.value)
    del doomed
    gc.collect()
    for into in (beside.value, stream.value):
        survivor[(1,)](other, 2.0, stream=into)
    flag[0] = 1
    launch_and_drop(other, beside, 3)
    assert out.numpy() == 3


def test_dropping_kernels_does_not_wait_for_one_that_waits_for_the_host():
    python("-c", "import test_lifetime_on_gpu as t; t.drop_kernels_while_one_waits()")


def test_a_snapshot_leaves_the_gaps_to_others():
    values = np.arange(6000, dtype="f4").reshape(2, 300, 10)
    array = despina.to_device(values)
    snapshot = native.Snapshot(0, array.data_ptr(), [(2, 12000), (300, 40), (3, 12), (4, 1)])
    array.zero_()
    snapshot.restore()
    np.testing.assert_array_equal(array.numpy(), values * np.isin(np.arange(10), (0, 3, 6)))
