"""Tensor memory's layouts, views, loads and stores."""

import random

import numpy as np
import pytest
from gluon_support import ON_BLACKWELL, counting, numbers, places

from despina.errors import CompilationError, OutOfResources
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia import blackwell as bw
from despina.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout

pytestmark = ON_BLACKWELL

VARIANTS = ("32x32b", "16x64b", "16x128b", "16x256b", "32x32b_splitn")
SQUARE = gl.constexpr(TensorMemoryLayout((128, 128), 1))


@gluon.jit
def fill(matrix, source, variant: gl.constexpr = "32x32b"):
    held: gl.constexpr = matrix.get_reg_layout(instr_variant=variant)
    matrix.store(gl.load(source + places(matrix.shape[0], matrix.shape[1], held)))


@gluon.jit
def drain(target, matrix, variant: gl.constexpr = "32x32b"):
    held: gl.constexpr = matrix.get_reg_layout(instr_variant=variant)
    gl.store(target + places(matrix.shape[0], matrix.shape[1], held), matrix.load(held))


@gluon.jit
def round_trip(
    out, x, shape: gl.constexpr, layout: gl.constexpr, way_in: gl.constexpr, way_out: gl.constexpr
):
    matrix = bw.allocate_tensor_memory(x.dtype.element_ty, shape, layout)
    fill(matrix, x, way_in)
    drain(out, matrix, way_out)


def random_trip(seed):
    rng = random.Random(seed)
    dtype, rows = rng.choice(["f4", "f2", "i1"]), rng.choice([64, 128])
    shape = (rows << rng.randrange(2), 32 << rng.randrange(2))
    stride = rng.choice([1, 2]) if dtype == "f2" else 1
    layout = TensorMemoryLayout((rows, shape[1] >> rng.randrange(2)), stride)
    return dtype, shape, layout, rng.choice([4, 8]), VARIANTS[seed % 4], rng.choice(VARIANTS[:4])


@pytest.mark.parametrize("seed", range(12))
def test_what_one_instruction_stores_another_loads(device, seed):
    dtype, shape, layout, warps, way_in, way_out = random_trip(seed)
    x = np.random.default_rng(seed).integers(-128, 128, shape).astype(dtype)
    out = np.zeros_like(x)
    round_trip[(1,)](out, x, shape, layout, way_in, way_out, num_warps=warps)
    assert (out == x).all()


def test_both_halves_of_a_warp_share_rows_when_a_block_has_64(device):
    x = counting(64, 64)
    out = np.zeros_like(x)
    round_trip[(1,)](out, x, (64, 64), TensorMemoryLayout((64, 64), 1), "32x32b_splitn", "16x64b")
    assert (out == x).all()


def test_scales_are_loaded_as_they_were_stored(device):
    x = np.random.default_rng(0).integers(0, 256, (256, 8)).astype("u1")
    out = np.zeros_like(x)
    round_trip[(1,)](out, x, x.shape, bw.TensorMemoryScalesLayout(), "32x32b", "32x32b")
    assert (out == x).all()


@gluon.jit
def through_views(out, x, which):
    layout: gl.constexpr = TensorMemoryLayout((128, 32), 1)
    row = bw.allocate_tensor_memory(gl.int32, [3, 128, 32], layout)
    for i in range(3):
        fill(row.index(i), x + i * 4096)
    chosen = row.slice(1, 2, 0).index(which)
    held: gl.constexpr = chosen.slice(8, 8).get_reg_layout()
    chosen.slice(8, 8).store(-chosen.slice(24, 8).load(held))
    chosen.slice(0, 8).store(gl.zeros([128, 8], gl.int32, held), pred=which == 0)
    halves: gl.constexpr = TensorMemoryLayout((128, 64), 1)
    drain(out.to(gl.pointer_type(gl.int16)), chosen._reinterpret(gl.int16, [128, 64], halves))


