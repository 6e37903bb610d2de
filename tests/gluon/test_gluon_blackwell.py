"""Blackwell's gathers and scatters, launch control, and arithmetic on pairs."""

import numpy as np
import pytest
from gluon_support import ON_BLACKWELL, ROWS, counting, described, new_mbarrier, numbers, places

from despina import devices
from despina.errors import CompilationError, KernelFault
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia import blackwell as bw
from despina.experimental.gluon.language.nvidia.blackwell import clc, float2, mbarrier, tma

pytestmark = ON_BLACKWELL


def row_numbers(in_thread, warps):
    return gl.SliceLayout(0, gl.BlockedLayout([1, in_thread], [32, 1], warps, [1, 0]))


BY_WARPS = gl.constexpr(row_numbers(4, [1, 4]))


@gluon.jit
def move_rows(target, source, to, since, column, count: gl.constexpr, held: gl.constexpr):
    block = gl.allocate_shared_memory(source.dtype, [count, source.block_shape[1]], source.layout)
    landed = new_mbarrier()
    for step in range(2):
        at = step * count + gl.arange(0, count, held)
        mbarrier.expect(landed, count * source.block_type.nbytes)
        tma.async_gather(source, gl.load(since + at), column, landed, block)
        mbarrier.wait(landed, step)
        tma.async_scatter(target, gl.load(to + at), 0, block)
        tma.store_wait(0)


def moved(x, width, to, since, column):
    expected = np.zeros((len(x), width), x.dtype)
    padded = np.pad(x, [(0, 10), (0, width)])
    expected[to[to < len(x)]] = padded[since, column : column + width][to < len(x)]
    return expected


@pytest.mark.parametrize(
    ("count", "width", "dtype", "swizzle", "held"),
    [
        (32, 64, "i4", 128, row_numbers(4, [1, 4])),
        (8, 32, "f2", 32, row_numbers(4, [1, 4])),
        (32, 64, "f2", 64, row_numbers(8, [2, 2])),
        (16, 512, "i1", 0, row_numbers(16, [4, 1])),
    ],
)
def test_rows_are_gathered_and_scattered(device, count, width, dtype, swizzle, held):
    rng = np.random.default_rng(count)
    x = rng.integers(1, 100, (80, width)).astype(dtype)
    out = np.zeros_like(x)
    to = rng.permutation(90)[: 2 * count].astype("i4")
    since = rng.integers(-5, 85, 2 * count).astype("i4")
    target, source = (described(each, [1, width], swizzle) for each in (out, x))
    move_rows[(1,)](target, source, to, since, 16, count, held)
    assert (out == moved(x, width, to, since, 16)).all()


@gluon.jit
def move_described_rows(out, x, to, since, length):
    layout: gl.constexpr = gl.NVMMASharedLayout(128, 32)
    rows = gl.load(length)
    target = tma.make_tensor_descriptor(out, [rows, 32], [32, 1], [1, 32], layout)
    source = tma.make_tensor_descriptor(x, [rows, 32], [32, 1], [1, 32], layout)
    move_rows(target, source, to, since, 0, 16, BY_WARPS)


def test_a_kernel_may_describe_what_it_gathers(device):
    x, out = counting(40, 32), np.zeros((40, 32), "i4")
    to, since = (np.random.default_rng(seed).permutation(44)[:32].astype("i4") for seed in (0, 1))
    move_described_rows[(1,)](out, x, to, since, np.array([40], "i4"))
    assert (out == moved(x, 32, to, since, 0)).all()


@gluon.jit
def gather_in_vain(source, count):
    blocks = gl.allocate_shared_memory(source.dtype, [2, 16, 32], source.layout)
    landed = mbarrier.allocate_mbarrier(batch=2)
    for i in gl.static_range(2):
        mbarrier.init(landed.index(i), 1)
    for i in range(2):
        rows, is_needed = gl.arange(0, 16, BY_WARPS), i < count
        mbarrier.expect(landed.index(i), 16 * source.block_type.nbytes)
        tma.async_gather(source, rows, 0, landed.index(i), blocks.index(i), is_needed)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_gather_that_nothing_needs_ends_before_its_program(device, count):
    """The simulator and the executor report one that does not, and a wait that cannot end."""
    assert (
        "_wait.parity"
        in gather_in_vain[(2,)](described(counting(16, 32), [1, 32]), count).asm["ptx"]
    )


@gluon.jit
def scatter_and_store(rows, blocks, x):
    tiles = gl.allocate_shared_memory(gl.int32, [2, 16, 32], rows.layout)
    for step in range(0, 4, 2):
        # Only a wait that counts the other kind of store too leaves room.
        tma.store_wait(1)
        tiles.index(0).store(gl.load(x + step * 512 + places(16, 32, ROWS)))
        tma.async_scatter(rows, step * 16 + gl.arange(0, 16, BY_WARPS), 0, tiles.index(0))
        tma.store_wait(1)
        tiles.index(1).store(gl.load(x + step * 512 + 512 + places(16, 32, ROWS)))
        tma.async_store(blocks, [step * 16 + 16, 0], tiles.index(1))
    tma.store_wait(0)


