"""Loads that TMA takes over, and those that it must leave alone."""

from types import SimpleNamespace

import numpy as np
import pytest
from gpu_support import assert_tma, is_hopper, operations, product, untouched, whole_numbers

import despina
import despina.language as tl

TILE = tl.constexpr(64)
DEPTH = tl.constexpr(32)


@despina.jit
def store_tile(out, tile):
    edge = tl.arange(0, TILE)
    tl.store(out + edge[:, None] * TILE + edge[None, :], tile)


@despina.jit
def masked_product(a, b, out, m, n, k, a_row, a_column, b_row, b_column, FILL: tl.constexpr = 0):
    edge = tl.arange(0, TILE)
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, k, DEPTH):
        depth = start + tl.arange(0, DEPTH)
        a_mask = (edge[:, None] < m) & (depth[None, :] < k)
        b_mask = (depth[:, None] < k) & (edge[None, :] < n)
        left = tl.load(a + edge[:, None] * a_row + depth[None, :] * a_column, a_mask, FILL)
        right = tl.load(b + depth[:, None] * b_row + edge[None, :] * b_column, b_mask, 0)
        total = tl.dot(left, right, total)
    store_tile(out, total)


def check_masked_product(m, n, k, orders="CC", fill=0, **options):
    """Whatever lies beyond the masks is not zero, so reading it would show."""
    a = np.array(whole_numbers(64, 208) + 3, order=orders[0])
    b = np.array(whole_numbers(208, 64) + 3, order=orders[1])
    strides = [stride // 2 for stride in a.strides + b.strides]
    out = untouched(64, 64)
    kernel = masked_product[(1,)](a, b, out, m, n, k, *strides, fill, **options)
    a[m:], b[:, n:] = fill, 0
    np.testing.assert_array_equal(out, product(a[:, :k], b[:k]))
    return kernel


@pytest.mark.parametrize(
    ("m", "n", "k"), [(64, 64, 192), (37, 64, 192), (64, 48, 80), (37, 21, 203), (37, 21, 5)]
)
def test_masks_on_either_axis(device, m, n, k):
    assert_tma(check_masked_product(m, n, k), loads=2)


@pytest.mark.parametrize(("m", "n"), [(0, 64), (64, 0), (-3, -5)])
def test_tiles_wholly_outside(device, m, n):
    a, b, out = whole_numbers(64, 192), whole_numbers(192, 64), untouched(64, 64)
    assert_tma(masked_product[(1,)](a, b, out, m, n, 192, 192, 1, 64, 1), loads=2)
    np.testing.assert_array_equal(out, 0)


def test_a_loop_that_never_runs(device):
    assert_tma(check_masked_product(64, 64, 0), loads=2)


@pytest.mark.parametrize("orders", ["CF", "FC", "FF"])
def test_transposed_operands(device, orders):
    assert_tma(check_masked_product(37, 21, 203, orders), loads=2)


def test_a_fill_that_is_not_zero(device):
    assert_tma(check_masked_product(37, 21, 203, fill=2), loads=2)


def test_tensor_maps_can_be_turned_off(device):
    kernel = check_masked_product(37, 48, 192, tensor_maps=False)
    if is_hopper(kernel):
        assert "\nmap " not in kernel.asm["threads"]
        assert "cp.async.bulk" not in kernel.asm["ptx"]
        assert operations(kernel, "cp.async")


@pytest.mark.parametrize(("a_row", "by_tma"), [(201, 1), (-208, 1), (16, 2), (0, 2)])
def test_rows_that_are_unaligned_reversed_or_overlapping(device, a_row, by_tma):
    @despina.jit
    def from_row(a, first, b, out, k, a_row):
        masked_product(a + first * 208, b, out, TILE, TILE, k, a_row, 1, TILE, 1)

    a, b, out = whole_numbers(64 * 208), whole_numbers(96, 64), untouched(64, 64)
    first = 63 if a_row < 0 else 0
    assert_tma(from_row[(1,)](a, first, b, out, 96, a_row), loads=by_tma)
    rows = first * 208 + np.arange(64) * a_row
    np.testing.assert_array_equal(out, product(a[rows[:, None] + np.arange(96)], b))


@pytest.mark.parametrize("direction", [1, -1])
def test_advanced_pointers_in_batches(device, direction):
    @despina.jit
    def batched(a, b, out, k, first, step):
        batch = tl.program_id(0).to(tl.int64)
        edge, depth = tl.arange(0, TILE), tl.arange(0, DEPTH)
        lefts = a + batch * TILE * k + edge[:, None] * k + (first + depth[None, :])
        rights = b + batch * k * TILE + (first + depth[:, None]) * TILE + edge[None, :]
        total = tl.zeros([TILE, TILE], tl.float32)
        for _ in range(k // DEPTH):
            total = tl.dot(tl.load(lefts), tl.load(rights), total)
            lefts += step * DEPTH
            rights += step * DEPTH * TILE
        store_tile(out + batch * TILE * TILE, total)

    a, b, out = whole_numbers(2, 64, 160), whole_numbers(2, 160, 64), untouched(2, 64, 64)
    first = 0 if direction > 0 else 128
    assert_tma(batched[(2,)](a, b, out, 160, first, direction), loads=2)
    np.testing.assert_array_equal(out, product(a, b))


def test_gates_known_only_at_run_time(device):
    @despina.jit
    def gated(a, b, gates, out, k):
        edge = tl.arange(0, TILE)
        total = tl.zeros([TILE, TILE], tl.float32)
        for start in range(0, k, DEPTH):
            depth = start + tl.arange(0, DEPTH)
            is_open = tl.load(gates + start // DEPTH) != 0
            # A closed gate may guard an address that is nowhere.
            astray = tl.where(is_open, 0, 1 << 28)
            left = tl.load(a + astray + edge[:, None] * k + depth[None, :], is_open, 0)
            total = tl.dot(left, tl.load(b + depth[:, None] * TILE + edge[None, :]), total)
        store_tile(out, total)

    a, b, out = whole_numbers(64, 192), whole_numbers(192, 64), untouched(64, 64)
    gates = np.array([0, 1, 1, 0, 0, 1], np.int32)
    assert_tma(gated[(1,)](a, b, gates, out, 192), loads=2)
    np.testing.assert_array_equal(out, product(a * gates.repeat(32), b))


@pytest.mark.parametrize(("row", "first"), [(-5, -32), (-70, 0), (30, -96), (200, 0)])
def test_descriptors_at_negative_and_far_offsets(device, row, first):
    @despina.jit
    def described(a, b, out, m, k, row, first):
        lefts = tl.make_tensor_descriptor(a, [m, k], [k, 1], [TILE, DEPTH])
        rights = tl.make_tensor_descriptor(b, [k, TILE], [TILE, 1], [DEPTH, TILE])
        total = tl.zeros([TILE, TILE], tl.float32)
        for start in range(first, k + DEPTH, DEPTH):
            total = tl.dot(lefts.load([row, start]), rights.load([start, 0]), total)
        store_tile(out, total)

    a, b, out = whole_numbers(50, 80), whole_numbers(80, 64), untouched(64, 64)
    assert_tma(described[(1,)](a, b, out, 50, 80, row, first), loads=2)
    padded = np.pad(product(a, b), [(100, 300), (0, 0)])
    np.testing.assert_array_equal(out, padded[100 + row :][:64])


def test_an_argument_that_the_kernel_writes(device):
    @despina.jit
    def overwriting(a, b, out, k):
        edge = tl.arange(0, TILE)
        first = a + edge[:, None] * k + tl.arange(0, DEPTH)[None, :]
        tl.store(first, tl.full([TILE, DEPTH], 1, tl.float16))
        masked_product(a, b, out, TILE, TILE, k, k, 1, TILE, 1)

    a, b, out = whole_numbers(64, 96), whole_numbers(96, 64), untouched(64, 64)
    written = np.where(np.arange(96) < 32, 1, a)
    assert_tma(overwriting[(1,)](a, b, out, 96), loads=2)
    np.testing.assert_array_equal(out, product(written, b))


@despina.jit
def sum_of_blocks(x, out, n, first, last):
    lanes = tl.arange(0, 512)
    total = tl.zeros([512], tl.int32)
    for block in tl.range(first, last, num_stages=3):
        index = block.to(tl.int64) * 512 + lanes
        total += tl.load(x + index, index < n, 0)
    tl.store(out + lanes, total)


def check_sum_of_last_blocks(first):
    x = np.zeros(first * 512 + 812, np.int8)
    x[-812:] = whole_numbers(812, dtype=np.int8)
    out = untouched(512, dtype=np.int32)
    kernel = sum_of_blocks[(1,)](x, out, x.size, first, first + 2)
    np.testing.assert_array_equal(out, np.pad(x[-812:], (0, 212)).reshape(2, 512).sum(0))
    return kernel


def test_a_masked_tail(device):
    assert_tma(check_sum_of_last_blocks(first=3), loads=1)


@pytest.mark.parametrize("device", ["sm_90", "cuda"], indirect=True)
def test_a_bound_too_large_for_a_map(device):
    assert_tma(check_sum_of_last_blocks(first=2**31 // 512), loads=0)


@despina.jit
def strided_product(a, b, out, m, n, k, a_row):
    side = tl.arange(0, 64)
    total = tl.zeros([64, 64], tl.float32)
    for start in range(0, k, 64):
        left = tl.load(a + side[:, None].to(tl.int64) * a_row + start + side, side[:, None] < m, 0)
        total = tl.dot(left, tl.load(b + (start + side[:, None]) * 64 + side, side < n, 0), total)
    tl.store(out + side[:, None] * 64 + side, total, (side[:, None] < m) & (side < n))


def test_a_stride_that_no_map_can_have(device):
    a, b, out = whole_numbers(1, 128), whole_numbers(128, 64), untouched(1, 64)
    assert_tma(strided_product[(1,)](a, b, out, 1, 64, 128, 2**38), loads=2)
    out = untouched(1, 64)
    assert_tma(strided_product[(1,)](a, b, out, 1, 64, 128, 2**40), loads=0)
    np.testing.assert_array_equal(out, product(a, b))


def test_every_pointer_may_be_null(device):
    class Empty:
        dtype, nbytes = np.dtype(np.float16), 0

        def data_ptr(self):
            return 0

    assert_tma(strided_product[(1,)](Empty(), Empty(), Empty(), 0, 0, 128, 128), loads=2)


def template(**_):
    return lambda function: function


triton_heuristics = SimpleNamespace(template=template)


@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
def test_inductors_templates_get_tma_unless_it_keeps_their_binary(device):
    @triton_heuristics.template(inductor_meta={'store_cubin': False})  # fmt: skip
    @despina.jit
    def square(a, out):
        rows, depth = tl.arange(0, 128), tl.arange(0, 64)
        total = tl.zeros((128, 128), tl.float32)
        for start in range(0, 256, 64):
            tile = tl.load(a + rows[:, None] * 256 + start + depth[None, :])
            total += tl.dot(tile, tile.T)
        tl.store(out + rows[:, None] * 128 + rows[None, :], total)

    def compiled():
        aligned = {(index,): [["tt.divisibility", 16]] for index in range(2)}
        source = despina.compiler.ASTSource(square, {"a": "*fp16", "out": "*fp32"}, {}, aligned)
        return despina.compile(source)

    assert compiled().has_plain_interface
    square.__module__ = "torch._inductor.runtime.compile_tasks.abc"
    kernel = compiled()
    assert not kernel.has_plain_interface
    a, out = whole_numbers(128, 256), untouched(128, 128)
    kernel[(1, 1, 1)](a, out)
    np.testing.assert_array_equal(out, product(a, a.T))
    square.raw_src[0] = square.raw_src[0].replace("False", "True")
    assert compiled().has_plain_interface


@despina.jit
def sum_over_groups(a, b, out, depths, groups, k):
    """Nothing is stored, and so no barrier lies, between one group's pipe and the next."""
    rows, columns, edge = tl.arange(0, 128), tl.arange(0, TILE), tl.arange(0, TILE)
    total = tl.zeros([128, TILE], tl.float32)
    for group in range(groups):
        for start in range(0, tl.load(depths + group) * TILE, TILE):
            left = tl.load(a + rows[:, None] * k + start + edge)
            right = tl.load(b + (start + edge)[:, None] * TILE + columns)
            total = tl.dot(left, right, total)
    tl.store(out + rows[:, None] * TILE + columns, total)


@pytest.mark.parametrize("device", ["sm_90", "sm_100", "sm_120", "cuda"], indirect=True)
def test_a_pipe_that_is_closed_and_opened_again_at_once(device):
    a, b, out = whole_numbers(128, 320), whole_numbers(320, 64), untouched(128, 64)
    depths = np.array([0, 5, 1, 2], "i4")
    kernel = sum_over_groups[(1,)](a, b, out, depths, 4, 320)
    np.testing.assert_array_equal(out, sum(product(a[:, :k], b[:k]) for k in 64 * depths))
    assert_tma(kernel, loads=2)
