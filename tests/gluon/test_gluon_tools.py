"""All that takes a kernel takes one in Gluon."""

import importlib
import re

import numpy as np
import pytest
from gluon_support import COLUMNS, PLAIN, ROWS, counting, places

import despina
from despina.compiler import ASTSource, GPUTarget
from despina.errors import CompilationError, KernelFault
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia import blackwell
from despina.experimental.gluon.language.nvidia.ampere import async_copy
from despina.experimental.gluon.nvidia.hopper import TensorDescriptor
from despina.runtime.jit import mangle_type
from tests.runtime.runtime_support import python

HOPPER = GPUTarget("cuda", 90, 32)

KERNELS = """
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

@gluon.jit
def reverse(x, BLOCK: gl.constexpr):
    at = gl.arange(0, BLOCK, gl.BlockedLayout([1], [32], [4], [0]))
    tile = gl.allocate_shared_memory(gl.float32, [BLOCK], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    tile.store(gl.load(x + at))
    gl.store(x + at, tile.gather(BLOCK - 1 - at, 0))
"""


@gluon.jit
def transpose(out, x, layout: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.int32, [32, 32], layout)
    tile.store(gl.load(x + places(32, 32, ROWS)))
    columns: gl.constexpr = gl.BlockedLayout([1, 1], [32, 1], [1, 4], [0, 1])
    turned = tile.load(columns).T
    gl.store(out + places(32, 32, turned.type.layout), turned)


def test_every_device_of_the_host_runs_it(device):
    if device.startswith("gfx"):
        pytest.skip("Gluon's tests are written for NVIDIA's GPUs")
    x, out = counting(32, 32), np.zeros((32, 32), "i4")
    transpose[(1,)](out, x, PLAIN)
    assert (out == x.T).all()


@pytest.mark.parametrize(
    ("layout", "verdict"),
    [
        (PLAIN.value, "32-way bank conflicts"),
        (gl.SwizzledSharedLayout(4, 1, 8, [1, 0]), "4-way bank conflicts"),
        (gl.SwizzledSharedLayout(1, 1, 32, [1, 0]), "no bank conflicts"),
        (gl.PaddedSharedLayout.with_identity_for([[32, 1]], [32, 32], [1, 0]), "no bank conflicts"),
    ],
)
def test_explain_gives_bank_conflicts_by_line(layout, verdict):
    source = ASTSource(transpose, {"out": "*i32", "x": "*i32"}, {"layout": layout})
    text = despina.compile(source, HOPPER).explain()
    assert re.search(rf"tile.load\(columns\).T\n +shared load.*: {verdict}", text), text


@gluon.jit
def double(x, WARPS: gl.constexpr):
    at = gl.arange(0, 256, gl.BlockedLayout([1], [32], [WARPS], [0]))
    gl.store(x + at, 2 * gl.load(x + at))


def test_it_is_tuned(ampere):
    configs = [despina.Config({"WARPS": count}, num_warps=count) for count in (1, 8)]
    tuned = despina.autotune(configs, [], restore_value=["x"])(double)
    x = counting(256)
    tuned[(1,)](x)
    assert (x == 2 * counting(256)).all() and tuned.best_config in configs


@gluon.jit
def copy_through(out, x, STAGES: gl.constexpr):
    at = gl.arange(0, 256, gl.BlockedLayout([1], [32], [4], [0]))
    tiles = gl.allocate_shared_memory(
        gl.int32, [STAGES, 256], gl.SwizzledSharedLayout(1, 1, 1, [0])
    )
    tiles.index(1).store(gl.load(x + at))
    gl.store(out + at, tiles.index(1).load(at.type.layout))


def test_tuning_skips_an_allocation_that_no_gpu_has_room_for(ampere):
    configs = [despina.Config({"STAGES": count}) for count in (4096, 2)]
    tuned, out = despina.autotune(configs, [])(copy_through), np.zeros(256, "i4")
    tuned[(1,)](out, counting(256))
    assert (out == counting(256)).all() and tuned.best_config is configs[1]
    with pytest.raises(despina.OutOfResources, match=r"shared int32\[4096, 256\]"):
        copy_through[(1,)](out, counting(256), 4096)


def test_the_command_line_takes_it(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)

    def run(command, *rest, status=0):
        return python("-m", "despina", command, *rest, "-t", "sm_90", cwd=tmp_path, status=status)

    reverse = "kernels.py:reverse", "-s", "*fp32,128"
    assert "ld.shared" in run("compile", *reverse).stdout
    assert "no bank conflicts" in run("explain", *reverse).stdout
    run("export", *reverse, "-o", "ops")
    assert "ld.shared" in (tmp_path / "ops.c").read_text()


def test_the_host_makes_descriptors():
    assert gluon.nvidia.hopper.TensorDescriptor is TensorDescriptor
    array = np.zeros((32, 64), "f2")
    layout = gl.NVMMASharedLayout.get_default_for([8, 64], gl.float16)
    descriptor = TensorDescriptor.from_tensor(array, [8, 64], layout)
    assert layout == gl.NVMMASharedLayout(128, 16)
    assert mangle_type(descriptor) == f"tensordesc<fp16[8, 64],{layout!r}>"
    with pytest.raises(ValueError, match="32 bits cannot have"):
        TensorDescriptor.from_tensor(array.astype("f4"), [8, 64], layout)
    with pytest.raises(ValueError, match="must be positive"):
        TensorDescriptor(array, (32, 64), (64, 1), [8, 0], layout)


@gluon.jit
def use_tensor_memory(x):
    blackwell.allocate_tensor_memory(gl.float32, [128, 128], COLUMNS)


@despina.jit
def in_the_tile_language(x):
    gl.arange(0, 32, ROWS)


def test_what_is_missing_can_be_imported_but_not_used():
    for name in ("language.nvidia.blackwell.tma", "language.amd.cdna4", "nvidia.blackwell"):
        importlib.import_module(f"despina.experimental.gluon.{name}")
    with pytest.raises(CompilationError, match="needs NVIDIA's sm_100.*DESPINA_SIMULATE"):
        use_tensor_memory[(1,)](counting(1))
    with pytest.raises(CompilationError, match=r"decorate the kernel with @gluon\.jit"):
        in_the_tile_language[(1,)](counting(1))


@gluon.jit
def read_too_soon(x, WAITS: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.int32, [32, 32], PLAIN)
    async_copy.async_load(tile, x + places(32, 32, ROWS))
    async_copy.commit_group()
    async_copy.wait_group(0 if WAITS else 1)
    gl.store(x + places(32, 32, ROWS), tile.load(ROWS) + 1)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_consan_sends_a_gpus_launch_to_the_simulator(ampere, monkeypatch):
    monkeypatch.setenv("TRITON_INSTRUMENTATION_MODE", "consan")
    x = despina.runtime.to_device(counting(32, 32))
    read_too_soon[(1,)](x, True)
    assert (x.numpy() == counting(32, 32) + 1).all()
    with pytest.raises(KernelFault, match="race in shared memory"):
        read_too_soon[(1,)](x, False)


@gluon.jit
def read_unwritten(out):
    tile = gl.allocate_shared_memory(gl.float32, [32, 32], PLAIN)
    gl.store(out + places(32, 32, ROWS), tile.load(ROWS))


@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
def test_under_consan_shared_memory_starts_as_nan(device):
    out = np.zeros(1024, "f4")
    with pytest.raises(KernelFault, match="unwritten"):
        read_unwritten[(1,)](out)
    read_unwritten[(1,)](out, instrumentation_mode="consan")
    assert np.isnan(out).all()
