"""Shared memory and its views, and the barriers that the compiler places around them."""

import numpy as np
import pytest
from gluon_support import COLUMNS, PLAIN, ROWS, counting, numbers, places

from despina.errors import CompilationError
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia.ampere import async_copy, mbarrier
from despina.gluon.linear import combined

SWIZZLED = gl.SwizzledSharedLayout(4, 1, 8, [1, 0])
PADDED = gl.PaddedSharedLayout.with_identity_for([[32, 4]], [32, 32], [1, 0])
UNPADDED = [
    *(PLAIN.value, SWIZZLED, gl.SwizzledSharedLayout(2, 2, 4, [0, 1])),
    *(gl.NVMMASharedLayout(64, 32), gl.NVMMASharedLayout(128, 32, transposed=True)),
]


@gluon.jit
def dump_bytes(out, x, layout: gl.constexpr):
    tile = gl.allocate_shared_memory(gl.int32, [32, 32], layout, gl.load(x + places(32, 32, ROWS)))
    gl.store(out + places(32, 32, COLUMNS), tile.reinterpret(layout=PLAIN).load(COLUMNS))


@pytest.mark.parametrize("layout", UNPADDED)
def test_each_element_is_at_the_byte_that_its_layout_names(ampere, layout):
    out = np.zeros(1024, "i4")
    dump_bytes[(1,)](out, counting(32, 32), layout)
    bases = layout.offset_bases_for([32, 32])
    assert out.tolist() == [combined(offset, bases) for offset in range(1024)]


@gluon.jit
def transpose_in_turns(out, x, n, layout: gl.constexpr):
    tiles = gl.allocate_shared_memory(x.dtype.element_ty, [3, 32, 32], layout)
    for step in range(n):
        tile = tiles.index(step % 3)
        tile.store(gl.load(x + step * 1024 + places(32, 32, ROWS)))
        corner = tile.permute((1, 0)).slice(16, 16, 0).slice(8, 8, 1)
        gl.store(out + step * 128 + places(16, 8, ROWS), corner.load(ROWS))


@pytest.mark.parametrize("layout", [*UNPADDED, PADDED])
def test_views_need_no_barrier_of_the_authors(ampere, layout):
    x, out = counting(5, 32, 32), np.zeros((5, 16, 8), "i4")
    transpose_in_turns[(1,)](out, x, 5, layout)
    assert (out == x.transpose(0, 2, 1)[:, 16:, 8:16]).all()


@gluon.jit
def shuffle_rows(out, counts, x, indices):
    at = places(32, 32, ROWS)
    chosen = gl.load(indices + at)
    tile = gl.allocate_shared_memory(gl.int32, [32, 32], PLAIN, gl.load(x + at))
    gl.store(out + at, tile.gather(chosen, 0))
    tile.store(gl.zeros_like(chosen))
    tile.atomic_scatter_add(gl.full_like(chosen, 1), chosen, 0)
    gl.store(counts + at, tile.load(ROWS))


def test_gathers_and_atomics(ampere):
    x, indices = counting(32, 32), np.random.default_rng(0).integers(0, 32, (32, 32), "i4")
    out, counts = np.zeros_like(x), np.zeros_like(x)
    shuffle_rows[(1,)](out, counts, x, indices)
    assert (out == np.take_along_axis(x, indices, 0)).all()
    assert (counts == (indices == np.arange(32)[:, None, None]).sum(1)).all()


@gluon.jit
def roll(out, x, n, layout: gl.constexpr, AXIS: gl.constexpr):
    at = places(32, 32, ROWS)
    tile = gl.allocate_shared_memory(gl.int32, [32, 32], layout, gl.load(x + at))
    line = gl.expand_dims(gl.arange(0, 32, gl.SliceLayout(1 - AXIS, ROWS)), 1 - AXIS)
    gl.store(out + at, tile.gather((line + n) % 32 + gl.zeros_like(at), AXIS))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("layout", [*UNPADDED, PADDED, gl.SwizzledSharedLayout(2, 1, 8, [1, 0])])
def test_whole_rows_are_gathered_in_vectors(ampere, layout, axis):
    x, out = counting(32, 32), np.zeros((32, 32), "i4")
    kernel = roll[(1,)](out, x, 1, layout, axis)
    assert (out == np.roll(x, -1, axis)).all()
    if axis == 0 and layout in (PLAIN.value, SWIZZLED):
        assert kernel.asm["ptx"].count("ld.shared") == 2