def test_a_wait_counts_scatters_and_stores_alike(device):
    x, out = counting(64, 32), np.zeros((64, 32), "i4")
    scatter_and_store[(1,)](described(out, [1, 32]), described(out, [16, 32]), x)
    assert (out == x).all()


def test_rows_that_hardware_cannot_copy_are_refused(device):
    x, rows = described(counting(64, 32), [1, 32]), counting(32)
    with pytest.raises(CompilationError, match="alike in all the threads of a warp"):
        move_rows[(1,)](x, x, rows, rows, 0, 16, gl.BlockedLayout([4], [32], [4], [0]))
    if device != "cuda":
        with pytest.raises(KernelFault, match="negative coordinate"):
            move_rows[(1,)](x, x, rows - 1, rows, 0, 16, BY_WARPS)
        for first, column, message in ((-1, 0, "no negative"), (0, 3, "multiple of 16 bytes")):
            with pytest.raises(KernelFault, match=f"by TMA.*{message}"):
                arguments = x, x, rows + first, rows, column, 16, BY_WARPS
                move_rows[(1,)](*arguments, instrumentation_mode="iisan")


@gluon.jit
def take_over(visits, visitors):
    plain: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
    answer, landed = gl.allocate_shared_memory(gl.int64, [2], plain), new_mbarrier()
    own = gl.program_id(1) * 5 + gl.program_id(0)
    tile, phase, has_work = own, 0, True
    while has_work:
        mbarrier.expect(landed, 16)
        clc.try_cancel(answer, landed)
        gl.atomic_add(visits + tile, 1)
        gl.store(visitors + tile, own)
        mbarrier.wait(landed, phase)
        result = clc.load_result(answer)
        has_work = result.is_canceled()
        tile = result.program_id(1) * 5 + result.program_id(0)
        phase ^= 1


def test_programs_take_over_from_those_that_have_not_started(device, is_card):
    visits, visitors = np.zeros(15, "i4"), np.zeros(15, "i4")
    take_over[(5, 3)](visits, visitors)
    assert (visits == 1).all()
    assert is_card or len(set(visitors)) < 15


@gluon.jit
def add_pairs(a0, a1, b0, b1):
    is_first = gl.arange(0, 2, gl.BlockedLayout([2], [32], [4], [0])) == 0
    return gl.split(bw.add2(gl.where(is_first, a0, a1), gl.where(is_first, b0, b1)))


@gluon.jit
def in_pairs(out, sums, x):
    at = places(16, 32, ROWS)
    a, b = gl.load(x + at), gl.load(x + 512 + at)
    gl.store(out + at, bw.fma2(bw.sub2(a, 2.0), bw.mul2(a, b), bw.max2(bw.add2(a, b), b)))
    of_a, of_b = gl.reduce((a, b), 1, add_pairs)
    gl.store(sums + gl.arange(0, 16, of_a.type.layout), of_a - 2 * of_b)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_arithmetic_on_pairs(device, dtype):
    a, b = x = numbers(2, 16, 32, dtype=dtype)
    out, sums = np.zeros_like(a), np.zeros(16, dtype)
    ptx = in_pairs[(1,)](out, sums, x).asm["ptx"]
    assert (out == (a - 2) * a * b + np.maximum(a + b, b)).all()
    assert (sums == (a - 2 * b).sum(1)).all()
    assert f"fma.rn.f{8 * a.itemsize}x2" in ptx


@gluon.jit
def in_float2(out, sums, x):
    at = places(16, 32, ROWS)
    a, b = float2.pack(gl.load(x + at), 1), float2.pack(gl.load(x + 512 + at), 1)
    again = float2.Float2Tensor(a.value)
    gl.store(out + at, float2.unpack(float2.fma(again, b, a - float2.full_like(a, 1.0)), 1))
    even, odd = float2.unpack2((a * b + a).sum(1))
    gl.store(sums + gl.arange(0, 16, even.type.layout), even - odd)


def test_tiles_of_float2(device):
    a, b = x = numbers(2, 16, 32)
    out, sums = np.zeros_like(a), np.zeros(16, "f4")
    in_float2[(1,)](out, sums, x)
    assert (out == a * b + a - 1).all()
    assert (sums == (a * b + a) @ np.resize([1, -1], 32)).all()


def test_sm_120_has_all_of_this_but_the_scatter(device):
    x, rows = described(counting(64, 32), [1, 32]), counting(32)
    visits = np.zeros(15, "i4")
    with devices.use_device("sm_120"):
        assert "gather4" in gather_in_vain[(1,)](x, 2).asm["ptx"]
        take_over[(5, 3)](visits, visits.copy())
        with pytest.raises(CompilationError, match=r"tma\.async_scatter needs.*100 to sm_110"):
            move_rows[(1,)](x, x, rows, rows, 0, 16, BY_WARPS)
    assert (visits == 1).all()
