"""Every matrix instruction and conversion, in the simulator, in the emulator and through LLVM."""

import re

import ml_dtypes
import numpy as np
import pytest
from amd_emulator import assembled, emulate_when_loading
from amd_products import INSTRUCTIONS, factors, kernels, scaled_factors
from thread_ir import Kernel

import despina
import despina.language as tl
from despina._native import amd
from despina.errors import CompilationError
from tests.kernels import test_fnuz_floats as floats

product, scaled = kernels(despina.jit, tl)
for_every_instruction = pytest.mark.parametrize(
    ("processor", "a_type", "b_type", "side", "depth"), INSTRUCTIONS
)


@pytest.fixture(params=["simulated", "emulated"])
def engine(request, monkeypatch):
    if request.param == "emulated":
        emulate_when_loading(monkeypatch)


def check_product(processor, a_type, b_type, side, depth):
    step = max(depth, 16) if side == 16 else max(2 * depth, 16)
    # A longer K would get the next instruction.
    step = depth if depth >= 16 and processor == "gfx950" else step
    a, b, c, expected = factors(a_type, b_type, side, 2 * step + 16)
    with despina.use_device(processor):
        kernel = product[(1,)](a, b, c, a.shape[1], side, step, num_warps=1)
    assert (c == expected).all()
    return kernel


@pytest.mark.usefixtures("engine")
@for_every_instruction
def test_products(processor, a_type, b_type, side, depth):
    check_product(processor, a_type, b_type, side, depth)


@for_every_instruction
def test_llvm_takes_each_instruction(processor, a_type, b_type, side, depth):
    kernel = check_product(processor, a_type, b_type, side, depth)
    assembled(kernel.asm.gpu_code())
    assert re.search(rf"v_(mfma|wmma)_[fi]\d\d_{side}x{side}x{depth}", kernel.asm["amdgcn"])
    assert f" {side}x{side}x{depth}" in kernel.explain().split("v_")[1]


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("formats", [("e4m3", "e2m1"), ("e2m1", "e2m1"), ("e5m2", "e4m3")])
@pytest.mark.parametrize(
    ("side", "depth", "warps", "shape"),
    [(64, 256, 4, "32x32x64"), (32, 256, 4, "16x16x128"), (16, 64, 2, "32x32x64")],
)
def test_scaled_products(formats, side, depth, warps, shape):
    *arrays, expected = scaled_factors(*formats, side, depth)
    arrays[2][3, 1] = 255
    expected[3] = np.nan
    with despina.use_device("gfx950"):
        kernel = scaled[(1,)](*arrays, side, depth, *formats, num_warps=warps)
    np.testing.assert_array_equal(arrays[-1], expected)
    assert f"mfma.scale.f32.{shape}" in kernel.asm["llir"]


@pytest.mark.parametrize("scale", [0, 1])
def test_constant_scales_stay_in_registers(scale):
    @despina.jit
    def constantly_scaled(a, c, SCALE: tl.constexpr):
        i = tl.arange(0, 64)
        x, scales = tl.load(a + i[:, None] * 64 + i), tl.full([64, 2], SCALE, tl.uint8)
        tl.store(c + i[:, None] * 64 + i, tl.dot_scaled(x, scales, "e4m3", x, scales, "e4m3"))

    c = np.ones((64, 64), np.float32)
    with despina.use_device("gfx950"):
        kernel = constantly_scaled[(1,)](np.full((64, 64), 0x38, np.uint8), c, scale)
    assert not c.any()
    assembled(kernel.asm.gpu_code())
    for line in re.findall(r"v_mfma.*f8f6f4.*", kernel.asm["amdgcn"]):
        assert re.match(r"v_mfma_scale\S* (\S+, ){4}v\d+, v\d+", line)


@pytest.mark.parametrize("processor", ["gfx950", "gfx1100", "gfx1201"])
def test_sums_are_stored_from_where_they_are(processor):
    a, b, c, expected = factors("fp16", "fp16", 256, 16)
    with despina.use_device(processor):
        kernel = product[(1,)](a, b, c, 16, 256, 16, num_warps=16)
    assert (c == expected).all() and "exchange" not in kernel.asm["threads"]


def test_an_instruction_of_another_family_is_refused():
    k = Kernel({}, threads=64)
    k.many("wave.mma", ["i32"] * 4, *[k.thread] * 8, at=["i8", "i8", 8])
    with pytest.raises(CompilationError, match="gfx90a has no 16x16x32 matrix instruction on i8"):
        amd.source(k.function(), "gfx90a")


@pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")
@pytest.mark.parametrize("processor", ["gfx90a", "gfx942", "gfx950", "gfx1201"])
@pytest.mark.parametrize("narrow", [*floats.FNUZ, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_conversions(processor, narrow, monkeypatch):
    emulate_when_loading(monkeypatch)
    with despina.use_device(processor):
        for wide in (np.float16, np.float32):
            floats.check_widening(narrow, wide)
        floats.check_narrowing(narrow, np.float32)


@pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")
def test_rounding_to_bf16(monkeypatch):
    emulate_when_loading(monkeypatch)
    values = (
        np.arange(0, 2**32, 2**20, np.uint32)
        + np.uint32(2**15) * (np.arange(4096, dtype=np.uint32) % 4)
    ).view(np.float32)
    with despina.use_device("gfx950"):
        floats.assert_same(
            floats.converted(values, ml_dtypes.bfloat16), values.astype(ml_dtypes.bfloat16)
        )
