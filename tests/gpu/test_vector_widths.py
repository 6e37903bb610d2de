"""Global memory is accessed 16 bytes at a time exactly where that is known to be safe."""

import numpy as np
import pytest
from gpu_support import UNTOUCHED, operations, product, untouched, whole_numbers, widths

import despina
import despina.language as tl


@despina.jit
def shifted_copy(x, out, n, shift):
    index = tl.arange(0, 1024)
    tl.store(out + index, tl.load(x + shift + index, index < n), index < n)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    ("skipped", "shift", "n", "loads_vectors", "stores_vectors"),
    [(0, 16, 992, True, True), (0, 3, 992, False, True), (3, 16, 992, False, True)],
)
def test_widths_follow_alignment(device, dtype, skipped, shift, n, loads_vectors, stores_vectors):
    x, out = whole_numbers(1100, dtype=dtype)[skipped:], untouched(1024, dtype=dtype)
    expected = np.concatenate([x[shift : shift + n], out[n:]])
    kernel = shifted_copy[(1,)](x, out, n, shift)
    np.testing.assert_array_equal(out, expected)
    if kernel.target.backend == "cuda":
        assert widths(kernel, "ld") == {16 if loads_vectors else x.itemsize}
        assert widths(kernel, "st") == {16 if stores_vectors else x.itemsize}


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32])
@pytest.mark.parametrize(("first", "n"), [(0, 3991), (16, 4095), (32, 35), (16, 3), (5, 999)])
def test_masked_tails_are_not_overrun_and_the_rest_is_wide(device, dtype, first, n):
    @despina.jit
    def inner_copy(x, out, padded, first, n):
        index = tl.arange(0, 4096)
        inside = (index >= first) & (index < n)
        value = tl.load(x + index, inside, -7)
        tl.store(out + index, value, inside)
        tl.store(padded + index, value)

    x = whole_numbers(n, dtype=dtype)
    out, padded = untouched(4096, dtype=dtype), untouched(4096, dtype=dtype)
    kernel = inner_copy[(1,)](x, out, padded, first, n)
    for result, rest in ((out, UNTOUCHED), (padded, -7)):
        expected = np.full(4096, rest, dtype)
        expected[first:n] = x[first:]
        np.testing.assert_array_equal(result, expected)
    if kernel.target.backend == "cuda":
        assert widths(kernel, "ld") == ({x.itemsize} if first % 16 else {16, x.itemsize})


def test_one_unaligned_row_keeps_those_with_tails_narrow(device):
    x, out = whole_numbers(994), untouched(1024, dtype=np.float16)
    expected = np.concatenate([x[3:], out[991:]])
    kernel = shifted_copy[(1,)](x, out, 991, 3)
    np.testing.assert_array_equal(out, expected)
    assert kernel.target.backend != "cuda" or widths(kernel, "st") == {2}


@pytest.mark.parametrize("dtype", [np.int8, np.float16])
@pytest.mark.parametrize("sizes", [(64, 64, 192), (37, 21, 203), (64, 63, 1)])
@pytest.mark.parametrize("stages", [1, 3])
def test_sizes_loaded_from_memory_keep_a_product_wide(device, dtype, sizes, stages):
    @despina.jit
    def described_product(a, b, out, sizes):
        m, n, k = tl.load(sizes), tl.load(sizes + 1), tl.load(sizes + 2)
        lefts = tl.make_tensor_descriptor(a, [m, k], [208, 1], [64, 64])
        rights = tl.make_tensor_descriptor(b, [n, k], [208, 1], [64, 64])
        total = tl.zeros([64, 64], tl.int32 if lefts.dtype.is_int() else tl.float32)
        for start in range(0, k, 64):
            total += tl.dot(lefts.load([0, start]), rights.load([0, start]).T)
        tl.make_tensor_descriptor(out, [m, n], [64, 1], [64, 64]).store([0, 0], total)

    m, n, k = sizes
    a, b = (whole_numbers(64, 208, dtype=dtype, seed=seed) for seed in (0, 1))
    out, expected = (untouched(64, 64, dtype=np.float16) for _ in range(2))
    expected[:m, :n] = product(a[:m, :k], b[:n, :k].T)
    kernel = described_product[(1,)](a, b, out, np.array(sizes, np.int32), num_stages=stages)
    np.testing.assert_array_equal(out, expected)
    if kernel.target.backend == "cuda":
        assert {attributes[-1] for attributes in operations(kernel, "cp.async")} == {"16"}
        assert (widths(kernel, "ld"), widths(kernel, "st")) == ({4}, {2, 16})


@pytest.mark.parametrize("steps", [(0, 3, 1), (2, -1, -1)])
def test_a_copy_keeps_the_width_that_its_loops_range_proved(device, steps):
    @despina.jit
    def strided(a, b, out, STEPS: tl.constexpr):
        at = tl.arange(0, 32)
        total = tl.zeros((32, 32), tl.float32)
        for step in range(STEPS[0], STEPS[1], STEPS[2]):
            depth = (step * 32 + at).to(tl.int64)
            columns = (depth // 2 * 4 + depth % 2) % 80
            right = tl.load(b + at[:, None] * 32 + at)
            total = tl.dot(tl.load(a + at[:, None] * 80 + columns), right, total)
        tl.store(out + at[:, None] * 32 + at, total)

    a, b, out = whole_numbers(32, 80), whole_numbers(32, 32), untouched(32, 32)
    strided[(1,)](a, b, out, steps)
    depth = np.arange(96).reshape(3, 32)
    expected = sum(product(a[:, columns], b) for columns in (depth // 2 * 4 + depth % 2) % 80)
    np.testing.assert_array_equal(out, expected)