@pytest.mark.parametrize("which", [0, 1])
def test_views_name_the_same_words(device, which):
    x, out = counting(3, 128, 32) * 77, np.zeros((128, 32), "i4")
    through_views[(1,)](out, x, which)
    expected = x[1 + which].copy()
    expected[:, 8:16] = -expected[:, 24:]
    expected[:, :8] *= which
    assert (out == expected).all()


@gluon.jit
def second_half(out, x):
    matrix = bw.allocate_tensor_memory(gl.int32, [64, 64], TensorMemoryLayout((64, 32), 1))
    fill(matrix, x)
    drain(out, matrix.slice(32, 32))


def test_a_slice_may_lie_in_the_other_16_lanes(device):
    x, out = counting(64, 64), np.zeros((64, 32), "i4")
    second_half[(1,)](out, x)
    assert (out == x[:, 32:]).all()


@gluon.jit
def extremes(out, x, N: gl.constexpr, how: gl.constexpr, nans: gl.constexpr):
    matrix = bw.allocate_tensor_memory(gl.float32, [128, N], TensorMemoryLayout((128, N), 1))
    fill(matrix, x)
    if how == "min":
        tile, row = matrix.load_min(propagate_nan=nans)
    else:
        tile, row = matrix.load_max(abs=True, propagate_nan=nans)
    gl.store(x + places(128, N, tile.type.layout), tile + 1)
    gl.store(out + gl.arange(0, 128, row.type.layout), row)


@pytest.mark.parametrize(
    ("columns", "how", "keeps_nan", "warps_in_all"),
    [(32, "min", False, 4), (256, "max", True, 4), (64, "max", False, 8), (2, "min", True, 4)],
)
def test_a_load_gives_the_extreme_of_each_row(device, columns, how, keeps_nan, warps_in_all):
    x = np.random.default_rng(0).normal(size=(128, columns)).astype("f4")
    x[5, -1] = np.nan
    changed, out = x.copy(), np.zeros(128, "f4")
    nans = gl.PropagateNan.ALL if keeps_nan else gl.PropagateNan.NONE
    extremes[(1,)](out, changed, columns, how, nans, num_warps=warps_in_all)
    reduce = getattr(np, how if keeps_nan else f"nan{how}")
    np.testing.assert_array_equal(out, reduce(abs(x) if how == "max" else x, axis=1))
    np.testing.assert_array_equal(changed, x + 1)


@gluon.jit
def one_after_another(out, x, at_once: gl.constexpr):
    layout: gl.constexpr = TensorMemoryLayout((128, 256), 1)
    first = bw.allocate_tensor_memory(gl.float32, [2, 128, 256], layout)
    fill(first.index(1).slice(0, 16), x)
    drain(out, first.index(1).slice(0, 16))
    second = bw.allocate_tensor_memory(gl.float32, [128, 128], SQUARE)
    fill(second.slice(16, 16), x + 2048)
    drain(out + 2048, second.slice(16, 16))
    if at_once:
        drain(out, first.index(1).slice(0, 16))


def test_columns_are_reused_after_their_last_use(device):
    x = numbers(2, 128, 16)
    out = np.zeros_like(x)
    one_after_another[(1,)](out, x, False)
    assert (out == x).all()
    with pytest.raises(OutOfResources, match="tensor memory"):
        one_after_another[(1,)](out, x, True)


@gluon.jit
def misuse(x, how: gl.constexpr):
    matrix = bw.allocate_tensor_memory(gl.float32, [128, 128], SQUARE)
    if how == "layout":
        rows: gl.constexpr = gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0])
        gl.store(x + places(128, 128, rows), matrix.load(rows))
    if how == "slice":
        matrix.slice(96, 64)
    if how == "reinterpret":
        matrix._reinterpret(gl.float32, [128, 256], SQUARE)
    if how == "dtype":
        matrix.store(matrix.load().to(gl.float16))


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("layout", "get_reg_layout"),
        ("slice", "has no 64 elements from 96"),
        ("reinterpret", "would reach past"),
        ("dtype", "shape and dtype must match"),
    ],
)
def test_what_hardware_cannot_do_is_refused(device, how, message):
    with pytest.raises(CompilationError, match=message):
        misuse[(1,)](numbers(128, 128), how)
