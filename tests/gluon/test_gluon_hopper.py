"""TMA and partitions of warps."""

import numpy as np
import pytest
from gluon_support import COLUMNS, PLAIN, ROWS, counting, described, fetched, numbers, places

from despina.errors import CompilationError, OutOfResources
from despina.experimental import gluon
from despina.experimental.gluon import language as gl
from despina.experimental.gluon.language.nvidia.hopper import (
    async_copy,
    fence_async_shared,
    mbarrier,
    tma,
    warpgroup_mma,
)


@gluon.jit
def read_block(out, source, row, column):
    block = fetched(source, [row, column])
    gl.store(out + places(block.shape[0], block.shape[1], ROWS), block.load(ROWS))


@pytest.mark.parametrize("padding", ["zero", "nan"])
@pytest.mark.parametrize(
    ("block", "swizzle"), [((16, 64), 0), ((16, 64), 32), ((16, 64), 128), ((512, 16), 64)]
)
def test_a_block_is_padded_beyond_its_array(hopper, block, swizzle, padding):
    x, out = counting(300, 40, dtype="f4"), np.zeros(block, "f4")
    read_block[(1,)](out, described(x, block, swizzle, padding=padding), -2, 4)
    wide = np.pad(x, ((2, 512), (0, 64)), constant_values=np.nan if padding == "nan" else 0)
    np.testing.assert_array_equal(out, wide[: block[0], 4 : 4 + block[1]])


@gluon.jit
def combine(destination, source, store: gl.constexpr):
    corner = [0, gl.program_id(0) * 8, 0]
    store(destination, corner, fetched(source, corner))
    tma.store_wait(0)


@pytest.mark.parametrize(
    ("store", "dtype", "expected"),
    [
        (tma.async_store, "f2", lambda old, new: new),
        (tma.async_atomic_add, "f4", np.add),
        (tma.async_atomic_min, "i4", np.minimum),
        (tma.async_atomic_max, "f2", np.maximum),
        (tma.async_atomic_xor, "i8", np.bitwise_xor),
    ],
)
def test_blocks_are_stored_and_reduced(hopper, store, dtype, expected):
    old, new = numbers(2, 20, 32, dtype=dtype), numbers(2, 20, 32, dtype=dtype, seed=1)
    out = old.copy()
    combine[(3,)](described(out, [2, 8, 32]), described(new, [2, 8, 32]), store)
    assert (out == expected(old, new)).all()


@gluon.jit
def double_in_place(x, rows, stride):
    layout: gl.constexpr = gl.NVMMASharedLayout.get_default_for([32, 32], gl.float32)
    array = tma.make_tensor_descriptor(x, [rows, 32], [stride, 1], [32, 32], layout)
    block = fetched(array, [0, 0])
    block.store(2 * block.load(ROWS))
    tma.async_store(array, [0, 0], block)
    tma.store_wait(0)


def test_a_kernel_describes_its_arguments(hopper):
    x = counting(32, 48, dtype="f4")
    expected = x.copy()
    expected[:20, :32] *= 2
    kernel = double_in_place[(1,)](x, 20, 48)
    assert (x == expected).all() and "tensormap" not in kernel.asm["ptx"]


@gluon.jit
def add_by_turns(array, x, n):
    at = places(32, 32, COLUMNS)
    for _ in range(n):
        gl.store(x + at, gl.load(x + at) + 1)
        block = fetched(array, [0, 0])
        block.store(block.load(ROWS) * 2)
        tma.async_store(array, [0, 0], block)
        tma.store_wait(0, read_only=False)


def test_threads_and_tma_take_turns_at_global_memory(hopper):
    x = counting(32, 32)
    add_by_turns[(1,)](described(x, [32, 32]), x, 2)
    assert (x == 4 * counting(32, 32) + 6).all()


@gluon.jit
def convert_while_storing(out, copy, x, waits_early):
    tile = gl.load(x + places(32, 32, ROWS))
    tma.async_store(copy, [0, 0], gl.allocate_shared_memory(gl.int32, [32, 32], copy.layout, tile))
    if waits_early:
        tma.store_wait(0)
    gl.store(out + places(32, 32, COLUMNS), gl.convert_layout(tile + 1, COLUMNS))
    tma.store_wait(0)


def test_a_block_outlives_a_wait_that_may_not_run(hopper):
    x, out, copy = counting(32, 32), np.zeros((32, 32), "i4"), np.zeros((32, 32), "i4")
    convert_while_storing[(1,)](out, described(copy, [32, 32]), x, 0)
    assert (copy == x).all() and (out == x + 1).all()


@gluon.jit
def fetched_in_turn(out, source):
    total = fetched(source, [0, 0]).load(ROWS) + fetched(source, [32, 0]).load(ROWS)
    gl.store(out + places(32, 32, ROWS), total)


def test_tma_reuses_the_bytes_of_a_dead_block(hopper):
    x, out = numbers(64, 32), np.zeros((32, 32), "f4")
    kernel = fetched_in_turn[(1,)](out, described(x, [32, 32]))
    assert (out == x[:32] + x[32:]).all()
    assert kernel.metadata.shared < x.nbytes and "async.global" not in kernel.asm["ptx"]


@gluon.aggregate
class Ring:
    left: gl.shared_memory_descriptor
    right: gl.shared_memory_descriptor
    full: gl.shared_memory_descriptor
    empty: gl.shared_memory_descriptor


