"""Gluon kernels under torch.compile. test_inductor.py runs these under `despina run`."""

import warnings

import pytest
import torch
import triton
from torch._inductor import config
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import mbarrier, tma
from triton.experimental.gluon.nvidia.hopper import TensorDescriptor

PLACE = "cuda" if torch.cuda.is_available() else "cpu"
config.cpu_backend = "triton"


@pytest.fixture(autouse=True)
def fresh_start():
    torch._dynamo.reset()


@gluon.jit
def places(BLOCK: gl.constexpr):
    return gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, gl.BlockedLayout([1], [32], [8], [0]))


def adder(factor):
    FACTOR = gl.constexpr(factor)

    @gluon.jit
    def add(total, x, n, BLOCK: gl.constexpr):
        at = places(BLOCK)
        gl.store(total + at, gl.load(total + at, at < n) + FACTOR * gl.load(x + at, at < n), at < n)

    return add


def add_to_sine(kernel, x, **choices):
    total, n = x.sin(), x.numel()
    kernel[lambda named: (triton.cdiv(n, named["BLOCK"]),)](total, x, n, **choices)
    return total + 1


def test_a_launch_is_part_of_the_graph():
    for factor in (2, 3):
        torch._dynamo.reset()
        kernel = adder(factor)
        compiled = torch.compile(add_to_sine, fullgraph=True)
        for n in (300, 777):
            x = torch.randn(n, device=PLACE)
            result = compiled(kernel, x, BLOCK=256, num_warps=8)
            torch.testing.assert_close(result, x.sin() + factor * x + 1)
            assert x._version == 0


def test_tuning_leaves_no_marks():
    configs = [triton.Config({"BLOCK": block}, num_warps=8) for block in (256, 512)]
    kernel, x = triton.autotune(configs, ["n"])(adder(2)), torch.randn(1000, device=PLACE)
    result = torch.compile(add_to_sine, fullgraph=True)(kernel, x)
    torch.testing.assert_close(result, x.sin() + 2 * x + 1)


@gluon.jit
def copy_block(out, source, layout: gl.constexpr):
    block = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    mbarrier.expect(landed, source.nbytes_per_cta)
    tma.async_load(source, [0], landed, block)
    mbarrier.wait(landed, 0)
    gl.store(out + gl.arange(0, 128, layout), block.load(layout))


def test_descriptors_and_layouts_are_arguments():
    if PLACE == "cuda" and torch.cuda.get_device_capability() < (9, 0):
        pytest.skip("needs sm_90 or later")

    def first_block(x):
        out = torch.empty(128, device=PLACE)
        source = TensorDescriptor.from_tensor(x.cos(), [128], gl.NVMMASharedLayout(0, 32, 1))
        copy_block[(1,)](out, source, gl.BlockedLayout([1], [32], [4], [0]))
        return 2 * out

    x = torch.randn(256, device=PLACE)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Dynamo does not know")
        torch.testing.assert_close(torch.compile(first_block)(x), 2 * x[:128].cos())
