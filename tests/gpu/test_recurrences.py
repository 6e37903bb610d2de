"""Loops of dots that wait on each iteration's result have their loads arrive beforehand."""

import numpy as np
import pytest
from gpu_support import assert_tma, operations, product, untouched, whole_numbers

import despina
import despina.language as tl


@despina.jit
def decayed_states(keys, values, decays, states, chunks, DEPTH: tl.constexpr):
    edge, depth = tl.arange(0, 64), tl.arange(0, DEPTH)
    state = tl.zeros([64, 64], tl.float32)
    for chunk in range(chunks):
        offsets = (chunk * DEPTH + depth)[:, None] * 64 + edge[None, :]
        state *= tl.load(decays + chunk)
        state += tl.dot(tl.load(keys + offsets).T, tl.load(values + offsets))
        tl.store(states + chunk * 4096 + edge[:, None] * 64 + edge[None, :], state)


@pytest.mark.parametrize("chunks", [0, 2, 5])
@pytest.mark.parametrize(("depth", "by_tma"), [(64, 0), (128, 2)])
def test_only_large_tiles_go_by_tma(device, chunks, depth, by_tma):
    keys, values = (whole_numbers(5, depth, 64, seed=seed) for seed in (0, 1))
    decays = np.array([3, -1, 2, 0, -2][: max(chunks, 1)], np.float32)
    states, expected = untouched(5, 64, 64), untouched(5, 64, 64)
    kernel = decayed_states[(1,)](keys, values, decays, states, chunks, depth, num_stages=2)
    state = 0
    for chunk in range(chunks):
        state = expected[chunk] = state * decays[chunk] + product(keys[chunk].T, values[chunk])
    np.testing.assert_array_equal(states, expected)
    assert_tma(kernel, loads=by_tma)
    if kernel.target.backend == "cuda":
        # Beside TMA, the first decay is loaded before the loop and each later one an iteration
        # early. Otherwise they are copied with the tiles.
        has_tma = bool(operations(kernel, "tensor.load"))
        assert len(operations(kernel, "load.global")) == (2 if has_tma else 0)


def test_a_scalar_that_the_loop_writes_is_not_loaded_early(device):
    @despina.jit
    def count_up(x, scales, out, steps):
        square = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)
        total = tl.zeros([16, 16], tl.float32)
        for step in range(steps):
            tile, scale = tl.load(x + step * 256 + square), tl.load(scales + step)
            total += tl.dot(tile, tile) * scale
            tl.store(scales + step + 1, scale + 1)
        tl.store(out + square, total)

    x, scales, out = whole_numbers(4, 16, 16), np.ones(5, np.float32), untouched(16, 16)
    count_up[(1,)](x, scales, out, 4)
    np.testing.assert_array_equal(out, sum(product(t, t) * (i + 1) for i, t in enumerate(x)))
