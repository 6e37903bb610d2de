"""The GPU's launch path, against fake_cuda.c. test_fake_driver.py runs these in a new process."""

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
from despina.errors import KernelFault, PTXASError, ToolError

FAKE = ctypes.CDLL(os.environ["DESPINA_LIBCUDA"])
Callback = ctypes.CFUNCTYPE(None)


class State(ctypes.Structure):
    _fields_ = [
        ("grid", ctypes.c_uint64 * 3),
        *((name, ctypes.c_uint64) for name in ("threads", "shared", "stream", "device")),
        *((name, ctypes.c_uint64) for name in ("attributes", "launches", "loads", "loaded_cubin")),
        *((name, ctypes.c_uint64) for name in ("allocations", "parameter_count")),
        ("parameters", ctypes.c_uint64 * 256),
        ("on_launch", Callback),
    ]


STATE = State.in_dll(FAKE, "fake_state")


@pytest.fixture(autouse=True)
def leaves_no_context_pushed():
    yield
    STATE.on_launch = Callback()
    assert FAKE.fake_context_depth() == 0


def on_gpu(device=0, size=64):
    return despina.to_device(np.arange(size, dtype="f4"), device)


def test_a_warm_up_has_the_driver_assemble():
    add, x = fresh_add(), on_gpu()
    misaligned = types.SimpleNamespace(dtype=x.dtype, data_ptr=lambda: 1)
    before = STATE.loads
    assert add.warmup(on_gpu(), misaligned, x, 64, grid=(1,)).target.backend == "cuda"
    warm = add.warmup(x.dtype, x.dtype, x.dtype, 64, grid=(1,))
    assert STATE.loads == before + 2
    assert add[(1,)](on_gpu(), x, x, 64) is warm
    assert STATE.loads == before + 2


def test_the_back_end_compiles_and_loads_for_a_device_by_name():
    program = fresh_put().warmup(on_gpu(), 2.0, grid=(1,)).asm.program
    before = STATE.loads
    native.kernel_for(program, "cuda:1")
    assert STATE.loads == before + 1
    assert native.unavailable_reason("cuda:1") == ""
    assert native.unavailable_reason("cuda:9") == "there is no cuda:9"


def test_amds_code_is_refused_before_hip_is_looked_for():
    source = despina.ASTSource(fresh_put(), {"out": "*fp32", "value": "fp32"})
    code = despina.compile(source, target=despina.GPUTarget("hip", "gfx90a", 64)).asm.gpu_code()
    with pytest.raises(ToolError, match="for gfx90a, but the target of GPU 0 is sm_"):
        code.kernel(False, False, b"").load(0, native.cuda.current_context(0))


def test_null_stand_ins_warm_the_gpus_kernel():
    add, x = fresh_add(), on_gpu()
    aligned = types.SimpleNamespace(dtype=x.dtype, data_ptr=lambda: 0)
    warm = add.warmup(aligned, aligned, aligned, 64, grid=(1,))
    assert add[(1,)](on_gpu(), x, x, 64) is warm


def test_a_launch_runs_what_a_tuner_compiled():
    add, arguments = fresh_add(), (on_gpu(), on_gpu(), on_gpu(), 64)
    kernels, keys, target, backend, binder = add.device_caches[0]
    named, pairs, options = binder(*arguments, min_shared_mem=60_000)
    parsed, *described = add._pack_args(backend, {}, named, pairs, options)
    made = add.compile(add.ASTSource(add, *described), target, vars(parsed))
    kernels[despina.runtime.jit.compute_cache_key(keys, pairs, options)] = made
    assert add[(1,)](*arguments, min_shared_mem=60_000) is made
    assert STATE.shared == 60_000


def test_with_no_ptxas_libraries_are_told_the_drivers_version():
    from despina.backends.nvidia.compiler import get_ptxas, ptx_get_version

    assert ptx_get_version(get_ptxas(90).version) == despina._native.nvidia.ptx_limit(90) > 0


@despina.jit
def product(out, a, b, depth, SIDE: tl.constexpr):
    square = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for step in range(depth):
        start = step * SIDE * SIDE
        total = tl.dot(tl.load(a + start + square), tl.load(b + start + square), total)
    tl.store(out + square, total)


def test_a_launch_reaches_the_driver_whole():
    @despina.jit
    def kernel(out, absent, one, count, wide, flag, scale, CONSTANT: tl.constexpr):
        tl.store(out, count + wide + flag + scale)

    out = on_gpu()
    compiled = kernel[(3, 2)](out, None, 1, -2, 2**40, True, 0.5, 9, num_warps=2)
    assert (list(STATE.grid), STATE.threads, STATE.stream) == ([3, 2, 1], 64, 0)
    half = struct.unpack("I", struct.pack("f", 0.5))[0]
    assert STATE.parameters[: STATE.parameter_count] == [out.data_ptr(), 2**32 - 2, 2**40, 1, half]
    assert (compiled.n_regs, compiled.n_spills) == (40, 2)
    compiled[(1, 1, 1)](out, None, 1, -4, 2**40, True, 0.5, 9, stream=77)
    assert (STATE.stream, STATE.parameters[1]) == (77, 2**32 - 4)


