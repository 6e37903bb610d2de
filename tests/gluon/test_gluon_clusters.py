"""Programs of several blocks in Gluon."""

import numpy as np
import pytest
from gluon_support import counting, numbers, places

from despina import devices
from despina.errors import CompilationError, KernelFault
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia import blackwell, hopper
from despina.experimental.gluon.language.nvidia.hopper import cluster, mbarrier, tma
from despina.experimental.gluon.nvidia.hopper import TensorDescriptor

on_hopper = pytest.mark.parametrize("device", ["sm_90", "cuda"], indirect=True)
on_simulator = pytest.mark.parametrize("device", ["sm_90"], indirect=True)

BY_ROWS, BY_COLUMNS, COPIED = [[1, 0]], [[0, 1]], [[0, 0]]


@pytest.fixture(autouse=True)
def needs_clusters(device):
    target = devices.target_of(devices.HOST)
    if target.backend != "cuda" or target.arch < 90:
        pytest.skip("clusters need sm_90 or later")


def blocked(cga_layout):
    return gl.BlockedLayout([1, 4], [4, 8], [4, 1], [1, 0], cga_layout)


def plain(cga_layout):
    return gl.SwizzledSharedLayout(1, 1, 1, [1, 0], cga_layout)


def described(array, block, cga_layout):
    layout = gl.NVMMASharedLayout(64, 8 * array.itemsize, cga_layout=cga_layout)
    return TensorDescriptor.from_tensor(array, block, layout)


# ---- Tiles in registers ----


@gluon.jit
def sums_and_copy(x, out, sums, counts, first: gl.constexpr, second: gl.constexpr):
    tile = gl.load(x + places(32, 64, first)) + gl.program_id(0)
    at = gl.program_id(0) * 2048 + places(32, 64, second)
    gl.store(out + at, gl.convert_layout(tile, second) + gl.num_ctas())
    rows = gl.arange(0, 32, gl.SliceLayout(1, first))
    gl.atomic_add(sums + rows, gl.sum(tile, 1))
    gl.atomic_add(counts, gl.max(gl.max(tile, 0), 0))


@on_hopper
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (BY_ROWS, BY_ROWS),
        (BY_COLUMNS, BY_ROWS),
        (BY_ROWS, COPIED),
        ([[0, 0], [0, 1]], [[2, 0], [1, 0]]),
    ],
)
def test_conversions_reductions_and_atomics_across_blocks(device, first, second):
    x, out, blocks = counting(32, 64), np.zeros((2, 32, 64), "i4"), 1 << len(first)
    sums, counts = np.zeros(32, "i4"), np.zeros(1, "i4")
    kernel = sums_and_copy[(2,)](
        x, out, sums, counts, blocked(first), blocked(second), num_ctas=blocks
    )
    np.testing.assert_array_equal(out, [x + blocks, x + blocks + 1])
    np.testing.assert_array_equal(sums, 2 * x.sum(1) + 64)
    assert (counts[0], kernel.metadata.num_ctas) == (2 * x.max() + 1, blocks)


@on_simulator
def test_a_layout_must_cover_the_cluster(device):
    x, layout = counting(32, 64), blocked(BY_ROWS)
    with pytest.raises(CompilationError, match="num_ctas"):
        sums_and_copy[(1,)](x, x, x, x, layout, layout, num_ctas=4)


# ---- Shared memory ----


@gluon.jit
def through_shared(x, order, out, first: gl.constexpr, held: gl.constexpr, second: gl.constexpr):
    memory = gl.allocate_shared_memory(gl.int32, [32, 64], held, gl.load(x + places(32, 64, first)))
    cluster.barrier()
    at = places(32, 64, second)
    gl.store(out + at, memory.load(second))
    gl.store(out + 2048 + at, memory.gather(gl.load(order + at), 0))


@on_hopper
@pytest.mark.parametrize(
    ("first", "held", "second"),
    [(BY_ROWS, BY_ROWS, BY_COLUMNS), (BY_COLUMNS, COPIED, BY_ROWS), (COPIED, BY_COLUMNS, BY_ROWS)],
)
def test_blocks_reach_each_other_s_shared_memory(device, first, held, second):
    x, out = counting(32, 64), np.zeros((2, 32, 64), "i4")
    order = np.random.default_rng(0).integers(0, 32, (32, 64), "i4")
    through_shared[(1,)](x, order, out, blocked(first), plain(held), blocked(second), num_ctas=2)
    np.testing.assert_array_equal(out, [x, np.take_along_axis(x, order, 0)])


@gluon.jit
def pass_rounds(source, out, layout: gl.constexpr, BUG: gl.constexpr):
    """One buffer takes tile after tile, each fetched once for both blocks."""
    tile = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    full, empty = mbarrier.allocate_mbarrier(), mbarrier.allocate_mbarrier()
    mbarrier.init(full, 1)
    mbarrier.init(empty, 1 if BUG == "overwrites" else 2)
    total = gl.zeros([16, 32], gl.float32, layout)
    for step in range(3):
        mbarrier.wait(empty, step + 1, step > 0)
        mbarrier.expect(full, source.nbytes_per_cta)
        tma.async_load(source, [step * 16, 0], full, tile, multicast=True)
        mbarrier.wait(full, step)
        total += tile.load(layout)
        hopper.fence_async_shared()
        mbarrier.arrive(empty, multicast_cta=0 if BUG in ("overwrites", "hangs") else 1)
    gl.store(out + places(16, 32, layout), total)


