"""Exported functions that take descriptors or use clusters, called on the executor or on a card."""

import ctypes
import os
import shutil
import subprocess

import numpy as np
import pytest
from gluon_support import ROWS, described, fetched, numbers

import despina
import despina.language as tl
from despina import devices
from despina.compiler import ASTSource
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia.hopper import tma
from despina.export import ExportError, Variant, export
from despina.export.recording import recording
from despina.runtime import to_device

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@gluon.jit
def add_blocks(out, source, rows):
    array = tma.make_tensor_descriptor(out, [rows, 32], [32, 1], [16, 32], source.layout)
    corner = [16 * gl.program_id(0), 0]
    block = fetched(source, corner)
    block.store(2 * block.load(ROWS))
    tma.async_atomic_add(array, corner, block)
    tma.store_wait(0)


def built(folder):
    flags = ["-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-pthread"]
    if driver := os.environ.get("DESPINA_LIBCUDA"):
        flags.append(f"-Wl,-rpath,{os.path.dirname(driver)}")
    subprocess.run(["cc", *flags, "ops.c", "-ldl", "-o", "ops.so"], cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "ops.so"))


def recorded():
    with recording() as variants:
        add_blocks[(1,)](numbers(16, 32), described(numbers(16, 32), [16, 32]), 16)
    return variants


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_kernel_that_uses_tma(hopper, tmp_path):
    grid = {"add_blocks": "cdiv(source_shape0, 16)"}
    export(recorded(), [devices.target_of(devices.HOST)], grid, tmp_path / "ops")
    prototype = (
        "int ops_add_blocks(void* stream, float* out, const float* source, int32_t source_shape0, "
        "int32_t source_shape1, int64_t source_stride0, int32_t rows);"
    )
    assert prototype in (tmp_path / "ops.h").read_text()
    ops, x = built(tmp_path), numbers(40, 48)
    out, source = to_device(np.ones((40, 32), "f4")), to_device(x)

    def call(stride, rows):
        pointers = map(ctypes.c_void_p, (0, out.data_ptr(), source.data_ptr()))
        return ops.ops_add_blocks(*pointers, 40, 30, ctypes.c_int64(stride), rows)

    assert (call(48, 37), call(47, 37), call(48, 0)) == (0, -1, -1)
    expected = np.ones((40, 32), "f4")
    expected[:37, :30] += 2 * x[:37, :30]
    assert (out.numpy() == expected).all()


@despina.jit
def tall_product(a, b, out, k):
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None], tl.arange(0, 128)
    total = tl.zeros([128, 128], tl.float32)
    for start in range(0, k, 64):
        inner = start + tl.arange(0, 64)
        total += tl.dot(tl.load(a + rows * k + inner), tl.load(b + inner[:, None] * 128 + columns))
    tl.store(out + rows * 128 + columns, total)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("option", ["num_ctas", "multicast"])
def test_a_kernel_with_clusters(hopper, tmp_path, option):
    a, b = numbers(256, 128, dtype="f2"), numbers(128, 128, dtype="f2")
    arrays = [to_device(each) for each in (a, b, np.zeros((256, 128), "f4"))]
    with recording() as variants:
        tall_product[(1,)](*arrays, 128, persistent=False, **{option: 2})
    export(variants, [devices.target_of(devices.HOST)], {"tall_product": "2"}, tmp_path / "ops")
    pointers = [ctypes.c_void_p(each.data_ptr()) for each in arrays]
    assert built(tmp_path).ops_tall_product(None, *pointers, 128) == 0
    assert (arrays[2].numpy() == a.astype("f4") @ b).all()


@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
def test_gluon_is_not_for_the_cpu(device, tmp_path):
    with pytest.raises(ExportError, match="written in Gluon"):
        export(recorded(), [devices.CPU_TARGET], {}, tmp_path / "ops")


@despina.jit
def negate(array):
    array.store([0], -array.load([0]))


@pytest.mark.skipif(bool(devices.why_unavailable("cpu")), reason="needs LLVM")
def test_the_tile_language_takes_descriptors_too(tmp_path):
    variant = Variant(ASTSource(negate, {"array": "tensordesc<fp32[8]>"}))
    export([variant], [devices.CPU_TARGET], {"negate": "1"}, tmp_path / "ops")
    x = np.ones(8, "f4")
    assert built(tmp_path).ops_negate(ctypes.c_void_p(x.ctypes.data), 5) == 0
    assert x.tolist() == [-1] * 5 + [1] * 3
