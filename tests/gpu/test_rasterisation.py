"""Programs of a tall product are rasterised in groups, and none can tell."""

import numpy as np
import pytest
from gpu_support import operations, product, untouched, whole_numbers

import despina
import despina.language as tl

#: Rasterisation starts at 32 programs of so many rows.
ROWS = tl.constexpr(256)


@despina.jit
def numbered(a, b, out, tickets, k):
    x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    rows, columns = x * ROWS + tl.arange(0, ROWS)[:, None], y * 32 + tl.arange(0, 32)
    m, n = tl.num_programs(0) * ROWS, tl.num_programs(1) * 32
    total = tl.zeros([ROWS, 32], tl.float32)
    for start in range(0, k, 32):
        inner = start + tl.arange(0, 32)
        right = tl.load(b + columns * k + inner[:, None])
        total = tl.dot(tl.load(a + rows * k + inner), right, total)
    tl.store(out + (z * m + rows) * n + columns, total + z)
    if tickets is not None:
        tl.store(tickets + 1 + y * tl.num_programs(0) + x, tl.atomic_add(tickets, 1))


def check(grid, tickets=None, **options):
    a, b = whole_numbers(ROWS.value * grid[0], 32), whole_numbers(32 * grid[1], 32, seed=1)
    out = untouched(grid[2], len(a), len(b))
    kernel = numbered[grid](a, b, out, tickets, 32, **options)
    np.testing.assert_array_equal(out, product(a, b.T) + np.arange(grid[2])[:, None, None])
    return kernel


@pytest.mark.parametrize("grid", [(3, 2, 2), (32, 2, 1), (33, 3, 1), (39, 2, 2), (35, 1, 1)])
@pytest.mark.parametrize("persistent", [False, True])
def test_each_place_is_taken_once(device, grid, persistent):
    kernel = check(grid, persistent=persistent)
    assert kernel.target.backend != "cuda" or operations(kernel, "div.u")
    assert kernel.target.backend != "cuda" or "rasterised" in kernel.explain()


def test_programs_that_draw_tickets_keep_their_order(device):
    tickets = np.zeros(67, np.int32)
    kernel = check((33, 2, 1), tickets)
    assert sorted(tickets[1:]) == list(range(66))
    assert kernel.target.backend != "cuda" or not operations(kernel, "div.u")
