"""Programs of several blocks, and neighbours that fetch a tile once between them."""

import numpy as np
import pytest
from gpu_support import UNTOUCHED, operations, product, untouched, whole_numbers

import despina
import despina.language as tl
from despina.errors import OutOfResources

on_clusters = pytest.mark.parametrize("device", ["sm_90", "sm_100", "cuda"], indirect=True)
on_hopper = pytest.mark.parametrize("device", ["sm_90", "cuda"], indirect=True)


@pytest.fixture(autouse=True)
def needs_clusters(request):
    if "device" in request.fixturenames and request.getfixturevalue("device") == "cuda":
        target = despina.devices.current_target()
        if target.backend != "cuda" or target.arch < 90:
            pytest.skip("clusters need sm_90 or later")


def multicasts(kernel):
    return "multicast::cluster" in kernel.asm["ptx"]


def has_pairs(kernel):
    return "mma.cta_group::2" in kernel.asm["ptx"]


def can_multicast(kernel):
    return kernel.target.arch < 120


def has_tensor_memory(kernel):
    return 100 <= kernel.target.arch < 120


@despina.jit
def tile_product(a, b, tile_m, tile_n, m, n, k, depth, M: tl.constexpr, N: tl.constexpr, strides):
    rows, columns = tile_m * M + tl.arange(0, M), tile_n * N + tl.arange(0, N)
    total = tl.zeros([M, N], tl.float32)
    for start in range(0, depth, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + rows[:, None] * k + inner, (rows[:, None] < m) & (inner < depth), 0)
        right_mask = (inner[:, None] < depth) & (columns < n)
        right = tl.load(b + inner[:, None] * strides[0] + columns * strides[1], right_mask, 0)
        total = tl.dot(left, right, total)
    return total, rows[:, None] * n + columns, (rows[:, None] < m) & (columns < n)


@despina.jit
def matmul(a, b, out, m, n, k, strides, M: tl.constexpr, N: tl.constexpr):
    total, offsets, inside = tile_product(
        a, b, tl.program_id(0), tl.program_id(1), m, n, k, k, M, N, strides
    )
    tl.store(out + offsets, total, inside)


def check_matmul(m, n, k, M, N, along_k=False, **options):
    a, b = whole_numbers(m, k), whole_numbers(n, k).T if along_k else whole_numbers(k, n)
    out = untouched(m, n, dtype=np.float16)
    grid = despina.cdiv(m, M), despina.cdiv(n, N)
    strides = (1, k) if along_k else (n, 1)
    kernel = matmul[grid](a, b, out, m, n, k, strides, M, N, **options)
    np.testing.assert_array_equal(out, product(a, b))
    return kernel


# ---- num_ctas ----


@on_clusters
@pytest.mark.parametrize(
    ("blocks", "M", "N", "persistent"),
    [(2, 128, 64, False), (4, 128, 128, True), (2, 64, 256, True)],
)
def test_the_blocks_of_a_product_fetch_a_common_tile_once(device, blocks, M, N, persistent):
    kernel = check_matmul(M + 40, N + 16, 176, M, N, num_ctas=blocks, persistent=persistent)
    assert kernel.metadata.num_ctas == blocks
    assert kernel.metadata.cluster_dims == (blocks, 1, 1)
    assert multicasts(kernel) == can_multicast(kernel)
    assert f"blocks: {blocks} in each program" in kernel.explain()


@on_hopper
def test_a_tile_that_no_block_could_hold(device):
    with pytest.raises(OutOfResources):
        check_matmul(16, 16, 32, 512, 2048, num_warps=8, num_stages=4)
    assert check_matmul(300, 200, 64, 256, 512, num_ctas=4, num_warps=8).metadata.num_ctas == 4


@despina.jit
def row_statistics(x, centred, maxima, places, sums, n, N: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, N)
    values = tl.load(x + row * n + columns, columns < n, -100)
    maximum, place = tl.max(values, 0, return_indices=True)
    tl.store(centred + row * n + columns, values - maximum, columns < n)
    tl.store(maxima + row, maximum + tl.num_programs(0))
    tl.store(places + row, place)
    tl.store(sums + row * n + columns, tl.cumsum(values), columns < n)