def test_a_kernel_follows_its_data_and_loads_once():
    put, loads = fresh_put(), STATE.loads
    for device in (0, 1, 0, 1):
        put[(1,)](on_gpu(device), 2.0)
        assert STATE.device == device
    assert STATE.loads == loads + 2


def test_mixed_devices_are_refused_but_pinned_memory_is_not():
    add, out = fresh_add(), on_gpu()
    with pytest.raises(ValueError, match="`x` is on the host, `out` is on cuda:0"):
        add[(1,)](out, np.zeros(64, "f4"), out, 64)
    with pytest.raises(ValueError, match="`y` is on cuda:1"):
        add[(1,)](out, out, on_gpu(1), 64)
    pinned = ctypes.POINTER(ctypes.c_float)()
    FAKE.cuMemAllocHost_v2(ctypes.byref(pinned), ctypes.c_size_t(256))
    add[(1,)](out, np.ctypeslib.as_array(pinned, (64,)), out, 64)
    assert STATE.parameters[1] == ctypes.addressof(pinned.contents)


def test_the_frameworks_stream_is_used(monkeypatch):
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


def test_large_shared_memory_is_asked_for_and_too_much_is_explained():
    out, a = on_gpu(), despina.DeviceArray(16, "f2")
    compiled = product[(1,)](out, a, a, 16, 128, num_stages=3)
    assert STATE.shared == compiled.metadata.shared > 48 * 1024
    with pytest.raises(despina.OutOfResources, match=r"(?s)shared memory.*fake_driver_cases.py:"):
        product[(1,)](out, a, a, 16, 128, num_stages=8, persistent=False)


def test_a_persistent_kernel_is_told_its_grid_and_shares_it_out_evenly():
    out, a = on_gpu(), despina.to_device(np.zeros(64, "f2"))
    for grid, programs in [((44, 3, 8), 2 * 132), ((50, 3, 2), 150), ((5, 3, 1), 15)]:
        product[grid](out, a, a, 5, 64, persistent=True)
        assert (list(STATE.grid), STATE.parameters[5:8]) == ([programs, 1, 1], list(grid))
    product[2**16, 2**15](out, a, a, 5, 64, persistent=True)
    assert (list(STATE.grid), STATE.parameter_count) == ([2**16, 2**15, 1], 4)


def test_tensor_maps_are_tried_once_on_a_card_and_avoided_where_they_fail(monkeypatch):
    trials = ctypes.c_int.in_dll(FAKE, "fake_map_trials")
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")  # The two GPUs have one name.
    for device, has_maps in [(0, True), (1, False)]:
        out, a = on_gpu(device), despina.to_device(np.zeros(64, "f2"), device)
        product[(1,)](out, a, a, 5, 64)
        before = trials.value
        kernel = product[(1,)](out, a, a, 5, 128)
        assert ("cp.async.bulk.tensor" in kernel.asm["ptx"]) == has_maps
        assert (STATE.parameter_count > 4, trials.value) == (has_maps, before)


def test_a_map_that_the_driver_refuses_is_done_without():
    @despina.jit
    def strided(out, x, stride, steps):
        tile = tl.arange(0, 64)[:, None] * stride + tl.arange(0, 64)[None, :]
        total = tl.zeros((64, 64), tl.float32)
        for step in tl.range(steps, num_stages=3):
            total += tl.load(x + step * 64 + tile)
        tl.store(out + tile, total)

    refuses = ctypes.c_int.in_dll(FAKE, "fake_refuses_maps")
    for stride, is_refused in [(160, False), (176, True), (176, False)]:
        refuses.value = is_refused
        kernel = strided[(1,)](on_gpu(), on_gpu(), stride, 5)
        assert ("cp.async.bulk" in kernel.asm["ptx"]) != is_refused
        assert STATE.parameter_count == (4 if is_refused else 6)


def test_the_drivers_refusals_are_explained():
    with pytest.raises(ValueError, match="65535"):
        fresh_put()[(1, 70000)](on_gpu(), 2.0)
    for switch, value, usual, error, message in (
        ("fake_max_threads", 16, 1024, despina.OutOfResources, "threads"),
        ("fake_refuses_ptx", 1, 0, PTXASError, "no such instruction"),
    ):
        ctypes.c_int.in_dll(FAKE, switch).value = value
        with pytest.raises(error, match=message):
            fresh_put()[(1,)](on_gpu(), 2.0)
        ctypes.c_int.in_dll(FAKE, switch).value = usual