@gluon.jit
def produce(ring, a, b):
    for step in range(a.shape[1] // 32):
        slot = step % 2
        full = ring.full.index(slot)
        mbarrier.wait(ring.empty.index(slot), step // 2 & 1 ^ 1)
        mbarrier.expect(full, a.block_type.nbytes + b.block_type.nbytes)
        tma.async_load(a, [gl.program_id(0) * 128, step * 32], full, ring.left.index(slot))
        tma.async_load(b, [step * 32, 0], full, ring.right.index(slot))


@gluon.jit
def consume(ring, c, steps, HALF: gl.constexpr):
    layout: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    sums = gl.zeros([64, 64], gl.float32, layout)
    for step in range(steps):
        slot = step % 2
        mbarrier.wait(ring.full.index(slot), step // 2 & 1)
        left = ring.left.index(slot).slice(64 * HALF, 64)
        sums = warpgroup_mma(left, ring.right.index(slot), sums)
        mbarrier.arrive(ring.empty.index(slot))
    # Both halves reduce across their own warps at once.
    centred = sums - gl.max(sums, 0)[None, :]
    gl.store(c + (2 * gl.program_id(0) + HALF) * 4096 + places(64, 64, layout), centred)
    return gl.sum(sums)


@gluon.jit
def multiply_in_roles(c, totals, a, b, REGISTERS: gl.constexpr):
    ring = Ring(
        gl.allocate_shared_memory(gl.float16, [2, 128, 32], a.layout),
        gl.allocate_shared_memory(gl.float16, [2, 32, 64], b.layout),
        mbarrier.allocate_mbarrier(2),
        mbarrier.allocate_mbarrier(2),
    )
    for slot in gl.static_range(2):
        mbarrier.init(ring.full.index(slot), 1)
        mbarrier.init(ring.empty.index(slot), 2)
    steps = a.shape[1] // 32
    total = gl.warp_specialize(
        [(consume, (ring, c, steps, 0)), (consume, (ring, c, steps, 1)), (produce, (ring, a, b))],
        [4, 1],
        REGISTERS,
    )
    gl.store(totals + gl.program_id(0), total)


@pytest.mark.parametrize("registers", [None, (232, 24)])
def test_a_producer_feeds_two_consumers(hopper, registers):
    a, b = numbers(256, 160, dtype="f2"), numbers(160, 64, dtype="f2", seed=1)
    c, totals = np.zeros((4, 64, 64), "f4"), np.zeros(2, "f4")
    multiply_in_roles[(2,)](c, totals, described(a, [128, 32]), described(b, [32, 64]), registers)
    sums = (a.astype("f4") @ b.astype("f4")).reshape(c.shape)
    assert (c == sums - sums.max(1, keepdims=True)).all()
    assert (totals == sums[::2].sum((1, 2))).all()


@gluon.jit
def add_to_half(tile, amount, HALF: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [gl.num_warps(), 1], [1, 0])
    half = tile.slice(16 * HALF, 16)
    half.store(half.load(layout) + amount)


@gluon.jit
def fork_in_a_loop(x, n):
    at = places(32, 32, ROWS)
    tile = gl.allocate_shared_memory(gl.int32, [32, 32], PLAIN, gl.load(x + at))
    for step in range(n):
        gl.warp_specialize([(add_to_half, (tile, step, 0)), (add_to_half, (tile, 10, 1))], [2])
        gl.warp_specialize([(add_to_half, (tile, 100, 1)), (add_to_half, (tile, n, 0))], [8])
    gl.store(x + at, tile.load(ROWS))


def test_workers_are_started_again_and_again(ampere):
    x = counting(2, 16, 32)
    fork_in_a_loop[(1,)](x, 3)
    assert (x - counting(2, 16, 32) == np.reshape([12, 330], (2, 1, 1))).all()


@gluon.jit
def hand_over_a_tile(x):
    fence_async_shared()
    gl.warp_specialize([(places, (32, 32, ROWS)), (places, (places(32, 32, ROWS),))], [4])


def test_workers_take_no_tiles():
    with pytest.raises(CompilationError, match="pass it in shared memory"):
        hand_over_a_tile[(1,)](counting(1))


@gluon.jit
def drain_after_an_exchange(out, x, unused, BY_TMA: gl.constexpr):
    block = gl.allocate_shared_memory(gl.float32, [64, 32], unused.layout)
    landed = mbarrier.allocate_mbarrier()
    mbarrier.init(landed, 1 if BY_TMA else 128)
    if BY_TMA:
        mbarrier.expect(landed, unused.block_type.nbytes)
        tma.async_load(unused, [0, 0], landed, block)
    else:
        async_copy.async_load(block, x + places(64, 32, ROWS))
        async_copy.mbarrier_arrive(landed, increment_count=False)
    moved = gl.convert_layout(gl.load(x + places(64, 32, ROWS)), COLUMNS)
    gl.store(out + places(64, 32, COLUMNS), moved)
    mbarrier.wait(landed, 0)


@pytest.mark.parametrize("by_tma", [True, False])
def test_a_block_that_is_never_read_lives_until_its_mbarriers_wait(hopper, by_tma):
    x, out = numbers(64, 32), np.zeros((64, 32), "f4")
    drain_after_an_exchange[(1,)](out, x, described(numbers(64, 32, seed=1), [64, 32]), by_tma)
    assert (out == x).all()


@gluon.jit
def idle():
    pass


@gluon.jit
def too_many_workers():
    gl.warp_specialize([(idle, ()), (idle, ())], [64])


def test_a_partition_cannot_have_more_warps_than_a_block(ampere):
    with pytest.raises(OutOfResources, match="Use fewer worker warps"):
        too_many_workers[(1,)]()
