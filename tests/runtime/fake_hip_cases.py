"""AMD's launch path, against fake_hip.c. test_fake_driver.py runs these in a new process."""

import ctypes
import os
import struct
import sys
import types

import numpy as np
import pytest
from runtime_support import fresh_add, fresh_put

import despina
import despina.language as tl
from despina._native import runtime as native
from despina.compiler import ASTSource, GPUTarget
from despina.errors import KernelFault, ToolError

FAKE = ctypes.CDLL(os.environ["TRITON_LIBHIP_PATH"])
Callback = ctypes.CFUNCTYPE(None)


class State(ctypes.Structure):
    _fields_ = [
        ("grid", ctypes.c_uint64 * 3),
        *((name, ctypes.c_uint64) for name in ("threads", "shared", "stream", "device")),
        *((name, ctypes.c_uint64) for name in ("cooperative", "launches", "last_error")),
        *((name, ctypes.c_uint64) for name in ("image", "image_size")),
        ("parameters", ctypes.POINTER(ctypes.c_void_p)),
        ("on_launch", Callback),
        ("first_processor", ctypes.c_char_p),
    ]


STATE = State.in_dll(FAKE, "fake_state")


@pytest.fixture(autouse=True)
def leaves_the_first_device_current():
    yield
    STATE.on_launch = Callback()
    current = ctypes.c_int()
    FAKE.hipGetDevice(ctypes.byref(current))
    assert current.value == 0


def on_gpu(device=0, size=64):
    return despina.to_device(np.arange(size, dtype="f4"), device)


def test_a_launch_reaches_the_runtime_whole():
    @despina.jit
    def kernel(out, absent, count, wide, flag, scale, CONSTANT: tl.constexpr):
        tl.store(out, count + wide + flag + scale + tl.sum(tl.load(out + tl.arange(0, 256))))

    seen = []

    @Callback
    def read_parameters():
        for position, form in enumerate("Qiq?f"):
            data = ctypes.string_at(STATE.parameters[position], struct.calcsize(form))
            seen.extend(struct.unpack(form, data))

    out, STATE.on_launch = on_gpu(size=256), read_parameters
    compiled = kernel[(3, 2)](out, None, -2, 2**40, True, 0.5, 9, num_warps=2)
    assert (list(STATE.grid), STATE.threads, STATE.shared) == ([3, 2, 1], 128, 0)
    assert seen == [out.data_ptr(), -2, 2**40, True, 0.5]
    assert ctypes.string_at(STATE.image, STATE.image_size) == compiled.asm["hsaco"]
    assert (compiled.n_regs, compiled.n_spills) == (40, 2)
    assert compiled.metadata.target == GPUTarget("hip", "gfx90a", 64)


def test_each_device_gets_code_for_its_own_processor():
    put = fresh_put()
    for device, threads in ((0, 256), (1, 128), (0, 256)):
        put[(1,)](on_gpu(device), 2.0)
        assert (STATE.device, STATE.threads) == (device, threads)


@pytest.mark.parametrize("target", [GPUTarget("hip", "gfx942", 64), GPUTarget("cuda", 90, 32)])
def test_code_for_another_gpu_is_refused(target):
    source = ASTSource(fresh_put(), {"out": "*fp32", "value": "fp32"})
    with pytest.raises(ToolError, match="but the target of GPU 0 is gfx90a"):
        despina.compile(source, target=target)[(1, 1, 1)](on_gpu(), 2.0)


def test_the_back_end_compiles_and_loads_for_a_device_by_name():
    program = fresh_put().warmup(on_gpu(), 2.0, grid=(1,)).asm.program
    # The stand-in refuses an object for any processor but the device's own.
    for name in ("cuda", "cuda:1"):
        assert isinstance(native.kernel_for(program, name), native.Kernel)
    assert native.unavailable_reason("cuda:2") == "there is no cuda:2"


def test_pytorchs_device_and_stream_are_used(monkeypatch):
    class Tensor:
        dtype, device = np.dtype("f4"), types.SimpleNamespace(type="cuda")
        data_ptr, shape = on_gpu(1).data_ptr, (64,)

        def get_device(self):
            return 1

        def element_size(self):
            return 4

        def stride(self):
            return (1,)

        def untyped_storage(self):
            return types.SimpleNamespace(data_ptr=self.data_ptr, nbytes=lambda: 256)

    streams = types.SimpleNamespace(_cuda_getCurrentRawStream=lambda device: 1000 + device)
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(Tensor=Tensor, _C=streams))
    fresh_put()[(1,)](Tensor(), 2.0)
    assert (STATE.device, STATE.stream) == (1, 1001)


def test_mixed_devices_are_refused_and_leave_no_error_behind():
    add, out = fresh_add(), on_gpu()
    with pytest.raises(ValueError, match="`x` is on the host"):
        add[(1,)](out, np.zeros(64, "f4"), out, 64)
    with pytest.raises(ValueError, match="`y` is on cuda:1"):
        add[(1,)](out, out, on_gpu(1), 64)
    assert STATE.last_error == 0


def test_a_grid_whose_threads_cannot_be_counted_is_refused():
    with pytest.raises(ValueError, match=r"fewer than 2\^32 threads"):
        fresh_put()[(2**24,)](on_gpu(), 2.0)


@pytest.mark.parametrize("together", [False, True])
def test_launch_attributes(together):
    fresh_put()[(5,)](on_gpu(), 2.0, launch_cooperative_grid=together, launch_pdl=True)
    assert (STATE.cooperative, STATE.grid[0]) == (together, 5)


def test_checked_mode_reaches_gpu_memory(monkeypatch):
    monkeypatch.setenv("DESPINA_CHECK", "1")
    x = on_gpu(size=10)
    fresh_add()[(1,)](x, x, on_gpu(), 10)
    np.testing.assert_array_equal(x.numpy(), 2 * np.arange(10))
    with pytest.raises(KernelFault, match="out of bounds"):
        fresh_add()[(1,)](x, x, x, 11)


def test_timing_and_tuning_use_the_gpus_clock():
    put, out = fresh_put(), on_gpu()
    assert despina.testing.do_bench(lambda: [put[(1,)](out, 2.0) for _ in range(3)]) == 3
    configs = [despina.Config({}, num_warps=32), despina.Config({"waves_per_eu": 2}, num_warps=2)]
    despina.autotune(configs, [])(put)[(1,)](out, 2.0)
    assert STATE.threads == 128


def test_the_devices_properties():
    from despina.runtime import driver

    assert driver.active.get_current_target() == GPUTarget("hip", "gfx90a", 64)
    assert driver.active.utils.get_device_properties(1) == {
        "max_shared_mem": 65536,
        "max_num_regs": 131072,
        "multiprocessor_count": 104,
        "warpSize": 32,
        "sm_clock_rate": 1700000,
        "mem_clock_rate": 1600000,
        "mem_bus_width": 4096,
    }
