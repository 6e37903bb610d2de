"""Tiles that meet keep one layout, so that they need not pass through shared memory."""

import numpy as np
import pytest
from gpu_support import operations, product, untouched, whole_numbers

import despina
import despina.language as tl


@despina.jit
def member(x, BIT: tl.constexpr, SIDE: tl.constexpr):
    """For each element, the left or the right one of its pair."""
    pairs = tl.reshape(x, [x.numel // (2 << BIT), 2, 1 << BIT])
    chosen = tl.sum(tl.where(tl.arange(0, 2)[None, :, None] == SIDE, pairs, 0), 1)
    return tl.reshape(tl.broadcast_to(chosen[:, None, :], pairs.shape), x.shape)


@despina.jit
def argsort(source, out, ROWS: tl.constexpr, BITS: tl.constexpr):
    columns = tl.broadcast_to(tl.arange(0, 1 << BITS)[None, :], [ROWS, 1 << BITS])
    offsets = (tl.arange(0, ROWS)[:, None] << BITS) + columns
    keys, order = tl.load(source + offsets), columns
    for stage in tl.static_range(1, BITS + 1):
        for bit in tl.static_range(stage - 1, -1, -1):
            left, right = member(keys, bit, 0), member(keys, bit, 1)
            swaps = (left < right) == (columns >> stage & 1)
            keys ^= tl.where(swaps, left ^ right, 0)
            order ^= tl.where(swaps, member(order, bit, 0) ^ member(order, bit, 1), 0)
    tl.store(out + offsets, order)


def test_a_sorting_network_keeps_its_layout_from_stage_to_stage(device, warps):
    keys = np.random.default_rng(0).permutation(32 * 32).astype(np.int32).reshape(32, 32)
    out = np.zeros_like(keys)
    kernel = argsort[(1,)](keys, out, 32, 5, num_warps=warps)
    np.testing.assert_array_equal(out, keys.argsort(1))
    if "threads" in kernel.asm:
        # No load leads to the first stage's two members of `order`; each may take two barriers.
        assert len(operations(kernel, "barrier")) <= 4


def test_random_numbers_are_drawn_once(device):
    @despina.jit
    def drop(x, out, kept, seed):
        index = tl.arange(0, 2048)
        keep = tl.rand(seed, index) > 0.5
        tl.store(kept + index, keep)
        tl.store(out + index, tl.where(keep, tl.load(x + index), 0))

    x, out, kept = np.ones(2048, np.float32), np.empty(2048, np.float32), np.empty(2048, np.bool_)
    kernel = drop[(1,)](x, out, kept, 5)
    np.testing.assert_array_equal(out, kept)
    assert 900 < kept.sum() < 1150
    if kernel.target.backend == "cuda":
        rounds, share = 10, 2048 // 128
        assert len(operations(kernel, "mulhi.u")) <= 2 * rounds * share


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("shape", [(64, 128), (16, 64), (256, 8)])
def test_lanes_share_out_the_results_of_a_reduction(device, warps, shape, axis):
    @despina.jit
    def fold(x, out, M: tl.constexpr, N: tl.constexpr, AXIS: tl.constexpr):
        offsets = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]
        tile = tl.load(x + offsets)
        place = tl.argmax(tile, AXIS)
        tl.store(out + M * N + tl.arange(0, place.numel), place)
        tl.store(out + offsets, tile - tl.sum(tile, AXIS, keep_dims=True))

    x, out = whole_numbers(*shape, dtype=np.int32), np.zeros(np.prod(shape) + 256, np.int32)
    fold[(1,)](x, out, *shape, axis, num_warps=warps)
    np.testing.assert_array_equal(out[: x.size], (x - x.sum(axis, keepdims=True)).ravel())
    np.testing.assert_array_equal(out[x.size :][: shape[1 - axis]], x.argmax(axis))


def test_many_row_sums_take_about_one_shuffle_each(device):
    @despina.jit
    def row_sums(x, out):
        rows = tl.arange(0, 32)
        tl.store(out + rows, tl.sum(tl.load(x + rows[:, None] * 128 + tl.arange(0, 128)), 1))

    x, out = whole_numbers(32, 128, dtype=np.float32), np.zeros(32, np.float32)
    kernel = row_sums[(1,)](x, out, num_warps=1, adjust_warps=False)
    np.testing.assert_array_equal(out, x.sum(1))
    if kernel.target.backend == "cuda":
        assert len(operations(kernel, "shuffle")) == 31
        assert len(operations(kernel, "store.global")) == 1


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_down_columns_runs_within_threads(device, warps, reverse):
    @despina.jit
    def running_sums(x, out, REVERSE: tl.constexpr):
        offsets = tl.arange(0, 64)[:, None] * 32 + tl.arange(0, 32)[None, :]
        tl.store(out + offsets, tl.cumsum(tl.load(x + offsets), 0, reverse=REVERSE))

    x, out = whole_numbers(64, 32, dtype=np.int32), np.zeros((64, 32), np.int32)
    kernel = running_sums[(1,)](x, out, reverse, num_warps=warps)
    np.testing.assert_array_equal(out, x[::-1].cumsum(0)[::-1] if reverse else x.cumsum(0))
    if kernel.target.backend == "cuda" and warps == 1:
        columns, lane_bits = 4, 2
        assert len(operations(kernel, "shuffle")) == columns * lane_bits


def test_a_step_of_a_sort_within_a_thread_is_one_operation_for_each_element(device):
    @despina.jit
    def sort_fours(x, out):
        offsets = tl.arange(0, 128)[:, None] * 4 + tl.arange(0, 4)[None, :]
        tl.store(out + offsets, tl.sort(tl.load(x + offsets)))

    x = np.random.default_rng(0).integers(-(2**31), 2**31, (128, 4), np.int32)
    out = np.zeros_like(x)
    kernel = sort_fours[(1,)](x, out, adjust_warps=False)
    np.testing.assert_array_equal(out, np.sort(x))
    if kernel.target.backend == "cuda":
        steps = 3
        assert len(operations(kernel, "min.s") + operations(kernel, "max.s")) == 4 * steps
        assert not operations(kernel, "select")


@pytest.mark.parametrize("half", [0, 1])
def test_an_exchange_of_which_half_is_never_read(device, half):
    @despina.jit
    def every_other_column(a, b, out, HALF: tl.constexpr):
        edge, depth = tl.arange(0, 128), tl.arange(0, 32)
        left = tl.load(a + edge[:, None] * 32 + depth[None, :])
        total = tl.dot(left, tl.load(b + depth[:, None] * 128 + edge[None, :]))
        chosen = tl.split(total.reshape((128, 64, 2)))[HALF]
        tl.store(out + edge[:, None] * 64 + tl.arange(0, 64)[None, :], chosen)

    a, b, out = whole_numbers(128, 32), whole_numbers(32, 128), untouched(128, 64)
    every_other_column[(1,)](a, b, out, half, num_warps=8)
    np.testing.assert_array_equal(out, product(a, b)[:, half::2])


def test_a_thin_tile_is_exchanged_before_a_transposing_store(device):
    @despina.jit
    def transposed(x, out):
        rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 64)[None, :]
        values = tl.load(x + rows * 64 + columns)
        tl.store(out + rows + columns * 512, values - tl.max(values, 1)[:, None])

    x, out = whole_numbers(4, 64, dtype=np.float32), np.zeros((64, 512), np.float32)
    kernel = transposed[(1,)](x, out, adjust_warps=False)
    np.testing.assert_array_equal(out[:, :4], (x - x.max(1, keepdims=True)).T)
    if kernel.target.backend == "cuda":
        assert len(operations(kernel, "store.global")) == 1