@on_clusters
@pytest.mark.parametrize("blocks", [2, 8])
def test_reductions_and_scans_across_blocks(device, blocks):
    x = np.random.default_rng(0).integers(-50, 50, (3, 500)).astype("f4")
    centred, sums = untouched(3, 500), untouched(3, 500)
    maxima, places = untouched(3), untouched(3, dtype="i4")
    kernel = row_statistics[(3,)](x, centred, maxima, places, sums, 500, 512, num_ctas=blocks)
    np.testing.assert_array_equal(centred, x - x.max(1, keepdims=True))
    np.testing.assert_array_equal(maxima, x.max(1) + 3)
    np.testing.assert_array_equal(places, x.argmax(1))
    np.testing.assert_array_equal(sums, x.cumsum(1))
    assert kernel.metadata.num_ctas == blocks


@despina.jit
def symmetric_part(x, out):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    tile = tl.load(x + at)
    tl.store(out + at, tile + tile.T + tl.sum(tile, 0)[:, None])


@on_hopper
def test_a_tile_that_is_wanted_in_two_shares_is_exchanged(device):
    x, out = whole_numbers(32, 32, dtype="f4"), untouched(32, 32)
    kernel = symmetric_part[(1,)](x, out, num_ctas=4)
    np.testing.assert_array_equal(out, x + x.T + x.sum(0)[:, None])
    assert "they exchange a tile" in kernel.explain()


@despina.jit
def reverse_twice(x, count, tickets):
    at = tl.arange(0, 256)
    for _ in range(2):
        tl.store(x + at, tl.load(x + 255 - at) * 2 + at)
    tl.store(tickets + at, tl.atomic_add(count, 1) + at)
    tl.atomic_add(count + 1 + tl.arange(0, 2), 1)


@on_hopper
@pytest.mark.parametrize("blocks", [2, 4])
def test_accesses_keep_their_order_and_atomics_happen_once(device, blocks):
    at = np.arange(256, dtype="i4")
    x, count, tickets = at.copy(), np.full(3, 7, "i4"), untouched(256, dtype="i4")
    reverse_twice[(1,)](x, count, tickets, num_ctas=blocks)
    np.testing.assert_array_equal(x, (at[::-1] * 2 + at)[::-1] * 2 + at)
    np.testing.assert_array_equal(count, [8, 8, 8])
    np.testing.assert_array_equal(tickets, at + 7)


@despina.jit
def own_tile_loop(a, b, out, m, n, k, M: tl.constexpr):
    for tile in range(tl.program_id(0), tl.cdiv(m, M), tl.num_programs(0)):
        total, offsets, inside = tile_product(a, b, tile, 0, m, n, k, k, M, 64, (n, 1))
        tl.store(out + offsets, total - tl.max(total), inside)


@on_clusters
def test_blocks_meet_while_their_producers_run_on(device):
    a, b, out = whole_numbers(384, 96), whole_numbers(96, 64), untouched(384, 64)
    kernel = own_tile_loop[(2,)](a, b, out, 384, 64, 96, 128, num_ctas=2)
    tiles = product(a, b).reshape(3, -1)
    np.testing.assert_array_equal(out.reshape(3, -1), tiles - tiles.max(1, keepdims=True))
    assert multicasts(kernel) == can_multicast(kernel)


@despina.jit
def count_up(count):
    tl.atomic_add(count, 1)


@on_hopper
def test_a_kernel_with_no_tile_keeps_to_one_block(device):
    count = np.zeros(1, "i4")
    kernel = count_up[(3,)](count, num_ctas=2)
    assert (count[0], kernel.metadata.num_ctas) == (3, 1)
    assert "one in each program, as it has no tile to share out" in kernel.explain()


@pytest.mark.parametrize("device", ["interpreter", "cpu", "gfx942"], indirect=True)
def test_other_devices_run_a_program_whole(device):
    assert check_matmul(40, 32, 48, 32, 32, num_ctas=2).metadata.num_ctas == 1


