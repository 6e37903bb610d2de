"""Each element is in the lane where AMD's manuals, and Triton, put it."""

import importlib
import random

import numpy as np
import pytest
from gluon_amd_support import lanes, on
from gluon_support import counting, places

from despina.errors import CompilationError
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.amd import AMDMFMALayout, AMDWMMALayout

LANE = "v_mbcnt_lo_u32_b32 $0, -1, 0\nv_mbcnt_hi_u32_b32 $0, -1, $0"
MFMA_32 = AMDMFMALayout(3, [32, 32, 8], False, [1, 1])


@gluon.jit
def owners(out, LAYOUT: gl.constexpr, CODE: gl.constexpr):
    at = places(32, 32, LAYOUT)
    gl.store(out + at, gl.inline_asm_elementwise(CODE, "=&v,v", [at], gl.int32, True, 1))


@pytest.mark.parametrize(
    ("device", "layout", "lane_of"),
    [
        ("gfx942", MFMA_32, lambda i, j: i // 4 % 2 * 32 + j),
        ("gfx942", gl.DotOperandLayout(0, MFMA_32, 4), lambda i, k: k // 4 % 2 * 32 + i),
        (
            "gfx950",
            AMDMFMALayout(4, [16, 16, 32], True, [1, 1]),
            lambda i, j: j // 4 % 4 * 16 + i % 16,
        ),
        (
            "gfx90a",
            AMDMFMALayout(2, [16, 16, 4], False, [1, 1], 64),
            lambda i, j: i % 4 * 16 + j % 16,
        ),
        ("gfx1100", AMDWMMALayout(1, False, []), lambda i, j: i % 2 * 16 + j % 16),
        ("gfx1201", AMDWMMALayout(2, False, []), lambda i, j: i // 8 % 2 * 16 + j % 16),
    ],
    indirect=["device"],
)
def test_lanes_in_a_kernel(device, layout, lane_of):
    out = np.zeros((32, 32), "i4")
    owners[(1,)](out, layout, LANE, num_warps=1)
    assert (out == np.fromfunction(lane_of, (32, 32), dtype=int)).all()


@pytest.mark.parametrize(
    ("device", "layout", "complaint"),
    [
        ("gfx1201", MFMA_32, "1 warps of 64 threads, but this code runs on 1 warps of 32"),
        ("gfx1201", AMDWMMALayout(3, True, []), "for gfx1250, which Despina does not support"),
    ],
    indirect=["device"],
)
def test_layouts_of_other_processors(device, layout, complaint):
    with pytest.raises(CompilationError, match=complaint):
        owners[(1,)](np.zeros((32, 32), "i4"), layout, LANE, num_warps=1)


@gluon.jit
def slicing(x, out, SHAPE: gl.constexpr, OFFSETS: gl.constexpr):
    layout: gl.constexpr = gl.amd.AMDMFMALayout(4, [16, 16, 32], True, [1, 2])
    part = gl.amd.slice(gl.load(x + places(64, 128, layout)), SHAPE, OFFSETS)
    gl.store(out + places(SHAPE[0], SHAPE[1], layout), gl.cast(part, gl.int32))


@on("gfx950")
@pytest.mark.parametrize(("shape", "offsets"), [((16, 128), (48, 0)), ((32, 64), (16, 32))])
def test_slices_stay_in_registers(device, shape, offsets):
    x, out = counting(64, 128), np.zeros(shape, "i4")
    kernel = slicing[(1,)](x, out, shape, offsets, num_warps=2)
    assert (out == x[offsets[0] :, offsets[1] :][: shape[0], : shape[1]]).all()
    assert kernel.metadata.shared == 0


@gluon.jit
def gathering(x, indices, out, SOURCE: gl.constexpr, LAYOUT: gl.constexpr, AXIS: gl.constexpr):
    at = places(16, 32, LAYOUT)
    gl.store(out + at, gl.gather(gl.load(x + places(16, 32, SOURCE)), gl.load(indices + at), AXIS))


@on("gfx950", "sm_80")
@pytest.mark.parametrize("dtype", ["i1", "f8"])
@pytest.mark.parametrize(
    ("runs", "other_runs", "axis", "shuffles"),
    [
        ([1, 1], [1, 1], 1, True),
        ([1, 2], [1, 1], 1, None),
        ([1, 1], [2, 1], 1, None),
        ([1, 1], [1, 1], 0, False),
    ],
)
def test_a_gather_within_warps_takes_no_shared_memory(
    device, dtype, runs, other_runs, axis, shuffles
):
    threads = [lanes() // 16, 16]
    source, layout = (
        gl.BlockedLayout(each, threads, [2, 1], [1, 0]) for each in (runs, other_runs)
    )
    x, out = counting(16, 32, dtype=dtype), np.zeros((16, 32), dtype)
    indices = np.random.default_rng(0).integers(0, x.shape[axis], x.shape, "i4")
    kernel = gathering[(1,)](x, indices, out, source, layout, axis, num_warps=2)
    assert (out == np.take_along_axis(x, indices, axis)).all()
    assert shuffles in (None, kernel.metadata.shared == 0)


def test_the_modules_of_gfx1250_import():
    for name in ("language.amd.gfx1250.tdm", "language.amd.cdna5", "amd.gfx1250"):
        module = importlib.import_module(f"despina.experimental.gluon.{name}")
        with pytest.raises(NotImplementedError, match="gfx1250"):
            module.async_load()


# ---- Beside Triton ----


@pytest.fixture(scope="module")
def theirs():
    triton = pytest.importorskip("triton", "3.9")
    if not hasattr(triton, "_C") or "despina" in triton.jit.__module__:
        pytest.skip("Triton itself is not installed")
    return importlib.import_module("triton.experimental.gluon.language")


def shared_out(draw, bits, rank):
    axes = draw.choices(range(rank), k=draw.randrange(bits))
    return [1 << axes.count(axis) for axis in range(rank)]


def any_mfma(language, draw, rank, sizes=([32, 32], [16, 16], [64, 4], [4, 64])):
    size = draw.choice(sizes)
    transposed = draw.random() < 0.5 or size[0] == 64
    bits = draw.choice([32, 64]) if size[0] == 16 else 32
    warps, tiles = shared_out(draw, 5, rank), [1, *shared_out(draw, 3, 2)][-rank:]
    return language.amd.AMDMFMALayout(4, [*size, 16], transposed, warps, bits, tiles)


def any_wmma(language, draw, rank):
    levels, axes = ([], []), draw.choices(range(rank), k=draw.randrange(6))
    for at, axis in enumerate(axes):
        step = 1 << axes[:at].count(axis)
        draw.choice(levels).append([step * (each == axis) for each in range(rank)])
    draw.shuffle(levels[0])
    return language.amd.AMDWMMALayout(draw.choice([1, 2]), draw.random() < 0.5, *levels, rank=rank)


def any_layout(language, draw, rank):
    if rank == 1 or (rank == 2 and draw.random() < 0.2):
        return language.SliceLayout(draw.randrange(rank + 1), any_layout(language, draw, rank + 1))
    make, widths = draw.choice([(any_mfma, [1, 2, 4, 8, 16, 32]), (any_wmma, [8, 16])])
    sums = make(language, draw, rank)
    operand = language.DotOperandLayout(draw.randrange(2), sums, draw.choice(widths))
    return draw.choice([sums, operand])


def bases_of(layout):
    return layout.reg_bases, layout.lane_bases, layout.warp_bases


def test_random_layouts_beside_triton(theirs):
    native = importlib.import_module("triton._C.libtriton")
    context = native.ir.context()
    native.ir.load_dialects(context)
    builder = native.gluon_ir.GluonOpBuilder(context)
    for seed in range(2000):
        draw = random.Random(-seed)
        shape = [1 << draw.randrange(7) for _ in range(draw.choice([1, 2, 2, 3]))]
        ours, wanted = (any_layout(each, random.Random(seed), len(shape)) for each in (gl, theirs))
        expected = builder.to_linear_layout(wanted._to_ir(builder), shape)
        assert bases_of(gl.to_linear_layout(ours, shape)) == bases_of(expected), (ours, shape)


def test_scales_and_padding_beside_triton(theirs):
    def answers(language, draw):
        sums, cdna4 = any_mfma(language, draw, 2, ([32, 32], [16, 16])), language.amd.cdna4
        operand = language.DotOperandLayout(draw.randrange(2), sums, draw.choice([4, 8, 16]))
        scales = cdna4.get_mfma_scale_layout(operand, [1 << draw.randrange(n) for n in (9, 6)])
        shape = [32 << draw.randrange(5) for _ in range(2)]
        dtype = draw.choice([language.float16, language.uint8])
        padded = cdna4.compute_efficient_padded_shared_layout(
            operand, shape, dtype, draw.random() < 0.5
        )
        gaps = padded and [list(pair) for pair in padded.interval_padding_pairs]
        return bases_of(scales), gaps, padded and padded.offset_bases

    for seed in range(300):
        assert answers(gl, random.Random(seed)) == answers(theirs, random.Random(seed)), seed
