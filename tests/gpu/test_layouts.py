"""Tiles that meet keep one layout, so that they need not pass through shared memory."""

import numpy as np
from gpu_support import operations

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
