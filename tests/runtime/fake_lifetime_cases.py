"""What becomes of modules and of others' memory, against fake_cuda.c, in a process of its own."""

import ctypes
import gc
import time

import numpy as np
import pytest
from fake_driver_cases import FAKE, STATE, Callback, on_gpu
from runtime_support import fresh_add, fresh_put

import despina
from despina._native import runtime as native

ALL_FINISHED = 2**64 - 1


class Gpu(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_uint64)
        for name in "finished capturing_stream unloads misdeeds events blocks_unloading".split()
    ]


GPU = Gpu.in_dll(FAKE, "fake_gpu")


def launch_and_drop(stream=0, device=0, count=1):
    out = on_gpu(device)
    for _ in range(count):
        fresh_put().warmup(out, 2.0, grid=(1,))[(1,)](out, 2.0, stream=stream)
        gc.collect()


def loaded():
    return STATE.loads - GPU.unloads


@pytest.fixture(autouse=True)
def does_no_harm():
    launch_and_drop(count=3)
    yield
    GPU.finished, GPU.capturing_stream, GPU.blocks_unloading = ALL_FINISHED, 0, 0
    STATE.on_launch = Callback()
    assert GPU.misdeeds == 0


@pytest.mark.parametrize(("stream", "device"), [(0, 0), (0x70, 0), (0, 1)])
def test_dropped_kernels_are_unloaded(stream, device):
    launch_and_drop(stream, device, count=3)
    before = loaded(), GPU.events
    launch_and_drop(stream, device, count=10)
    assert (loaded(), GPU.events) == before


def test_a_kernel_that_never_ran_or_did_not_fit_is_unloaded():
    before, limit = loaded(), ctypes.c_int.in_dll(FAKE, "fake_max_threads")
    fresh_put().warmup(on_gpu(), 2.0, grid=(1,))[(1,)]
    limit.value = 16
    with pytest.raises(despina.OutOfResources):
        launch_and_drop()
    limit.value = 1024
    launch_and_drop(count=3)
    assert loaded() == before


def test_a_kernel_stays_while_it_runs():
    before = loaded()
    GPU.finished = STATE.launches
    launch_and_drop(count=6)
    assert loaded() >= before + 4
    GPU.finished = ALL_FINISHED
    launch_and_drop(count=2)
    assert loaded() == before


def test_a_kernel_waits_for_each_of_its_streams():
    out, before = on_gpu(), loaded()
    kernel = fresh_put()[(1,)](out, 2.0)
    kernel[(1,)](out, 2.0, stream=0x90)
    del kernel
    launch_and_drop(count=4)
    assert loaded() == before + 1
    survivor = fresh_put()[(1,)](out, 2.0)
    survivor[(1,)](out, 2.0, stream=0x90)
    launch_and_drop(count=3)
    assert loaded() == before + 1, "only the survivor"


def test_a_captured_kernel_stays_and_others_go_during_the_capture():
    before = loaded()
    GPU.capturing_stream = 0x80
    launch_and_drop(0x80, count=2)
    launch_and_drop(count=4)
    assert loaded() == before + 2
    GPU.capturing_stream = 0
    launch_and_drop(0x80, count=3)
    launch_and_drop(count=3)
    assert loaded() == before + 3, "and the last one in that stream, which no launch followed"


def test_a_driver_that_waits_for_the_gpu_holds_nobody_up():
    before = loaded()
    GPU.blocks_unloading = 1
    launch_and_drop(count=5)
    assert loaded() == before + 5
    GPU.blocks_unloading = 0
    deadline = time.monotonic() + 30
    while loaded() > before and time.monotonic() < deadline:
        launch_and_drop()
    assert loaded() == before


def test_launches_on_copies_leave_the_gaps_to_others():
    whole = np.zeros((4, 8), "f4")

    @Callback
    def run():
        ctypes.cast(STATE.parameters[0], ctypes.POINTER(ctypes.c_float))[8] = 5
        whole[:, 4:] = 7

    STATE.on_launch = run
    with despina.use_device("cuda"):
        fresh_put()[(1,)](whole[:, :4], 2.0)
    assert whole[1, 0] == 5 and (whole[:, 4:] == 7).all()


@pytest.mark.parametrize("size", [10, 4000])
def test_checked_mode_brings_back_few_changes_or_many(monkeypatch, size):
    monkeypatch.setenv("DESPINA_CHECK", "1")
    x = on_gpu(size=4096)
    fresh_add()[(1,)](x, x, x, size, 4096)
    expected = np.arange(4096) * np.where(np.arange(4096) < size, 2, 1)
    np.testing.assert_array_equal(x.numpy(), expected)


def test_a_snapshot_on_the_gpu_leaves_the_gaps_to_others():
    array = on_gpu(size=120)
    axes = [(2, 240), (3, 80), (4, 8), (4, 1)]
    snapshot = native.Snapshot(0, array.data_ptr(), axes)
    array.zero_()
    snapshot.restore()
    expected = np.zeros((2, 3, 20), "f4")
    expected[..., :8:2] = np.arange(120).reshape(2, 3, 20)[..., :8:2]
    np.testing.assert_array_equal(array.numpy(), expected.ravel())