@pytest.mark.parametrize("device", ["sm_90"], indirect=True)
@pytest.mark.parametrize("option", [{"num_ctas": 3}, {"num_ctas": 32}, {"multicast": 3}])
def test_no_cluster_has_such_a_size(device, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must"):
        check_matmul(16, 16, 16, 16, 16, **option)


# ---- Pairs ----


@pytest.mark.parametrize("device", ["sm_100", "cuda"], indirect=True)
@pytest.mark.parametrize(
    ("N", "k", "along_k", "options"),
    [
        (64, 176, False, {}),
        (32, 144, True, {"persistent": True}),
        (64, 0, False, {"persistent": True}),
        (256, 80, False, {"num_ctas": 4}),
    ],
)
def test_a_tall_product_goes_to_a_pair_of_blocks(device, N, k, along_k, options):
    if not has_tensor_memory(check_matmul(16, 16, 16, 16, 16)):
        pytest.skip("pairs need tensor memory")
    kernel = check_matmul(300, N + 16, k, 256, N, along_k, **options)
    assert has_pairs(kernel) or k == 0
    assert kernel.metadata.num_ctas == options.get("num_ctas", 2) or k == 0


@pytest.mark.parametrize("device", ["sm_100"], indirect=True)
def test_no_more_blocks_of_clusters_fit_than_tensor_memory_serves(device):
    used = check_matmul(256, 256, 32, 256, 256, num_ctas=2, persistent=False, num_stages=2).metadata
    assert (228 << 10) // (used.shared + 1024) == 512 // used.tmem_size


@pytest.mark.parametrize("device", ["sm_100"], indirect=True)
def test_pairs_can_be_declined(device):
    kernel = check_matmul(256, 32, 32, 256, 32, multicast=1)
    assert (has_pairs(kernel), kernel.metadata.num_ctas) == (False, 1)


# ---- Neighbouring programs ----


@on_clusters
@pytest.mark.parametrize(("programs", "m"), [(2, 100), (2, 150), (4, 250), (4, 330)])
def test_neighbours_share_tiles_in_any_grid(device, programs, m):
    kernel = check_matmul(m, 80, 176, 64, 64, multicast=programs, persistent=False)
    assert multicasts(kernel) == can_multicast(kernel)
    assert kernel.metadata.num_ctas == 1


@despina.jit
def uneven(a, b, out, plan, m, n, k, WIDTH: tl.constexpr):
    """Each program finds its tile, and how deep to go, in a table or by its number."""
    number = tl.program_id(0)
    depth = k if plan is None else tl.load(plan + number // WIDTH) * 16
    tile_m, tile_n = number % 3, number // 3
    if tile_m + tile_n == 3:
        return
    total, offsets, inside = tile_product(a, b, tile_m, tile_n, m, n, k, depth, 64, 64, (n, 1))
    if number == 1:
        return
    tl.store(out + offsets, total, inside)


@on_clusters
@pytest.mark.parametrize(("programs", "width"), [(2, 0), (4, 0), (2, 1), (4, 2)])
def test_neighbours_that_return_early_or_differ_in_their_steps(device, programs, width):
    a, b, out = whole_numbers(192, 160), whole_numbers(160, 256), untouched(192, 256)
    plan = np.array([10, 10, 2, 9, 0, 10, 6, 6, 10, 1, 10, 10], "i4")
    kernel = uneven[(12,)](
        a, b, out, plan if width else None, 192, 256, 160, width, multicast=programs
    )
    for number in range(12):
        rows, columns = (slice(64 * at, 64 * at + 64) for at in (number % 3, number // 3))
        depth = 16 * plan[number // width] if width else 160
        is_skipped = number % 3 + number // 3 == 3 or number == 1
        expected = UNTOUCHED if is_skipped else product(a[rows, :depth], b[:depth, columns])
        np.testing.assert_array_equal(out[rows, columns], expected)
    assert bool(operations(kernel, "cluster.size")) == can_multicast(kernel)
