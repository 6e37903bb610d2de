"""One warp group scales its partial product while the other's is on the tensor cores."""

import numpy as np
import pytest
from gpu_support import is_hopper, product, untouched, whole_numbers

import despina
import despina.language as tl


@despina.jit
def scaled(a, b, scales, out, K, steps, MIXES_WARPS: tl.constexpr, GATHERS: tl.constexpr = False):
    index, depth = tl.arange(0, 128), tl.arange(0, 64)
    rows = tl.program_id(0) * 128 + index
    if GATHERS:
        rows = rows * 5 % 128
    total = tl.zeros((128, 128), tl.float32)
    for step in range(steps):
        x = tl.load(a + rows[:, None] * K + step * 64 + depth[None, :])
        y = tl.load(b + (step * 64 + depth)[:, None] * 128 + index[None, :])
        part = tl.dot(x, y)
        if MIXES_WARPS:
            part -= tl.max(part, 0)[None, :]
        total += part * tl.load(scales + step * 128 + index)[None, :]
    tl.store(out + rows[:, None] * 128 + index[None, :], total)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize(("steps", "mixes_warps"), [(0, False), (2, False), (3, False), (3, True)])
def test_turns_go_on_from_tile_to_tile(device, steps, mixes_warps, persistent):
    tiles = 300 if device == "cuda" else 5
    a, b, out = whole_numbers(128 * tiles, 192), whole_numbers(192, 128), untouched(tiles, 128, 128)
    scales = whole_numbers(3, 128, dtype=np.float32)
    kernel = scaled[(tiles,)](
        a, b, scales, out, 192, steps, mixes_warps, num_warps=8, persistent=persistent
    )
    expected = np.zeros_like(out)
    for step in range(steps):
        run = slice(64 * step, 64 * step + 64)
        part = product(a[:, run], b[run]).reshape(out.shape)
        expected += (part - mixes_warps * part.max(1, keepdims=True)) * scales[step]
    np.testing.assert_array_equal(out, expected)
    if is_hopper(kernel):
        assert ("ping-pong" in kernel.explain()) != mixes_warps


def test_no_turns_where_threads_copy_the_tiles(device):
    a, b, out = whole_numbers(128, 192), whole_numbers(192, 128), untouched(128, 128)
    scales = np.full((3, 128), 2, np.float32)
    kernel = scaled[(1,)](a, b, scales, out, 192, 3, False, True, num_warps=8)
    np.testing.assert_array_equal(out, 2 * product(a, b))
    assert not is_hopper(kernel) or "ping-pong" not in kernel.explain()
