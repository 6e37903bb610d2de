"""Buffers, and copies straight into shared memory."""

import numpy as np
import pytest
from gluon_amd_support import COLUMNS, LINE, ROWS, lanes, mfma_layout, on
from gluon_support import PLAIN, counting, places

from despina.errors import CompilationError, KernelFault
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.amd import cdna3, cdna4
from despina.experimental.gluon.language.amd.cdna4 import async_copy


@gluon.jit
def moving(x, out, starts, n, LAYOUT: gl.constexpr, CACHE: gl.constexpr):
    at = gl.arange(0, 512, LAYOUT)
    offsets = gl.load(starts + at // 4) * 4 + at % 4
    values = cdna3.buffer_load(x, offsets, at < n, -1.0, CACHE)
    gl.store(out + at, values)
    cdna3.buffer_store(values + 1, x + 512, offsets, at < n)


@pytest.mark.parametrize(
    ("device", "cache"),
    [("gfx942", None), ("gfx950", ".cg"), ("gfx1201", None)],
    indirect=["device"],
)
def test_offsets_out_of_range_read_zero_and_write_nothing(device, both_ways, cache):
    x, out, starts = counting(1024, dtype="f4"), np.zeros(512, "f4"), counting(128)[::-1].copy()
    starts[:3] = -1, 2**27, -(2**26)
    layout = gl.BlockedLayout([4], [lanes()], [2], [0])
    kernel = moving[(1,)](x, out, starts, 496, layout, cache, num_warps=2)
    assert (out[:12] == 0).all() and (out[496:] == -1).all()
    assert (out[12:496] == counting(128, 4)[::-1].ravel()[12:496]).all()
    expected = counting(1024, dtype="f4")
    expected[512 + 16 : 1024 - 12] = np.arange(16, 500) + 1
    assert (x == expected).all()
    assert all(f"raw.buffer.{way}.v4i32" in kernel.asm["llir"] for way in ("load", "store"))


@on("gfx950")
def test_an_offset_in_range_but_past_its_array_is_a_fault(device):
    x, out = np.zeros(1024, "f4"), np.zeros(512, "f4")
    with pytest.raises(KernelFault, match=r"out of bounds.* of 'x'"):
        moving[(1,)](x, out, counting(128) + 2**20, 512, LINE, None, num_warps=2)


@gluon.jit
def updating(x, values, old, ATOMIC: gl.constexpr):
    at = gl.arange(0, 512, LINE)
    gl.store(old + at, ATOMIC(x, at - 8, gl.load(values + at), at % 3 != 0))


@on("gfx950")
@pytest.mark.parametrize(
    ("name", "dtype", "combine"),
    [
        ("add", "f2", np.add),
        ("add", "u8", np.add),
        ("min", "i4", np.minimum),
        ("max", "u4", np.maximum),
        ("max", "f8", np.maximum),
        ("and", "i8", np.bitwise_and),
        ("or", "i4", np.bitwise_or),
        ("xor", "i4", np.bitwise_xor),
        ("xchg", "i4", lambda old, new: new),
    ],
)
def test_atomics(device, name, dtype, combine):
    x, values = np.random.default_rng(0).integers(-50, 50, (2, 512)).astype(dtype)
    before, old = x.copy(), np.zeros_like(x)
    updating[(1,)](x, values, old, getattr(cdna4, f"buffer_atomic_{name}"), num_warps=2)
    live = np.array([at for at in range(8, 512) if at % 3])
    assert (old[live] == before[live - 8]).all()
    before[live - 8] = combine(before[live - 8], values[live])
    assert (x == before).all()


@gluon.jit
def copying(
    x, out, rows, HOW: gl.constexpr, OTHER: gl.constexpr, LAYOUT: gl.constexpr, SHARED: gl.constexpr
):
    """Into the second half of the second tile."""
    tiles = gl.allocate_shared_memory(gl.int16, [2, 64, 64], SHARED)
    tiles.index(1).store(gl.full([64, 64], 7, gl.int16, COLUMNS))
    half = tiles.index(gl.program_id(0) + 1).slice(32, 32)
    at = places(32, 64, LAYOUT)
    if HOW == "buffer":
        async_copy.buffer_load_to_shared(half, x, at, at < rows * 64, OTHER)
    else:
        async_copy.global_load_to_shared(half, x + at, at < rows * 64, OTHER)
    async_copy.commit_group()
    async_copy.wait_group(0)
    gl.store(out + places(64, 64, COLUMNS), async_copy.load_shared_relaxed(tiles.index(1), COLUMNS))


def check_copy(how, other, layout, shared):
    x, out = counting(32, 64, dtype="i2"), np.zeros((64, 64), "i2")
    kernel = copying[(1,)](x, out, 21, how, other, layout, shared, num_warps=2)
    masked = other if other is not None else 0 if how == "buffer" else 7
    assert (out[:32] == 7).all() and (out[32:53] == x[:21]).all() and (out[53:] == masked).all()
    return kernel


SWIZZLED = gl.SwizzledSharedLayout(8, 2, 8, [1, 0])


@on("gfx950")
@pytest.mark.parametrize(
    ("how", "other"), [("buffer", None), ("buffer", 5), ("global", None), ("global", 0)]
)
def test_what_a_mask_leaves(both_ways, how, other):
    assert f"{how}.load.lds" in check_copy(how, other, ROWS, SWIZZLED).asm["llir"]


def padded(interval, padding):
    return gl.PaddedSharedLayout.with_identity_for([[interval, padding]], [64, 64], [1, 0])


def by_lanes(*lanes, registers):
    return gl.DistributedLinearLayout(
        [[0, 1], [0, 2], [0, 4], *registers], lanes, [[16, 0]], [], [32, 64]
    )


@on("gfx950")
@pytest.mark.parametrize("how", ["buffer", "global"])
@pytest.mark.parametrize(
    ("layout", "shared", "is_direct"),
    [
        (ROWS, padded(512, 16), True),
        (ROWS, gl.SwizzledSharedLayout(8, 8, 8, [1, 0]), True),
        (gl.BlockedLayout([1, 2], [2, 32], [2, 1], [1, 0]), SWIZZLED, True),
        (
            by_lanes([1, 0], [0, 16], [4, 0], [0, 8], [2, 0], [0, 32], registers=[[8, 0]]),
            SWIZZLED,
            True,
        ),
        (
            by_lanes([0, 8], [0, 16], [0, 32], [1, 0], [2, 0], [0, 0], registers=[[4, 0], [8, 0]]),
            SWIZZLED,
            True,
        ),
        (gl.AutoLayout(), SWIZZLED, True),
        (ROWS, padded(64, 8), False),
        (ROWS, gl.SwizzledSharedLayout(1, 1, 8, [1, 0]), False),
        (COLUMNS, PLAIN, False),
    ],
)
def test_copies_go_through_registers_unless_lanes_fill_a_stretch(
    device, how, layout, shared, is_direct
):
    kernel = check_copy(how, None, layout, shared)
    assert (".load.lds" in kernel.asm["llir"]) == is_direct
    assert ("through registers" in str(kernel.explain())) != is_direct


@gluon.jit
def pipelined(x, rows, out, steps, LAYOUT: gl.constexpr, SHARED: gl.constexpr):
    """Sums gathered tiles, with two copies always under way."""
    tiles = gl.allocate_shared_memory(gl.int16, [3, 64, 64], SHARED)
    line = gl.arange(0, 64, gl.SliceLayout(1, LAYOUT))
    columns = gl.arange(0, 64, gl.SliceLayout(0, LAYOUT))[None, :]
    total = gl.zeros([64, 64], gl.int16, COLUMNS)
    for step in range(steps + 2):
        starts = gl.load(rows + step * 64 + line, step < steps, 0)[:, None] * 64
        async_copy.buffer_load_to_shared(tiles.index(step % 3), x, starts + columns)
        async_copy.commit_group()
        async_copy.wait_group(2)
        if step >= 2:
            total += tiles.index((step - 2) % 3).load(COLUMNS)
    async_copy.wait_group(0)
    gl.store(out + places(64, 64, COLUMNS), total)


@on("gfx950")
@pytest.mark.parametrize("is_padded", [False, True])
def test_a_pipeline_of_gathered_rows(both_ways, is_padded):
    layout, shared = ROWS, SWIZZLED
    if is_padded:
        operand = gl.DotOperandLayout(0, mfma_layout(16, 32, True), 8)
        shared = cdna4.compute_efficient_padded_shared_layout(operand, [64, 64], gl.int16)
        bases = shared.offset_bases
        layout = gl.DistributedLinearLayout(
            bases[:3] + bases[10:], bases[3:9], bases[9:10], [], [64, 64]
        )
    x, out = counting(100, 64, dtype="i2"), np.zeros((64, 64), "i2")
    rows = np.random.default_rng(0).integers(0, 100, (4, 64), "i4")
    kernel = pipelined[(1,)](x, rows, out, 4, layout, shared, num_warps=2)
    assert (out == x[rows].sum(0)).all()
    # Each tile takes four copies of each wave.
    assert f"s.waitcnt(i32 {0xF70 + 2 * 4})" in kernel.asm["llir"]


@on("gfx942")
def test_only_cdna_4_copies(device):
    with pytest.raises(CompilationError, match="needs AMD's CDNA 4, and the target is gfx942"):
        check_copy("buffer", None, ROWS, PLAIN)


@gluon.jit
def counted(out, bins, LAYOUT: gl.constexpr):
    at = gl.arange(0, 256, LAYOUT)
    zeros = gl.zeros([256], out.dtype.element_ty, LAYOUT)
    counts = gl.allocate_shared_memory(
        zeros.dtype, [256], gl.SwizzledSharedLayout(1, 1, 1, [0]), zeros
    )
    counts.atomic_scatter_add(zeros + 1, gl.load(bins + at), 0, at < 200)
    gl.store(out + at, counts.gather(255 - at, 0))


@pytest.mark.parametrize(
    ("device", "dtype"), [("gfx90a", "i4"), ("gfx1100", "f4")], indirect=["device"]
)
def test_atomics_in_shared_memory(device, both_ways, dtype):
    out, bins = np.zeros(256, dtype), np.random.default_rng(0).integers(0, 30, 256, "i4")
    counted[(1,)](out, bins, gl.BlockedLayout([1], [lanes()], [2], [0]), num_warps=2)
    assert (out[::-1] == np.bincount(bins[:200], minlength=256)).all()
