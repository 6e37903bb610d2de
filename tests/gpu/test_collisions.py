"""Atomic additions of which several name one address."""

import numpy as np
import pytest
from gpu_support import whole_numbers

import despina
import despina.language as tl

INDICES = {
    "same": lambda i: i * 0,
    "sorted": lambda i: i // 11,
    "repeating": lambda i: i // 4 % 3,
    "apart": lambda i: i,
    "first lanes alone": lambda i: np.where(i % 32 < 8, 0, i),
}


@despina.jit
def scatter(indices, values, sums, olds, n, SIZE: tl.constexpr, KEEPS: tl.constexpr):
    i = tl.program_id(0) * SIZE + tl.arange(0, SIZE)
    index = tl.load(indices + i)
    old = tl.atomic_add(sums + index, tl.load(values + i), (i < n) & (i % 7 != 0))
    if KEEPS:
        tl.store(olds + i, old)


@pytest.mark.parametrize(("size", "dtype"), [(8, np.float32), (64, np.int64), (512, np.float32)])
@pytest.mark.parametrize("pattern", INDICES)
def test_each_element_counts_once(device, pattern, size, dtype):
    i = np.arange(2 * size, dtype=np.int32)
    indices, values = INDICES[pattern](i), whole_numbers(2 * size, dtype=dtype)
    sums, expected = np.ones_like(values), np.ones_like(values)
    scatter[(2,)](indices, values, sums, values.copy(), 2 * size - 3, size, False)
    counts = (i < 2 * size - 3) & (i % 7 != 0)
    np.add.at(expected, indices[counts], values[counts])
    np.testing.assert_array_equal(sums, expected)


def test_elements_whose_result_is_used_take_their_own_turns(device):
    indices, sums, olds = (np.zeros(128, np.int32) for _ in range(3))
    scatter[(1,)](indices, np.ones(128, np.int32), sums, olds, 128, 128, True)
    turns = olds[np.arange(128) % 7 != 0]
    np.testing.assert_array_equal(np.sort(turns), np.arange(len(turns)))