def launch_rounds(bug=None):
    x, out = numbers(48, 32), np.zeros((16, 32), "f4")
    source = described(x, [16, 32], COPIED)
    return x, out, pass_rounds[(1,)](source, out, blocked(BY_ROWS), bug, num_ctas=2)


@on_hopper
def test_multicast_loads_with_mbarriers_across_blocks(device):
    x, out, kernel = launch_rounds()
    np.testing.assert_array_equal(out, x.reshape(3, 16, 32).sum(0))
    assert "multicast::cluster" in kernel.asm["ptx"]


@on_simulator
@pytest.mark.parametrize(("bug", "fault"), [("overwrites", "race|bad"), ("hangs", "deadlock")])
def test_mistakes_between_blocks_are_found(device, bug, fault):
    with pytest.raises(KernelFault, match=fault) as caught:
        launch_rounds(bug)
    assert "block" in str(caught.value)


@gluon.jit
def copy_by_parts(source, target):
    tile = gl.allocate_shared_memory(source.dtype, source.block_shape, source.layout)
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1)
    mbarrier.expect(landed, source.nbytes_per_cta)
    tma.async_load(source, [8, 0], landed, tile, multicast=True)
    mbarrier.wait(landed, 0)
    tma.async_atomic_add(target, [0, 0], tile)  # The compiler waits for it.


@on_hopper
@pytest.mark.parametrize("cga_layout", [[[1, 0], [0, 0]], [[0, 1], [1, 0]]])
def test_tma_moves_each_part_once(device, cga_layout):
    x, out = counting(32, 64), np.ones((32, 64), "i4")
    copy_by_parts[(1,)](*(described(each, [32, 64], cga_layout) for each in (x, out)), num_ctas=4)
    np.testing.assert_array_equal(out, np.pad(x[8:], [(0, 8), (0, 0)]) + 1)


@gluon.jit
def sender(x, memory, landed, layout: gl.constexpr):
    tile = gl.load(x + places(32, 64, layout))
    mbarrier.expect(landed, 4096)
    hopper.async_store(memory, tile - gl.max(tile, 0)[None, :], landed)


@gluon.jit
def receiver(out, memory, landed, layout: gl.constexpr):
    mbarrier.wait(landed, 0)
    cluster.barrier()
    gl.store(out + places(32, 64, layout), memory.load(layout))


@gluon.jit
def with_partitions(x, out, layout: gl.constexpr, held: gl.constexpr):
    memory, landed = (
        gl.allocate_shared_memory(gl.int32, [32, 64], held),
        mbarrier.allocate_mbarrier(),
    )
    mbarrier.init(landed, 1)
    gl.warp_specialize(
        [(sender, (x, memory, landed, layout)), (receiver, (out, memory, landed, layout))], [4]
    )


@on_hopper
def test_each_partition_meets_its_like_in_the_other_blocks(device):
    x, out = counting(32, 64), np.zeros((32, 64), "i4")
    with_partitions[(1,)](x, out, blocked(BY_ROWS), plain(BY_ROWS), num_ctas=2)
    np.testing.assert_array_equal(out, x - x.max(0))


# ---- Products ----


@gluon.jit
def fetch_both(left, right, two_ctas: gl.constexpr):
    a = gl.allocate_shared_memory(left.dtype, left.block_shape, left.layout)
    b = gl.allocate_shared_memory(right.dtype, right.block_shape, right.layout)
    landed = mbarrier.allocate_mbarrier(two_ctas=two_ctas)
    mbarrier.init(landed, 1)
    mbarrier.expect(landed, left.nbytes_per_cta + right.nbytes_per_cta)
    tma.async_load(left, [0, 0], landed, a, multicast=True)
    tma.async_load(right, [0, 0], landed, b, multicast=True)
    mbarrier.wait(landed, 0)
    return a, b


@gluon.jit
def warpgroup_product(left, right, out):
    a, b = fetch_both(left, right, False)
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 32, 16], [[1, 0], [0, 1]])
    total = hopper.warpgroup_mma(a, b, gl.zeros([128, 64], gl.float32, layout))
    gl.store(out + places(128, 64, layout), total)


def test_four_blocks_multiply_on_hopper(hopper):
    a, b, out = numbers(128, 32, dtype="f2"), numbers(32, 64, dtype="f2"), np.zeros((128, 64), "f4")
    left, right = (
        described(a, [128, 32], [[1, 0], [0, 0]]),
        described(b, [32, 64], [[0, 0], [0, 1]]),
    )
    warpgroup_product[(1,)](left, right, out, num_ctas=4)
    np.testing.assert_array_equal(out, a.astype("f4") @ b)


