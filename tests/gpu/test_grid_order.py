"""Programs of a product run in bands, and none can tell."""

import numpy as np
import pytest
from gpu_support import operations, product, untouched, whole_numbers

import despina
import despina.language as tl


@despina.jit
def numbered(a, b, out, order, k, N: tl.constexpr, TICKETS: tl.constexpr):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    rows, columns = x * 64 + tl.arange(0, 64)[:, None], y * N + tl.arange(0, N)
    m, n = tl.num_programs(0) * 64, tl.num_programs(1) * N
    total = tl.zeros([64, N], tl.float32)
    for start in range(0, k, 64):
        inner = start + tl.arange(0, 64)
        right = tl.load(b + columns * k + inner[:, None])
        total = tl.dot(tl.load(a + rows * k + inner), right, total)
    tl.store(out + (z * m + rows) * n + columns, total + z)
    if TICKETS:
        tl.store(order + 1 + y * tl.num_programs(0) + x, tl.atomic_add(order, 1))


def check(grid, tickets=False, **options):
    a, b = whole_numbers(64 * grid[0], 64), whole_numbers(64 * grid[1], 64, seed=1)
    out, order = untouched(grid[2], len(a), len(b)), np.zeros(1 + grid[0] * grid[1], np.int32)
    kernel = numbered[grid](a, b, out, order, 64, 64, tickets, **options)
    np.testing.assert_array_equal(out, product(a, b.T) + np.arange(grid[2])[:, None, None])
    return kernel, order[1:]


@pytest.mark.parametrize("grid", [(1, 1, 1), (3, 2, 2), (8, 2, 1), (9, 3, 1), (19, 2, 2)])
@pytest.mark.parametrize("persistent", [False, True])
def test_each_place_is_taken_once(device, grid, persistent):
    kernel, _ = check(grid, persistent=persistent)
    assert kernel.target.backend != "cuda" or operations(kernel, "div.u")


def test_programs_that_draw_tickets_keep_their_order(device):
    kernel, order = check((18, 2, 1), tickets=True)
    assert sorted(order) == list(range(36))
    assert kernel.target.backend != "cuda" or not operations(kernel, "div.u")