def test_launch_attributes():
    fresh_put()[(5,)](on_gpu(), 2.0, launch_cooperative_grid=True, launch_pdl=True)
    assert (STATE.attributes, STATE.grid[0], STATE.threads) == (1 << 2 | 1 << 6, 5, 128)


@pytest.mark.skipif("PTXAS" not in os.environ, reason="needs ptxas")
def test_a_named_assembler_is_used(monkeypatch):
    put = fresh_put()
    put[(1,)](on_gpu(), 2.0)
    assert not STATE.loaded_cubin
    monkeypatch.setenv("TRITON_PTXAS_PATH", os.environ["PTXAS"])
    assert put[(1,)](on_gpu(), 2.0).asm["cubin"].startswith(b"\x7fELF")
    assert STATE.loaded_cubin
    monkeypatch.setenv("TRITON_PTXAS_PATH", "/bin/true")
    with pytest.raises(ToolError):
        put[(1,)](on_gpu(), 2.0)


@pytest.mark.skipif("PTXAS" not in os.environ, reason="needs ptxas")
def test_code_for_the_driver_is_assembled_by_an_older_ptxas_or_else_by_the_driver():
    @despina.jit
    def copy(x, TEXT: tl.constexpr):
        tl.store(x, tl.inline_asm_elementwise(TEXT, "=r,r", [tl.load(x)], tl.float32, True, 1))

    def cubin(text):
        return copy[(1,)](on_gpu(), text, ptx_version=99).asm["cubin"]

    from_the_driver = b"\x7fELF"
    assert len(cubin("mov.b32 $0, $1;")) > len(from_the_driver)
    assert cubin("future.b32 $0, $1;") == from_the_driver


def test_checked_mode_reaches_gpu_memory(monkeypatch):
    monkeypatch.setenv("DESPINA_CHECK", "1")
    x, launches = on_gpu(size=10), STATE.launches
    fresh_add()[(1,)](x, x, on_gpu(), 10)
    np.testing.assert_array_equal(x.numpy(), 2 * np.arange(10))
    with pytest.raises(KernelFault, match="out of bounds"):
        fresh_add()[(1,)](x, x, x, 11)
    assert STATE.launches == launches


def test_host_arrays_are_copied_in_and_back():
    whole, y = np.arange(8, dtype="f4"), np.ones(4, "f4")
    seen = []

    @Callback
    def run():
        out, x, y = (ctypes.cast(p, ctypes.POINTER(ctypes.c_float)) for p in STATE.parameters[:3])
        seen.extend([*STATE.parameters[:2], x[0], y[0]])
        out[0] = y[0] = 50

    STATE.on_launch, allocations = run, STATE.allocations
    with despina.use_device("cuda"):
        compiled = fresh_add()[(1,)](whole[1:], whole[3:], y, 4)
    assert seen[0] != whole[1:].ctypes.data and seen[0] % 256 == whole[1:].ctypes.data % 256
    assert [seen[1] - seen[0], *seen[2:]] == [8, 3, 1]
    assert (whole[1], y[0], STATE.allocations) == (50, 1, allocations)
    with pytest.raises(ValueError, match="on the host"):
        compiled[(1,)](whole[1:], whole[3:], y, 4)


def test_device_arrays():
    allocations = STATE.allocations
    array = despina.to_device(np.arange(6).reshape(2, 3).T)
    assert (array.shape, array.stride()) == ((3, 2), (2, 1))
    assert np.asarray(array.clone()).tolist() == [[0, 3], [1, 4], [2, 5]]
    assert not array.zero_().numpy().any()
    assert despina.to_device(np.float32(2)).numpy() == 2
    del array
    assert STATE.allocations == allocations


def test_timing_and_tuning_use_the_gpus_clock():
    put, out = fresh_put(), on_gpu()
    assert despina.testing.do_bench(lambda: [put[(1,)](out, 2.0) for _ in range(3)]) == 3
    configs = [despina.Config({}, num_warps=64), despina.Config({}, num_warps=2)]
    despina.autotune(configs, [])(put)[(1,)](out, 2.0)
    assert STATE.threads == 64


def test_memory_can_be_had_without_a_framework():
    from despina._C.libtriton import nvidia

    before = STATE.allocations
    address = nvidia.device_malloc(4)
    nvidia.copy_host_to_device(address, b"a\0bc")
    nvidia.synchronize()
    assert nvidia.copy_device_to_host(address, 4) == b"a\0bc"
    nvidia.device_free(address)
    assert STATE.allocations == before