@gluon.jit
def pair_product(left, right, out, M: gl.constexpr, THREADS_WRITE: gl.constexpr):
    done = mbarrier.allocate_mbarrier()
    mbarrier.init(done, 1)
    a, b = fetch_both(left, right, not THREADS_WRITE)
    if THREADS_WRITE:
        rows: gl.constexpr = gl.BlockedLayout([1, 8], [8, 4], [4, 1], [1, 0], [[1, 0]])
        a.store(a.load(rows) * 2)
    layout: gl.constexpr = blackwell.TensorMemoryLayout(
        (M // 2, 64), col_stride=1, cga_layout=[[1, 0]], two_ctas=True
    )
    sums = blackwell.allocate_tensor_memory(gl.float32, [M, 64], layout)
    blackwell.tcgen05_mma(a, b, sums, use_acc=False, mbarriers=[done])
    mbarrier.wait(done, 0)
    total = sums.load()
    gl.store(out + places(M, 64, total.type.layout), total)
    if THREADS_WRITE:
        blackwell.tcgen05_mma(a, b, sums)  # The compiler waits for it.


@pytest.mark.parametrize("device", ["sm_100"], indirect=True)
@pytest.mark.parametrize(("M", "threads_write"), [(256, False), (128, False), (256, True)])
def test_a_pair_multiplies_on_blackwell(device, M, threads_write):
    a, b, out = numbers(M, 32, dtype="f2"), numbers(32, 64, dtype="f2"), np.zeros((M, 64), "f4")
    left, right = described(a, [M, 32], BY_ROWS), described(b, [32, 64], BY_COLUMNS)
    kernel = pair_product[(1,)](left, right, out, M, threads_write, num_ctas=2)
    np.testing.assert_array_equal(out, (1 + threads_write) * a.astype("f4") @ b)
    assert "mma.cta_group::2" in kernel.asm["ptx"]


@gluon.jit
def arrive_in_vain(out):
    shared_by_pair = mbarrier.allocate_mbarrier(two_ctas=True)
    mbarrier.init(shared_by_pair, 1)
    mbarrier.arrive(shared_by_pair)
    mbarrier.invalidate(shared_by_pair)
    gl.store(out, 1)


@on_hopper
def test_an_mbarrier_outlasts_the_other_blocks_arrivals(device):
    out = np.zeros(1, "i4")
    arrive_in_vain[(1,)](out, num_ctas=2)
    assert out[0] == 1


# ---- The order of global memory ----


@gluon.jit
def idle():
    pass


@gluon.jit
def count_up(x, steps, layout: gl.constexpr):
    for _ in range(steps):
        at = x + places(32, 32, layout)
        gl.store(at, gl.load(at) + gl.load(x + 1023))


@gluon.jit
def write_then_read(x, out, steps, first: gl.constexpr, second: gl.constexpr, APART: gl.constexpr):
    if APART:
        gl.warp_specialize([(idle, ()), (count_up, (x, steps, first))], [4])
    else:
        count_up(x, steps, first)
    gl.store(out + places(32, 32, second), gl.load(x + places(32, 32, second)))


@on_hopper
@pytest.mark.parametrize("in_a_worker", [False, True])
@pytest.mark.parametrize(("first", "second"), [(BY_ROWS, COPIED), (COPIED, BY_COLUMNS)])
def test_a_block_reads_what_another_has_just_written(first, second, in_a_worker):
    x, out = counting(32, 32), np.zeros((32, 32), "i4")
    write_then_read[(1,)](x, out, 3, blocked(first), blocked(second), in_a_worker, num_ctas=2)
    assert (out == counting(32, 32) + 7 * 1023).all()


@gluon.jit
def through_tensor_memory(x, out, HAS_WORKER: gl.constexpr):
    layout: gl.constexpr = blackwell.TensorMemoryLayout(
        (128, 32), col_stride=1, cga_layout=[[1, 0]], two_ctas=True
    )
    held = blackwell.allocate_tensor_memory(gl.float32, [256, 32], layout)
    at = places(256, 32, held.get_reg_layout())
    held.store(gl.load(x + at))
    if HAS_WORKER:
        gl.warp_specialize([(idle, ()), (idle, ())], [1], [24])
    gl.store(out + at, held.load())


@pytest.mark.parametrize("device", ["sm_100"], indirect=True)
@pytest.mark.parametrize("has_worker", [False, True])
def test_a_pair_meets_before_it_allocates_and_before_it_frees(device, has_worker):
    x, out = numbers(256, 32, dtype="f4"), np.zeros((256, 32), "f4")
    ptx = through_tensor_memory[(1,)](x, out, has_worker, num_ctas=2).asm["ptx"]
    np.testing.assert_array_equal(out, x)
    assert ptx.index("barrier.cluster.wait") < ptx.index("tcgen05.alloc")
    last_use = ptx[ptx.index("tcgen05.ld") : ptx.index("tcgen05.dealloc")]
    assert ("mbarrier.arrive" if has_worker else "barrier.cluster.wait") in last_use