@gluon.jit
def sum_in_stages(out, x, n, layout: gl.constexpr, copiers: gl.constexpr = ROWS):
    at = places(32, 32, copiers)
    tiles = gl.allocate_shared_memory(gl.float32, [2, 32, 32], layout)
    async_copy.async_load(tiles.index(0), x + at, at < n)
    async_copy.commit_group()
    total = gl.zeros([32, 32], gl.float32, COLUMNS)
    for step in range(gl.cdiv(n, 1024)):
        at += 1024
        async_copy.async_load(tiles.index((step + 1) % 2), x + at, at < n)
        async_copy.commit_group()
        async_copy.wait_group(1)
        total += tiles.index(step % 2).load(COLUMNS)
    async_copy.wait_group(0)
    gl.store(out + places(32, 32, COLUMNS), total)


@pytest.mark.parametrize("n", [4096, 3001])
@pytest.mark.parametrize("layout", [SWIZZLED, UNPADDED[2], PADDED])
def test_asynchronous_copies_fill_with_zeros(ampere, layout, n):
    x, out = numbers(4096), np.zeros(1024, "f4")
    sum_in_stages[(1,)](out, x, n, layout)
    assert (out == np.where(np.arange(4096) < n, x, 0).reshape(4, -1).sum(0)).all()


@pytest.mark.parametrize(("lanes", "groups"), [([1, 32], [2, 2]), ([2, 16], [4, 1])])
def test_one_thread_copies_for_all_that_hold_an_element(ampere, lanes, groups):
    x, out = numbers(4096), np.zeros(1024, "f4")
    copiers = gl.BlockedLayout([1, 64 // lanes[1] // groups[1]], lanes, groups, [1, 0])
    sum_in_stages[(1,)](out, x, 4096, SWIZZLED, copiers)
    assert (out == x.reshape(4, -1).sum(0)).all()


@gluon.jit
def copy_by_mbarrier(out, x):
    tile = gl.allocate_shared_memory(gl.float32, [32, 32], PLAIN)
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    async_copy.async_load(tile, x + places(32, 32, ROWS))
    async_copy.mbarrier_arrive(landed)
    mbarrier.arrive(landed)
    mbarrier.wait(landed, 0)
    gl.store(out + places(32, 32, COLUMNS), tile.load(COLUMNS))


def test_an_mbarrier_waits_for_copies(ampere):
    x, out = numbers(1024), np.zeros(1024, "f4")
    copy_by_mbarrier[(1,)](out, x)
    assert (out == x).all()


@gluon.jit
def one_after_another(out, x):
    tile = gl.load(x + places(64, 64, ROWS))
    for _ in gl.static_range(3):
        tile = gl.allocate_shared_memory(gl.int32, [64, 64], PLAIN, tile).permute((1, 0)).load(ROWS)
    gl.store(out + places(64, 64, ROWS), tile)


def test_allocations_share_bytes_once_they_are_dead(ampere):
    x, out = counting(64, 64), np.zeros((64, 64), "i4")
    assert one_after_another[(1,)](out, x).metadata.shared == x.nbytes
    assert (out == x.T).all()


@gluon.jit
def misuse(n, CASE: gl.constexpr):
    tiles = gl.allocate_shared_memory(gl.int32, [2, 32, 32], PLAIN)
    tile = tiles.index(0)
    if CASE == "index":
        tiles.index(2)
    if CASE == "slice":
        tile.slice(4, 8)
    if CASE == "reinterpret":
        tile.slice(16, 16, dim=-2).reinterpret(gl.int64)
    if CASE == "store":
        tile.store(gl.zeros([32, 32], gl.float32, ROWS))
    if CASE == "choice":
        if n > 0:
            tile = gl.allocate_shared_memory(gl.int32, [32, 32], PLAIN)
        tile.load(ROWS)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("index", "has no index 2"),
        ("slice", "starts at a multiple"),
        ("reinterpret", "takes 4096 bytes.*has only 2048"),
        ("store", "shape and dtype must match"),
        ("choice", "of allocation"),
    ],
)
def test_a_misused_view_is_refused(case, message):
    with pytest.raises(CompilationError, match=message):
        misuse[(1,)](2, case)


@gluon.jit
def convert_beside(x, spare: gl.constexpr):
    taken = gl.allocate_shared_memory(gl.int32, [spare, 4, 64], PLAIN)
    taken.index(0).store(gl.load(x + places(4, 64, ROWS)))
    tile = gl.convert_layout(gl.load(x + places(128, 128, ROWS)), COLUMNS)
    gl.store(x + places(128, 128, COLUMNS), tile + gl.sum(taken.index(0).load(ROWS)))


def test_a_change_of_layout_makes_do_with_the_room_that_is_left(hopper):
    x = counting(128, 128)
    convert_beside[(1,)](x, 222)
    assert (x == counting(128, 128) + 255 * 128).all()
